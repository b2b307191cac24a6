"""Floats to and from 4-bit e2m1 codes, two a byte, with one e8m0 scale per 32."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import torch
from torch import Tensor

GROUP = 32
E2M1_VALUES = tuple(sign * size for sign in (1.0, -1.0) for size in (0, 0.5, 1, 1.5, 2, 3, 4, 6))
"""The value of each 4-bit code."""
_PIECE = 1 << 20
"""Values that a CPU works on at a time, so that they stay in its cache."""


@dataclass(frozen=True)
class Rounding:
    """aiter's quantisers differ in two rules, and neither difference fits the tolerance."""

    scale_step: float
    """The scale doubles once the significand of a group's largest value reaches this."""
    ties: Literal["even", "away"]


REFERENCE = Rounding(1.75, "even")
"""`aiter.ops.triton.quant.dynamic_mxfp4_quant`, which the GEMM board uses for A and B."""
MOE_ACTIVATIONS = Rounding(1.75, "away")
"""`fused_moe`'s quantiser, and `fp4_utils.dynamic_mxfp4_quant`."""
MOE_WEIGHTS = Rounding(1.5, "even")
"""aiter's torch and HIP quantisers."""


def draw_normal(shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
    """Draw bf16 `randn` as a GPU does: in fp32, then rounded.

    A CPU's own bf16 `randn` starts from 8 random bits, never passes 3.4, and is six times slower.
    """
    values = torch.empty(shape, dtype=torch.bfloat16, device=generator.device)
    if generator.device.type != "cpu":
        return values.normal_(generator=generator)
    for piece in values.view(-1).split(_PIECE):
        piece.copy_(torch.randn(len(piece), dtype=torch.float32, device="cpu", generator=generator))
    return values


def quantise(x: Tensor, rounding: Rounding = REFERENCE) -> tuple[Tensor, Tensor]:
    """Finite values [..., k] to codes [..., k/2] and scales [..., k/32]."""
    groups = x.unflatten(-1, (-1, GROUP))
    rows = groups.reshape(-1, GROUP)
    pieces = rows.split(_PIECE // GROUP) if x.is_cpu else [rows]
    codes, scales = zip(*(_quantise_groups(piece, rounding) for piece in pieces), strict=True)
    shape = groups.shape[:-1]
    return torch.cat(codes).view(*shape, GROUP // 2).flatten(-2), torch.cat(scales).view(shape)


def _quantise_groups(groups: Tensor, rounding: Rounding) -> tuple[Tensor, Tensor]:
    magnitudes = groups.abs().float()
    carry = int((2 - rounding.scale_step) * 2**23)
    exponents = (magnitudes.amax(-1).view(torch.int32) + carry) >> 23
    scales = (exponents - 2).clamp(0, 254).to(torch.uint8)
    magnitudes *= decode_scales(254 - scales).unsqueeze(-1)
    codes = _nearest_code(magnitudes, rounding.ties).add_(groups.signbit(), alpha=8)
    pairs = codes.contiguous().view(torch.int16)
    return (pairs | pairs >> 4).to(torch.uint8), scales


def _nearest_code(magnitudes: Tensor, ties: str) -> Tensor:
    """Round in place. Codes step by 0.5 up to 2, by 1 up to 4, then by 2."""
    if ties == "away":
        magnitudes.view(torch.int32).bitwise_or_(1)  # a tie's last bit is 0, so this breaks it
    by_halves, by_twos = (magnitudes * 2).round_(), (magnitudes * 0.5).round_().add_(4)
    codes = magnitudes.round_().add_(2).clamp_max_(by_halves).clamp_max_(by_twos).clamp_max_(7)
    return codes.nan_to_num_(0).to(torch.int8)


def decode_scales(scales: Tensor) -> Tensor:
    """Byte b is 2^(b-127) in fp32; 255 is NaN."""
    return scales.view(torch.float8_e8m0fnu).float()


@cache
def _value_pairs(device: torch.device) -> Tensor:
    """Both fp32 values of each byte as one 64-bit word, so that one lookup decodes two."""
    pairs = [[E2M1_VALUES[byte & 15], E2M1_VALUES[byte >> 4]] for byte in range(256)]
    return torch.tensor(pairs, dtype=torch.float32, device=device).view(torch.int64).flatten()


def decode_codes(codes: Tensor) -> Tensor:
    """Codes [..., k/2] to unscaled fp32 values [..., k]."""
    words = _value_pairs(codes.device).index_select(0, codes.view(torch.uint8).flatten().int())
    return words.view(torch.float32).view(*codes.shape[:-1], 2 * codes.shape[-1])


def dequantise(codes: Tensor, scales: Tensor) -> Tensor:
    groups = decode_codes(codes).unflatten(-1, (-1, GROUP))
    return groups.mul_(decode_scales(scales).unsqueeze(-1)).flatten(-2)


def multiply(a: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
    """An fp32 [m, k] times the transpose of a quantised [n, k], which a CPU decodes in pieces."""
    rows = max(256, 2 * _PIECE // max(a.shape[1], 1)) if a.is_cpu else max(len(codes), 1)
    pieces = zip(codes.split(rows), scales.split(rows), strict=True)
    return torch.cat([a @ dequantise(*piece).T for piece in pieces], dim=1)
