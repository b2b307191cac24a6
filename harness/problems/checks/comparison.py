"""Compare an output of any rank, dtype and nesting with a reference, and say where they differ."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from harness.problems.checks.error_map import error_map
from harness.problems.checks.internals import is_on_host, pytree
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
    output: Tensor, expected: Tensor, rtol: float, atol: float, lead: str = ""
) -> Judgement:
    """Compare two tensors of one shape."""
    wrong = outside_tolerance(output, expected, rtol, atol)
    errors = _distance(output, expected).nan_to_num(0, 0, 0)
    findings = [MISMATCH(lead + _describe(output, expected, wrong, errors))] if wrong.any() else []
    largest = errors.max().item() if errors.numel() else 0
    is_far = bool(findings) and _is_far(errors, expected)
    judgement = Judgement(findings, int(wrong.sum()), expected.numel(), largest, is_far=is_far)
    has_tolerance = (rtol or atol) and expected.numel()
    if has_tolerance or findings:
        allowed = _allowance(expected, rtol, atol) if has_tolerance else 1
        shares = (errors / allowed).nan_to_num_(0)
        judgement.tolerance_used = shares.max().item() if has_tolerance else None
    if findings:
        # Rounding must not make a wrong output look as if it were within the limit.
        shares = torch.where(wrong, shares.clamp(1.001, 1e30), 0)
        shares.masked_fill_(wrong & ~_widened(output).isfinite(), torch.inf)
        judgement.error_map = error_map(shares, "the tolerance" if has_tolerance else "one")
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


def _is_far(errors: Tensor, expected: Tensor) -> bool:
    """Whether an error is over a quarter of its value and of the mean value together."""
    sizes = _widened(expected).abs().nan_to_num(0, 0, 0)
    return bool((4 * errors > sizes + sizes.mean()).any())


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
    close = _distance(output, expected) <= _allowance(expected, rtol, atol)
    right = _widened(expected)
    return ~((close & right.isfinite()) | (_widened(output) == right))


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


def _describe(output: Tensor, expected: Tensor, wrong: Tensor, errors: Tensor) -> str:
    count = int(wrong.sum())
    not_finite = int((wrong & ~_widened(output).isfinite()).sum())
    worst = torch.where(wrong, errors + 1, 0).argmax()
    place = tuple(int(index) for index in torch.unravel_index(worst, wrong.shape))
    size = [f"{not_finite:,} are NaN or infinite"] if not_finite else []
    size += [f"the largest error is {errors[place]:.4g}"] if count > not_finite else []
    return (
        f"{count:,} of {wrong.numel():,} outputs ({count / wrong.numel():.1%}) are wrong, in "
        f"{describe_region(wrong)}; {' and '.join(size)}. At {list(place)} it gave "
        f"{output[place].item():.6g} for {expected[place].item():.6g}."
    )


def _describe_span(noun: str, marked: Tensor) -> str:
    indices = marked.nonzero().flatten()
    first, last = int(indices[0]), int(indices[-1])
    if first == last:
        return f"{noun} {first}"
    if len(indices) == len(marked):
        return f"every {noun}"
    if len(indices) == last - first + 1:
        return f"{noun}s {first} to {last}"
    return f"{len(indices):,} {noun}s from {first} to {last}"
