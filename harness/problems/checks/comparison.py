"""Compare an output of any rank, dtype and nesting with a reference, and say where they differ."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from harness.problems.checks.error_map import error_map
from harness.problems.checks.internals import is_on_host, pytree
from harness.problems.checks.pieces import mapped, pieces_of
from harness.problems.judgement import MISMATCH, WRONG_FORM, ErrorMap, Judgement
from harness.trace import describe_tensor

_AXES = {1: ["element"], 2: ["row", "column"]}


def compare(output: Any, expected: Any, rtol: float, atol: float) -> Judgement:
    if complaint := wrong_form(output, expected):
        return Judgement([WRONG_FORM(complaint)])
    return Judgement.of_all(
        compare_values(given, right, rtol, atol, f"in output{name}, " if name else "")
        for name, given, right in paired_tensors(output, expected)
    )


def compare_values(
    output: Tensor,
    expected: Tensor,
    rtol: float,
    atol: float,
    lead: str = "",
    counted: Tensor | None = None,
) -> Judgement:
    """Compare two tensors of one shape. Only the `counted` elements can be wrong."""
    has_tolerance = bool((rtol or atol) and expected.numel())

    def shares_of(errors: Tensor, right: Tensor) -> Tensor:
        return (errors / (_allowance(right, rtol, atol) if has_tolerance else 1)).nan_to_num_(0)

    judgement = Judgement([], 0, expected.numel(), 0, tolerance_used=0 if has_tolerance else None)
    is_right = True
    for given, right in pieces_of(output, expected):
        if not given.numel() or (given.dtype == right.dtype and _is_equal(given, right)):
            continue
        errors = _distance(given, right)
        is_finite = math.isfinite(largest := errors.max().item())
        if not is_finite:
            largest = errors.nan_to_num_(0, 0, 0).max().item()
        judgement.max_error = max(judgement.max_error or 0, largest)
        share = shares_of(errors, right).max().item() if has_tolerance else math.inf
        if has_tolerance:
            judgement.tolerance_used = max(judgement.tolerance_used or 0, share)
        if is_right and not (is_finite and share < 1):
            is_right = not outside_tolerance(given, right, rtol, atol).any()
    if is_right:
        return judgement
    wrong = outside_tolerance(output, expected, rtol, atol)
    wrong = wrong if counted is None else wrong.logical_and_(counted)
    judgement.mismatched = int(wrong.count_nonzero())
    if not judgement.mismatched:
        return judgement

    def shown(given: Tensor, right: Tensor, is_wrong: Tensor) -> Tensor:
        # Rounding must not make a wrong output look as if it were within the limit.
        shares = shares_of(_errors(given, right), right).clamp(1.001, 1e30).float()
        return shares.masked_fill_(~_widened(given).isfinite(), torch.inf).masked_fill_(
            ~is_wrong, 0
        )

    judgement.findings = [MISMATCH(lead + _describe(output, expected, wrong))]
    judgement.is_far = _is_far(output, expected, wrong)
    limit = "the tolerance" if has_tolerance else "one"
    judgement.error_map = error_map(mapped(shown, output, expected, wrong), limit)
    return judgement


def rough_error_map(output: Any, expected: Any) -> ErrorMap | None:
    """Map the differences from a reference that the board's check does not compare with."""
    if wrong_form(output, expected):
        return None
    for _, given, right in paired_tensors(output, expected):
        atol = 1e-3 * float(_widened(right).abs().max()) if right.numel() else 0
        if errors := compare_values(given, right, 0, atol).error_map:
            return replace(errors, limit="0.1% of the largest reference value")
    return None


def _is_equal(output: Tensor, expected: Tensor) -> bool:
    # Some floats of one byte have no comparison.
    return output.itemsize > 1 and torch.equal(output, expected)


def _is_far(output: Tensor, expected: Tensor, wrong: Tensor) -> bool:
    """Whether an error is over a quarter of its value and of the mean value together."""

    def sizes(right: Tensor) -> Tensor:
        return _widened(right).abs().nan_to_num(0, 0, 0)

    mean = sum(float(sizes(right).sum()) for (right,) in pieces_of(expected)) / expected.numel()
    return any(
        (is_wrong & (4 * _errors(given, right) > sizes(right) + mean)).any()
        for given, right, is_wrong in pieces_of(output, expected, wrong)
    )


def wrong_form(output: Any, expected: Any) -> str | None:
    wanted, given = form_of(expected), form_of(output)
    return None if given == wanted else f"expected {wanted}, but got {given}."


