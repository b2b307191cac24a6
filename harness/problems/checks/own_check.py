"""Judge by a problem folder's own check, and explain its refusal as on the built-in boards."""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from types import FrameType
from typing import Any

import torch

from harness.problems.checks.causes import is_unset, unwritten
from harness.problems.checks.comparison import compare_values, form_of, outside_tolerance
from harness.problems.checks.internals import is_on_host, pytree
from harness.problems.checks.margins import Margins
from harness.problems.checks.pieces import PIECE, mapped, pieces_of
from harness.problems.judgement import MISMATCH, WRONG_FORM, Judgement, complaint_of

_ELEMENTWISE = ("verbose_allclose", "verbose_allequal")
_COMPARISONS = (*_ELEMENTWISE, "assert_close")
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


def judge_stored(
    check: Callable[[Any, Any], Any], data: Any, output: Any, stored: Sequence[Any]
) -> Judgement:
    """Judge the elements of `stored` that are set, if the check compares each on its own."""
    seen: list[_Comparison] = []
    complaint_of(partial(_watched, check, seen), data, output)
    lead = "of what those blocks stored, "
    return Judgement.of_all(
        compare_values(x.output, x.expected, x.rtol, x.atol, lead, ~mapped(is_unset, x.output))
        for x in seen
        if any(x.output is tensor for tensor in stored) and not _is_misfit(x)
    )


def compares_in_pieces(check: Callable) -> bool:
    """Whether a check comes with one of the comparisons that `in_pieces` can divide."""
    return bool(_elementwise_in(_namespaces_of(check)))


@contextmanager
def in_pieces(check: Callable, seen: list[_Comparison] | None = None) -> Iterator[None]:
    """Have the boards' usual comparisons take a large pair of tensors a piece at a time."""

    def divided(compare: Callable, *args: Any, **kwargs: Any) -> Any:
        whole = _Comparison(args[0], args[1], 0, 0) if args[1:] else None
        if not whole or _is_misfit(whole) or whole.output.numel() <= PIECE:
            return compare(*args, **kwargs)
        if seen is not None:
            given = inspect.signature(compare).bind(*args, **kwargs)
            given.apply_defaults()
            seen.append(_comparison_of(given.arguments))
        with _tracing(None):
            for pair in pieces_of(*args[:2]):
                answer = compare(*pair, *args[2:], **kwargs)
                # It is a list of complaints, with or without a verdict before it.
                if not (answer[0] if isinstance(answer, tuple) else not answer):
                    break
        return answer

    with ExitStack() as stack:
        for names, name in _elementwise_in(_namespaces_of(check)):
            stack.callback(names.__setitem__, name, names[name])
            names[name] = partial(divided, names[name])
        yield


def _namespaces_of(check: Callable) -> list[dict[str, Any]]:
    """Return the globals of the check, and of the `match_reference` that it may call."""
    own = getattr(check, "__globals__", {})
    other = getattr(own.get("match_reference"), "__globals__", own)
    return [own] if other is own else [own, other]


def _elementwise_in(namespaces: list[dict[str, Any]]) -> list[tuple[dict[str, Any], str]]:
    return [(names, name) for names in namespaces for name in _ELEMENTWISE if name in names]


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
            seen.append(_comparison_of({name: values[name] for name in names}))

    with in_pieces(check, seen), _tracing(watch):
        return check(data, output)


@contextmanager
def _tracing(watch: Any) -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(watch)
    try:
        yield
    finally:
        sys.settrace(before)


def _comparison_of(arguments: dict[str, Any]) -> _Comparison:
    output, expected, *_ = arguments.values()
    return _Comparison(output, expected, arguments.get("rtol") or 0, arguments.get("atol") or 0)


def _is_misfit(one: _Comparison) -> bool:
    if not (torch.is_tensor(one.output) and torch.is_tensor(one.expected)):
        return True
    is_elsewhere = is_on_host(one.output) != is_on_host(one.expected)
    return one.output.shape != one.expected.shape or is_elsewhere


def _misses(one: _Comparison, least_rtol: float = 0) -> torch.Tensor:
    return outside_tolerance(one.output, one.expected, max(one.rtol, least_rtol), one.atol)


def _shapes(value: Any) -> list[torch.Size]:
    return [leaf.shape for leaf in pytree.tree_leaves(value) if torch.is_tensor(leaf)]
