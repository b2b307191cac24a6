"""Try the usual mistakes against a wrong output, and name the one that reproduces it."""

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import torch
from torch import Tensor

from harness.findings import Finding
from harness.mxfp4 import POISON
from harness.problems.checks.comparison import describe_region, outside_tolerance, paired_tensors
from harness.problems.checks.internals import pytree
from harness.problems.checks.pieces import pieces_of
from harness.problems.judgement import LIKELY_CAUSE

SEARCH_SECONDS = 20
_UNEXPLAINED_SHARE = 0.02
"""Of the wrong outputs: what a different order of summation may leave over."""


class Reference(Protocol):
    """The part of a built-in problem that the search needs."""

    tolerance: float

    def reference(self, data: Any) -> Any: ...

    def suspects(self, data: Any) -> Iterator[tuple[str, Any]]: ...


def likely_cause(
    problem: Reference, data: Any, earlier: Iterable[Any], output: Any, expected: Any
) -> Finding | None:
    """Name the mistake that gives this output. `earlier` has the inputs of previous calls."""

    def misses(given: Tensor, right: Tensor) -> Tensor:
        both_nan = (given != given) & (right != right)
        return outside_tolerance(given, right, problem.tolerance, problem.tolerance) & ~both_nan

    def count_misses(result: Any) -> int:
        return sum(int(misses(x, y).sum()) for _, x, y in paired_tensors(output, result))

    for _, given, right in paired_tensors(output, expected):
        if finding := unwritten(given, misses(given, right)):
            return finding

    allowed = _UNEXPLAINED_SHARE * count_misses(expected)
    deadline = time.monotonic() + SEARCH_SECONDS
    stale = (suspect for old in earlier for suspect in _stale_suspects(problem, data, old))
    for cause, result in itertools.chain(problem.suspects(data), stale):
        if count_misses(result) <= allowed:
            return LIKELY_CAUSE(f"the output is what you get from {cause}.")
        if time.monotonic() > deadline:
            break
    return None


def unwritten(output: Tensor, wrong: Tensor) -> Finding | None:
    """Return a finding if all the wrong values are still as their buffer was filled."""
    if not wrong.any():
        return None
    has_poison = False
    for given, is_wrong in pieces_of(output, wrong):
        poison = is_unset(given)
        if (is_wrong & ~(poison | (given == 0))).any():
            return None
        has_poison = has_poison or bool((is_wrong & poison).any())
    state = "still hold" if has_poison else "are all zero, as if they still held"
    where = describe_region(wrong, ", ")
    return LIKELY_CAUSE(f"unwritten output in {where}: these {state} the buffer's filling.")


def is_unset(values: Tensor) -> Tensor:
    """Mark the values whose bytes are all as `torch.empty` first fills them."""
    raw = values.contiguous().view(-1).view(torch.uint8)
    return (raw.view(*values.shape, values.itemsize).amin(-1) == POISON).view(values.shape)


def _stale_suspects(problem: Reference, data: Any, old: Any) -> Iterator[tuple[str, Any]]:
    if not isinstance(data, tuple):
        return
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
        yield cause, pytree.tree_map(torch.add, problem.reference(data), problem.reference(old))