def without_nan(value: Any) -> Any:
    return pytree.tree_map_only(Tensor, torch.nan_to_num, value)


def paired_tensors(output: Any, expected: Any) -> list[tuple[str, Tensor, Tensor]]:
    """Pair the tensors of two values of one form, each pair with its place, such as `[1]`."""
    pairs = zip(pytree.tree_leaves(output), pytree.tree_leaves_with_path(expected), strict=True)
    return [(pytree.keystr(at), x, y) for x, (at, y) in pairs if isinstance(y, Tensor)]


def outside_tolerance(output: Tensor, expected: Tensor, rtol: float, atol: float) -> Tensor:
    def is_outside(given: Tensor, right: Tensor) -> Tensor:
        close = _distance(given, right) <= _allowance(right, rtol, atol)
        right = _widened(right)
        return ~((close & right.isfinite()) | (_widened(given) == right))

    return mapped(is_outside, output, expected)


def _allowance(expected: Tensor, rtol: float, atol: float) -> Tensor:
    # The board computes it in the reference's own dtype, where torch can.
    return atol + rtol * (expected if expected.itemsize > 1 else _widened(expected)).abs()


def form_of(value: Any) -> str:
    """Describe all of a value but its tensors' contents."""
    if isinstance(value, Tensor):
        return describe_tensor(value) + (" on the host" if is_on_host(value) else "")
    if isinstance(value, tuple | list):
        return f"({', '.join(map(form_of, value))})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {form_of(item)}' for key, item in value.items())}}}"
    return repr(value) if isinstance(value, int | float) else type(value).__name__


def describe_region(marked: Tensor, separator: str = " and ") -> str:
    """Say where the marked elements lie, axis by axis."""
    nouns = _AXES.get(marked.dim()) or [f"axis-{axis} position" for axis in range(marked.dim())]
    along = [
        marked.movedim(axis, 0).reshape(size, -1).any(1) for axis, size in enumerate(marked.shape)
    ]
    spans = [
        _describe_span(noun, places)
        for noun, places in zip(nouns, along, strict=True)
        if marked.dim() <= 2 or not places.all()
    ]
    return separator.join(spans) or ("every part" if marked.dim() else "the one value")


def _widened(tensor: Tensor) -> Tensor:
    """Return the values in a float type that holds them."""
    if tensor.is_complex():
        return tensor
    return (
        tensor.float() if tensor.itemsize <= 2 or tensor.dtype == torch.float else tensor.double()
    )


def _distance(output: Tensor, expected: Tensor) -> Tensor:
    return (_widened(output) - _widened(expected)).abs()


def _errors(output: Tensor, expected: Tensor) -> Tensor:
    return _distance(output, expected).nan_to_num(0, 0, 0)


def _describe(output: Tensor, expected: Tensor, wrong: Tensor) -> str:
    if not wrong.dim():
        return f"it gave {output.item():.6g} for {expected.item():.6g}."
    count, not_finite, passed, worst = int(wrong.count_nonzero()), 0, 0, (-1.0, 0)
    for given, right, is_wrong in pieces_of(output, expected, wrong):
        not_finite += int((is_wrong & ~_widened(given).isfinite()).count_nonzero())
        error, index = torch.where(is_wrong, _errors(given, right), -1).flatten().max(0)
        worst = max(worst, (float(error), passed + int(index)), key=lambda found: found[0])
        passed += given.numel()
    place = tuple(map(int, np.unravel_index(worst[1], tuple(wrong.shape))))
    size = [f"{not_finite:,} are NaN or infinite"] if not_finite else []
    size += [f"the largest error is {worst[0]:.4g}"] if count > not_finite else []
    return (
        f"{count:,} of {wrong.numel():,} outputs ({count / wrong.numel():.1%}) are wrong, in "
        f"{describe_region(wrong)}; {' and '.join(size)}. At {list(place)} it gave "
        f"{output[place].item():.6g} for {expected[place].item():.6g}."
    )


def _describe_span(noun: str, marked: Tensor) -> str:
    places = marked.cpu().numpy()
    first, last = int(places.argmax()), len(places) - 1 - int(places[::-1].argmax())
    count = np.count_nonzero(places)
    if first == last:
        return f"{noun} {first}"
    if count == len(marked):
        return f"every {noun}"
    if count == last - first + 1:
        return f"{noun}s {first} to {last}"
    return f"{count:,} {noun}s from {first} to {last}"
