"""The layer in plain torch, rounding where aiter's kernels round."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from harness import mxfp4

# Weights in a piece. On a CPU a piece should stay in the cache.
_CPU_PIECE = 2**20
_GPU_PIECE = 2**26
_TILE = 16
"""Shuffled codes lie in tiles of this many rows by this many bytes."""


@dataclass(frozen=True)
class Experts:
    """One MXFP4 matrix an expert, with the layout in which its bytes are to be read."""

    codes: Tensor
    """[experts, n, k/2]"""
    scales: Tensor
    """[experts * n, k/32]"""
    shuffled_codes: bool = False
    shuffled_scales: bool = False


class _Decoder:
    """Decodes matrices a piece at a time into one buffer.

    A new tensor for each piece would spend more time in page faults than in decoding.
    """

    def __init__(self, matrices: Experts) -> None:
        self._matrices = matrices
        self._codes = matrices.codes.view(torch.uint8)
        experts, n, width = self._codes.shape
        self._scales = matrices.scales.view(torch.uint8).view(experts, n, -1)
        weights = _GPU_PIECE if self._codes.is_cuda else _CPU_PIECE
        self.rows = min(mxfp4.round_up(weights // (2 * width) or 1, _TILE), n)
        # Both fp32 values of a byte make one 64-bit word, so one lookup decodes two.
        every_byte = torch.arange(256, dtype=torch.uint8, device=self._codes.device)
        self._pairs = mxfp4.decode_codes(every_byte).view(torch.int64)
        self._indices = self._codes.new_empty(self.rows * width, dtype=torch.int32)
        self._words = self._codes.new_empty(self.rows * width, dtype=torch.int64)

    def pieces(self, expert: int) -> Iterator[Tensor]:
        """fp32 [rows, k] at a time. Each piece overwrites the one before."""
        scales = self._scales[expert]
        if self._matrices.shuffled_scales:
            scales = mxfp4.unshuffle_scales(scales, *scales.shape)
        factors = mxfp4.decode_scales(scales).unsqueeze(-1).split(self.rows)
        for codes, factor in zip(self._codes[expert].split(self.rows), factors, strict=True):
            indices, words = self._indices[: codes.numel()], self._words[: codes.numel()]
            if self._matrices.shuffled_codes:
                codes = codes.view(-1, codes.shape[1] // _TILE, _TILE, _TILE).transpose(1, 2)
            indices.view(codes.shape).copy_(codes)
            torch.index_select(self._pairs, 0, indices, out=words)
            yield (
                words.view(torch.float32).view(len(factor), -1, mxfp4.GROUP).mul_(factor).flatten(1)
            )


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
    decoder, out = _Decoder(matrices), x.new_empty(len(x), matrices.codes.shape[1])
    active, lengths = torch.stack(experts.long().unique_consecutive(return_counts=True)).tolist()
    for expert, rows, results in zip(active, x.split(lengths), out.split(lengths), strict=True):
        columns = results.split(decoder.rows, dim=1)
        for weights, result in zip(decoder.pieces(expert), columns, strict=True):
            if split == 1:
                torch.mm(rows, weights.T, out=result)
            else:
                slices = zip(rows.chunk(split, 1), weights.chunk(split, 1), strict=True)
                result.copy_(reduce(torch.add, ((a @ b.T).bfloat16() for a, b in slices)))
    return out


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
