"""The inputs of each timed sample, and the board's check of its outputs.

What the board does between two samples shapes the next one: it decides what the caches of the GPU
and of the host hold. So the ranked stage's drawing, copying and checking are all done here too.
"""

import time
from collections.abc import Callable
from typing import Any

import torch

from harness import trace
from harness.cases import Case, reseeded
from harness.evaluate.runner.inputs import is_opaque
from harness.offtarget.torch.host_tensors import tensors_in
from harness.problems.base import Problem
from harness.problems.timers import Timer

_BATCH_SEED_STEP = 42
_DRAWING_S = 0.05
"""For each sample. A slower generator's values serve several samples, each time in new tensors."""


class Refused(Exception):
    """The board's check did not accept the output of a timed call."""

    def __init__(self, case: Case, complaint: str) -> None:
        self.case, self.complaint = case, complaint


class TimedInputs:
    def __init__(
        self, problem: Problem, draw: Callable[[Case], Any], case: Case, timer: Timer
    ) -> None:
        self._problem, self._draw, self._case = problem, draw, case
        self._is_checked = timer.is_ranked
        self._renews = timer.is_ranked and problem.rules.batch == 1
        self._batch: list[Any] = []
        self._originals: list[tuple[Case, Any]] = []
        """For the check: each input of the batch as it was drawn."""
        self._debt_s = 0.0
        self._can_copy = False

    def next(self) -> list[Any]:
        """Return the inputs of the next sample."""
        if self._batch and not self._renews:
            return self._batch
        self._debt_s = max(0, self._debt_s - _DRAWING_S)
        if self._debt_s and self._can_copy:
            self._batch = [_cloned(original) for _, original in self._originals]
        else:
            emulated = trace.current.emulated
            self._draw_batch()
            trace.current.emulated = emulated  # The board's own code may use a stand-in.
        return self._batch

    def check(self, outputs: list[Any]) -> None:
        """Raise `Refused` unless the board's own check takes all the outputs of the last sample."""
        emulated = trace.current.emulated
        for (case, original), output in zip(self._originals, outputs, strict=True):
            # A check may write into its inputs, and these will be used again.
            data = _cloned(original) if self._debt_s > _DRAWING_S else original
            if complaint := self._problem.complaint(data, output):
                raise Refused(case, complaint)
        trace.current.emulated = emulated

    def _draw_batch(self) -> None:
        started, rules = time.monotonic(), self._problem.rules
        is_first = not self._batch
        self._case = reseeded(self._case) if self._renews else self._case
        cases, self._batch = [self._case], [self._draw(self._case)]
        if is_first:
            self._can_copy = rules.clones_inputs and not is_opaque(self._batch)
            size = rules.batch_size(sum(x.nbytes for x in tensors_in(self._batch)))
            cases += [reseeded(self._case, step, _BATCH_SEED_STEP) for step in range(1, size)]
            self._batch += map(self._draw, cases[1:])
        self._debt_s = time.monotonic() - started if self._renews else 0
        if self._is_checked:
            self._originals = list(zip(cases, map(self._kept, cases, self._batch), strict=True))

    def _kept(self, case: Case, data: Any) -> Any:
        if self._can_copy:
            return _cloned(data)
        return self._draw(case) if self._problem.rules.clones_inputs else data


def _cloned(data: Any) -> Any:
    # Not by pytree, whose code would push the submission's out of the host's caches.
    if isinstance(data, torch.Tensor):
        return data.clone()
    if isinstance(data, dict):
        return {key: _cloned(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return getattr(data, "_make", type(data))(map(_cloned, data))
    return data
