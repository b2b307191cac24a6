"""Compare an output with a reference by the board's rule, and say where they differ."""

from typing import Any

import torch
from torch import Tensor

from harness.evaluate.codes import MISMATCH, WRONG_FORM
from harness.evaluate.records import Judgement
from harness.trace import describe_tensor


def outside_tolerance(output: Tensor, expected: Tensor, tolerance: float) -> Tensor:
    # The board computes the allowance in the reference's own dtype.
    allowed = tolerance + tolerance * expected.abs()
    close = (output.float() - expected.float()).abs() <= allowed
    return ~((close & expected.isfinite()) | (output == expected))


def compare(output: Any, expected: Tensor, tolerance: float) -> Judgement:
    if _form(output) != _form(expected):
        return Judgement([WRONG_FORM(f"expected {_form(expected)}, but got {_form(output)}.")])
    wrong = outside_tolerance(output, expected, tolerance)
    errors = (output.float() - expected.float()).abs().nan_to_num(0, 0, 0)
    judgement = Judgement([], int(wrong.sum()), expected.numel(), errors.max().item())
    if judgement.mismatched:
        judgement.findings.append(MISMATCH(_describe(output, expected, wrong, errors)))
    return judgement


def _form(value: Any) -> str:
    if not isinstance(value, Tensor):
        return type(value).__name__
    return f"{describe_tensor(value)} on {value.device.type}"


def _describe(output: Tensor, expected: Tensor, wrong: Tensor, errors: Tensor) -> str:
    count = int(wrong.sum())
    not_finite = int((wrong & ~output.isfinite()).sum())
    worst = torch.where(wrong, errors + 1, 0).argmax()
    place = tuple(int(index) for index in torch.unravel_index(worst, wrong.shape))
    size = [f"{not_finite:,} are NaN or infinite"] if not_finite else []
    size += [f"the largest error is {errors[place]:.4g}"] if count > not_finite else []
    return (
        f"{count:,} of {wrong.numel():,} outputs ({count / wrong.numel():.1%}) are wrong, in "
        f"{describe_span('row', wrong.any(1))} and {describe_span('column', wrong.any(0))}; "
        f"{' and '.join(size)}. At {list(place)} it gave {output[place]:.6g} "
        f"for {expected[place]:.6g}."
    )


def describe_span(noun: str, marked: Tensor) -> str:
    indices = marked.nonzero().flatten().tolist()
    first, last = indices[0], indices[-1]
    if first == last:
        return f"{noun} {first}"
    if len(indices) == len(marked):
        return f"every {noun}"
    if len(indices) == last - first + 1:
        return f"{noun}s {first} to {last}"
    return f"{len(indices):,} {noun}s from {first} to {last}"
