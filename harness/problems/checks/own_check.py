"""Judge by a problem folder's own check, and explain its refusal as on the built-in boards."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import torch

from harness.problems.checks.causes import unwritten
from harness.problems.checks.comparison import compare_values, form_of, outside_tolerance
from harness.problems.checks.internals import is_on_host, pytree
from harness.problems.checks.margins import Margins
from harness.problems.judgement import MISMATCH, WRONG_FORM, Judgement, complaint_of

_COMPARISONS = ("verbose_allclose", "verbose_allequal", "assert_close")
"""What the boards' checks call. Each takes the output, then the reference, and tolerances."""
_TWO_ROUNDINGS = 2**-9
"""Of fp16."""


@dataclass(frozen=True)
class _Comparison:
    output: Any
    expected: Any
    rtol: float
    atol: float


def judge(check: Callable[[Any, Any], Any], data: Any, output: Any) -> Judgement:
    """Let `check` decide. The comparisons that it was seen to make give the figures."""
    seen: list[_Comparison] = []
    margins = Margins(is_needed=lambda: not seen)
    with margins:
        complaint = complaint_of(partial(_watched, check, seen), data, output)
    if complaint and (misfits := [one for one in seen if _is_misfit(one)]):
        forms = f"expected {form_of(misfits[0].expected)}, but got {form_of(misfits[0].output)}"
        return Judgement([WRONG_FORM(f"{forms}.")])
    seen = [one for one in seen if not _is_misfit(one)]
    parts = [compare_values(one.output, one.expected, one.rtol, one.atol) for one in seen]
    judgement = (
        Judgement.of_all(parts) if parts else Judgement([], tolerance_used=margins.largest_share)
    )
    if not complaint:
        judgement.findings = []
    elif not judgement.findings:
        return Judgement([MISMATCH(complaint)])
    else:
        wrong = next(one for one, part in zip(seen, parts, strict=True) if part.findings)
        judgement.is_near = not _misses(wrong, _TWO_ROUNDINGS).any()
        judgement.findings += filter(None, [unwritten(wrong.output, _misses(wrong))])
    return judgement


def verdict_only(passed: bool) -> Judgement:
    return Judgement([] if passed else [MISMATCH("the problem's check refused the output.")])


def wrong_shapes(output: Any, outline: Any) -> str | None:
    """Compare the shapes of the tensors. Their types and nesting are left to the board's check."""
    if _shapes(output) == _shapes(outline):
        return None
    return f"expected {form_of(outline)}, but got {form_of(output)}."


def _watched(check: Callable, seen: list[_Comparison], data: Any, output: Any) -> Any:
    """Run the check, and add each comparison that it makes to `seen`."""

    def watch(frame: FrameType, event: str, _: Any) -> None:
        if event == "call" and frame.f_code.co_name in _COMPARISONS:
            names, _, _, values = inspect.getargvalues(frame)
            tolerances = (values.get(name) or 0 for name in ("rtol", "atol"))
            seen.append(_Comparison(values[names[0]], values[names[1]], *tolerances))

    before = sys.gettrace()
    sys.settrace(watch)
    try:
        return check(data, output)
    finally:
        sys.settrace(before)


def _is_misfit(one: _Comparison) -> bool:
    if not (torch.is_tensor(one.output) and torch.is_tensor(one.expected)):
        return True
    is_elsewhere = is_on_host(one.output) != is_on_host(one.expected)
    return one.output.shape != one.expected.shape or is_elsewhere


def _misses(one: _Comparison, least_rtol: float = 0) -> torch.Tensor:
    return outside_tolerance(one.output, one.expected, max(one.rtol, least_rtol), one.atol)


def _shapes(value: Any) -> list[torch.Size]:
    return [leaf.shape for leaf in pytree.tree_leaves(value) if torch.is_tensor(leaf)]
