"""Floats to and from 4-bit e2m1 codes, two a byte, with one e8m0 scale per 32."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

import torch
from torch import Tensor

GROUP = 32
_MAGNITUDES = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)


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


def quantise(x: Tensor, rounding: Rounding = REFERENCE) -> tuple[Tensor, Tensor]:
    """Finite values [..., k] to codes [..., k/2] and scales [..., k/32]."""
    groups = x.unflatten(-1, (-1, GROUP))
    magnitudes = groups.abs().float()
    carry = int((2 - rounding.scale_step) * 2**23)
    exponents = (magnitudes.amax(-1).view(torch.int32) + carry) >> 23
    scales = (exponents - 2).clamp(0, 254).to(torch.uint8)
    magnitudes *= decode_scales(254 - scales).unsqueeze(-1)
    codes = _nearest_code(magnitudes, rounding.ties) | (groups.signbit().to(torch.uint8) << 3)
    codes = codes.flatten(-2)
    return codes[..., 0::2] | (codes[..., 1::2] << 4), scales


def _nearest_code(magnitudes: Tensor, ties: str) -> Tensor:
    codes = torch.zeros_like(magnitudes, dtype=torch.uint8)
    for below in range(7):
        midpoint = (_MAGNITUDES[below] + _MAGNITUDES[below + 1]) / 2
        tie_goes_up = ties == "away" or below % 2 == 1
        passed = magnitudes >= midpoint if tie_goes_up else magnitudes > midpoint
        codes += passed.view(torch.uint8)
    return codes


def decode_scales(scales: Tensor) -> Tensor:
    """Byte b is 2^(b-127) in fp32; 255 is NaN."""
    return scales.view(torch.float8_e8m0fnu).float()


@cache
def _value_pairs(device: torch.device) -> Tensor:
    """Both fp32 values of each byte as one 64-bit word, so that one lookup decodes two."""
    values = [*_MAGNITUDES, *(-value for value in _MAGNITUDES)]
    pairs = [[values[byte & 15], values[byte >> 4]] for byte in range(256)]
    return torch.tensor(pairs, dtype=torch.float32, device=device).view(torch.int64).flatten()


def decode_codes(codes: Tensor) -> Tensor:
    """Codes [..., k/2] to unscaled fp32 values [..., k]."""
    words = _value_pairs(codes.device).index_select(0, codes.view(torch.uint8).flatten().int())
    return words.view(torch.float32).view(*codes.shape[:-1], 2 * codes.shape[-1])


def dequantise(codes: Tensor, scales: Tensor) -> Tensor:
    groups = decode_codes(codes).unflatten(-1, (-1, GROUP))
    return groups.mul_(decode_scales(scales).unsqueeze(-1)).flatten(-2)
