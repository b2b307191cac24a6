"""The inputs of each timed sample, and the board's check of its outputs.

What the board does between two samples shapes the next one: it decides what the caches of the GPU
and of the host hold. So the ranked stage's drawing, copying and checking are all done here too.
"""

import time
from collections.abc import Callable
from typing import Any

import torch

from harness import overtime
from harness.cases import Case, reseeded
from harness.evaluate.runner.inputs import is_opaque
from harness.offtarget import launch
from harness.offtarget.compat import pytree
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

    def next(self) -> list[Any]:
        """Return the inputs of the next sample."""
        if self._batch and not self._renews:
            return self._batch
        with launch.recording(), overtime.excused():
            self._debt_s = max(0, self._debt_s - _DRAWING_S)
            if self._debt_s and self._can_copy(self._batch[0]):
                self._batch = [_cloned(original) for _, original in self._originals]
            else:
                self._draw_batch()
        return self._batch

    def check(self, outputs: list[Any]) -> None:
        """Raise `Refused` unless the board's own check takes all the outputs of the last sample."""
        with launch.recording(), overtime.excused():
            for (case, original), output in zip(self._originals, outputs, strict=True):
                # A check may write into its inputs, and these will be used again.
                data = _cloned(original) if self._debt_s > _DRAWING_S else original
                if complaint := self._problem.complaint(data, output):
                    raise Refused(case, complaint)

    def _draw_batch(self) -> None:
        started = time.monotonic()
        self._case = reseeded(self._case) if self._renews else self._case
        self._batch = [self._draw(self._case)]
        size = self._problem.rules.batch_size(sum(x.nbytes for x in tensors_in(self._batch)))
        cases = [reseeded(self._case, step, _BATCH_SEED_STEP) for step in range(size)]
        self._batch += map(self._draw, cases[1:])
        self._debt_s = time.monotonic() - started if self._renews else 0
        if self._is_checked:
            self._originals = [
                (case, self._kept(case, data))
                for case, data in zip(cases, self._batch, strict=True)
            ]

    def _kept(self, case: Case, data: Any) -> Any:
        if not self._problem.rules.clones_inputs:
            return data
        return _cloned(data) if self._can_copy(data) else self._draw(case)

    def _can_copy(self, data: Any) -> bool:
        return self._problem.rules.clones_inputs and not is_opaque(data)


def _cloned(data: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, torch.clone, data)
