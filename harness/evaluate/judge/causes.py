"""Try the usual mistakes against a wrong output, and name the one that reproduces it."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from harness.evaluate.codes import LIKELY_CAUSE
from harness.evaluate.judge.mismatch import describe_span, outside_tolerance
from harness.findings import Finding
from harness.problems.base import BuiltInProblem

SEARCH_SECONDS = 20
_UNEXPLAINED_SHARE = 0.02
"""Of the wrong outputs: what a different order of summation may leave over."""


def likely_cause(
    problem: BuiltInProblem, data: Any, earlier: Iterable[Any], output: Tensor, expected: Tensor
) -> Finding | None:
    """`earlier` gives the inputs of calls that came before this one."""
    wrong = outside_tolerance(output, expected, problem.tolerance)
    poison = output.view(torch.int16) == -1
    if (poison | (output == 0))[wrong].all():
        where = f"{describe_span('row', wrong.any(1))}, {describe_span('column', wrong.any(0))}"
        state = "still hold" if poison[wrong].any() else "are all zero, as if they still held"
        return LIKELY_CAUSE(f"unwritten output in {where}: these {state} the buffer's filling.")

    deadline = time.monotonic() + SEARCH_SECONDS
    stale = (suspect for old in earlier for suspect in _stale_suspects(problem, data, old))
    for cause, result in itertools.chain(problem.suspects(data), stale):
        missed = outside_tolerance(output, result, problem.tolerance)
        missed &= ~(output.isnan() & result.isnan())
        if missed.sum() <= _UNEXPLAINED_SHARE * wrong.sum():
            return LIKELY_CAUSE(f"the output is what you get from {cause}.")
        if time.monotonic() > deadline:
            break
    return None


def _stale_suspects(problem: BuiltInProblem, data: Any, old: Any) -> Iterator[tuple[str, Tensor]]:
    fitting = [
        index
        for index, (now, then) in enumerate(zip(data, old, strict=True))
        if isinstance(now, Tensor) and now.shape == then.shape
    ]
    weights = [index for index in fitting if index > 0]
    groups = dict.fromkeys([tuple(fitting), tuple(weights), *((index,) for index in fitting)])
    for group in filter(None, groups):
        mixed = tuple(old[index] if index in group else now for index, now in enumerate(data))
        names = ", ".join(f"data[{index}]" for index in group)
        yield (
            f"a previous call's inputs ({names}, or a copy in another layout): a stale cache. "
            "The ranked run passes new values in every call",
            problem.reference(mixed),
        )
    if len(fitting) == sum(isinstance(now, Tensor) for now in data):
        cause = "adding to a kept buffer that still holds a previous call's result: zero it first"
        yield cause, problem.reference(data) + problem.reference(old)
