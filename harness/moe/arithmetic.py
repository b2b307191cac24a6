"""The layer in plain torch, rounding where aiter's kernels round."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from harness import mxfp4

# Weights are decoded a piece at a time. On a CPU a piece should stay in the cache.
_CPU_PIECE = 2**20
_GPU_PIECE = 2**26
_STRIP = 32
"""Both shuffled layouts keep this many rows together."""


@dataclass(frozen=True)
class Experts:
    """One MXFP4 matrix an expert, with the layout in which its bytes are to be read."""

    codes: Tensor
    """[experts, n, k/2]"""
    scales: Tensor
    """[experts * n, k/32]"""
    shuffled_codes: bool = False
    shuffled_scales: bool = False

    def rows(self, expert: int, start: int, stop: int) -> Tensor:
        """Part of one matrix in fp32. The bounds are multiples of 32."""
        first = expert * self.codes.shape[1]
        codes = self.codes.view(torch.uint8)[expert, start:stop]
        scales = self.scales.view(torch.uint8)[first + start : first + stop]
        if self.shuffled_codes:
            codes = mxfp4.unshuffle_weight(codes)
        if self.shuffled_scales:
            scales = mxfp4.unshuffle_scales(scales, *scales.shape)
        return mxfp4.dequantise(codes, scales)


@dataclass(frozen=True)
class Numerics:
    rounding: mxfp4.Rounding | None
    """The quantiser of the input and of the intermediate. None leaves both in bf16."""
    split: int = 1
    """Slices of stage 1's K. More than one are added in bf16."""
    intermediate: torch.dtype = torch.bfloat16

    def quantised(self, x: Tensor) -> Tensor:
        if self.rounding is None:
            return x.float()
        return mxfp4.dequantise(*mxfp4.quantise(x, self.rounding))


def mixture(
    hidden: Tensor,
    gate_up: Experts,
    down: Experts,
    topk_weights: Tensor,
    topk_ids: Tensor,
    numerics: Numerics,
) -> Tensor:
    tokens, topk = topk_ids.shape
    experts, order = topk_ids.flatten().sort(stable=True)
    x = numerics.quantised(hidden)[order // topk]
    intermediate = gated(expert_products(x, experts, gate_up, numerics.split))
    x = numerics.quantised(intermediate.to(numerics.intermediate))
    terms = expert_products(x, experts, down).mul_(topk_weights.flatten()[order, None])
    return reduced(terms, order, tokens, topk)


def expert_products(x: Tensor, experts: Tensor, matrices: Experts, split: int = 1) -> Tensor:
    """Row i of `x` times the transpose of matrix `experts[i]`, in fp32.

    A matrix is decoded once for each run of rows that use it, and not at all if none does.
    """
    n, k = matrices.codes.shape[1], x.shape[1]
    piece = max((_GPU_PIECE if x.is_cuda else _CPU_PIECE) // (k * _STRIP), 1) * _STRIP
    out = x.new_empty(len(x), n)
    active, lengths = torch.stack(experts.long().unique_consecutive(return_counts=True)).tolist()
    for expert, rows, results in zip(active, x.split(lengths), out.split(lengths), strict=True):
        for start in range(0, n, piece):
            stop = min(start + piece, n)
            weights = matrices.rows(expert, start, stop)
            results[:, start:stop] = _product(rows.chunk(split, 1), weights.chunk(split, 1))
    return out


def _product(x_slices: Sequence[Tensor], weight_slices: Sequence[Tensor]) -> Tensor:
    first, *rest = (x @ weights.T for x, weights in zip(x_slices, weight_slices, strict=True))
    return sum((partial.bfloat16() for partial in rest), first.bfloat16()) if rest else first


def gated(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, dim=1)
    return torch.nn.functional.silu(gate) * up


def reduced(terms: Tensor, slots: Tensor, tokens: int, topk: int) -> Tensor:
    """Each token's sum, where row i of `terms` belongs at token * topk + choice = `slots[i]`.

    The board rounds each term to bf16, then adds them with bf16 atomics in no fixed order.
    Rounding the sum only once gives the value around which all those orders scatter.
    """
    by_token = terms.new_zeros(tokens * topk, terms.shape[1], dtype=torch.bfloat16)
    by_token[slots] = terms.bfloat16()
    return by_token.view(tokens, topk, -1).sum(1, dtype=torch.float32).bfloat16()
