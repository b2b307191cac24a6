"""The results that an MXFP4 GEMM gives when it makes one of the usual mistakes."""

from collections.abc import Iterator

import torch
from torch import Tensor

from harness.mxfp4.layouts import shuffle_scales, shuffle_weight, unshuffle_scales, unshuffle_weight
from harness.mxfp4.quantisers import REFERENCE, Rounding, dequantise, quantise

_TIES = "rounding ties away from zero (the reference rounds them to even)"
_SCALES = "the other scale rule (the reference steps up at a significand of 1.75, not 1.5)"
_MIXED_UP = "B_q taken for B_shuffle, or the reverse"
_WRONG_ROUNDINGS = {
    _TIES: Rounding(1.75, "away"),
    _SCALES: Rounding(1.5, "even"),
    f"{_TIES} and {_SCALES}": Rounding(1.5, "away"),
    "the other scale rule (the reference steps up at a significand of 1.75, not 2)": Rounding(
        2.0, "even"
    ),
}


def gemm_mistakes(
    raw_a: Tensor, raw_b: Tensor, b_codes: Tensor, b_scales: Tensor
) -> Iterator[tuple[str, Tensor]]:
    a_codes, a_scales = quantise(raw_a, REFERENCE)
    a, b = dequantise(a_codes, a_scales), dequantise(b_codes, b_scales)
    for cause, rounding in _WRONG_ROUNDINGS.items():
        yield f"quantising A by {cause}", _product(dequantise(*quantise(raw_a, rounding)), b)
    yield "leaving A not quantised (the reference quantises it)", _product(raw_a.float(), b)
    yield "leaving A and B not quantised", _product(raw_a.float(), raw_b.float())
    yield "using the bf16 B, which is not quantised", _product(a, raw_b.float())

    for cause, scales in _misread_scales(b_scales):
        yield f"B's scales in the wrong layout: {cause}", _product(a, dequantise(b_codes, scales))
    for cause, scales in _misread_scales(a_scales):
        yield f"A's scales in the wrong layout: {cause}", _product(dequantise(a_codes, scales), b)
    for cause, codes in (
        (_MIXED_UP, shuffle_weight(b_codes)),
        (_MIXED_UP, unshuffle_weight(b_codes)),  # the same as the above when k is 512
        ("the two codes of each byte swapped", (b_codes << 4) | (b_codes >> 4)),
    ):
        yield f"B in the wrong layout: {cause}", _product(a, dequantise(codes, b_scales))
    yield from _rounded_partial_sums(a, b)


def _product(a: Tensor, b: Tensor) -> Tensor:
    return (a @ b.T).bfloat16()


def _misread_scales(scales: Tensor) -> Iterator[tuple[str, Tensor]]:
    rows, columns = scales.shape
    shuffled = shuffle_scales(scales)
    yield "shuffled scales read as if they were plain", shuffled[:rows, :columns].contiguous()
    for stored in (scales, scales.T):  # aiter's quantiser stores its scales column by column
        padded = torch.full_like(shuffled, 0xFF)
        padded.view(-1)[: scales.numel()] = stored.flatten()
        misread = unshuffle_scales(padded, rows, columns).contiguous()
        yield "plain scales read as if they were shuffled", misread


def _rounded_partial_sums(a: Tensor, b: Tensor) -> Iterator[tuple[str, Tensor]]:
    k = a.shape[1]
    for width in (width for width in range(64, k, 64) if width % 256 == 0 or k % width == 0):
        parts = [_product(x, y) for x, y in zip(a.split(width, 1), b.split(width, 1), strict=True)]
        cause = f"partial sums in bf16, over {len(parts)} slices of K (keep them in fp32)"
        yield cause, torch.stack(parts).float().sum(0).bfloat16()
        yield cause, sum(parts[1:], start=parts[0])
