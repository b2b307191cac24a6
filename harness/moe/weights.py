"""Random expert weights in MXFP4, without ever holding them all in bf16."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy
import torch
from torch import Tensor

from harness import mxfp4

_CPU_CHUNK = 2**22
_GPU_CHUNK = 2**26
_POOL_GROUPS = 2**15
_SCALE_ROWS = 256
"""`shuffle_scales` pads to this many rows, so chunks are multiples of it."""

Draw = Callable[[int], tuple[Tensor, Tensor]]
"""Gives the codes and scales of so many rows."""


class Weights(NamedTuple):
    codes: Tensor
    scales: Tensor
    shuffled_codes: Tensor
    shuffled_scales: Tensor


def zero_weights(experts: int, n: int, k: int, generator: torch.Generator) -> Weights:
    """The shapes, types and attributes of `random_weights`, all zero. A CPU maps them lazily."""

    def pair() -> tuple[Tensor, Tensor]:
        codes = _bytes((experts, n, k // 2), generator.device)
        scales = _bytes((experts * n, k // mxfp4.GROUP), generator.device)
        return codes.view(torch.float4_e2m1fn_x2), scales.view(torch.float8_e8m0fnu)

    weights = Weights(*pair(), *pair())
    # aiter picks its kernels by this attribute, which a clone or a view does not inherit.
    weights.shuffled_codes.is_shuffled = True  # type: ignore[attr-defined]
    return weights


def random_weights(experts: int, n: int, k: int, generator: torch.Generator) -> Weights:
    """An [n, k] matrix of randn / sqrt(k) for each expert. Both are multiples of 256."""
    on_cpu = generator.device.type == "cpu"
    draw = (_from_pool if on_cpu else _from_normal)(k, generator)
    chunk = mxfp4.round_up(max((_CPU_CHUNK if on_cpu else _GPU_CHUNK) // k, 1), _SCALE_ROWS)
    weights = zero_weights(experts, n, k, generator)
    outputs = (tensor.view(torch.uint8).view(experts * n, -1) for tensor in weights)
    for parts in zip(*(output.split(chunk) for output in outputs), strict=True):
        codes, scales = draw(len(parts[0]))
        drawn = (codes, scales, mxfp4.shuffle_weight(codes), mxfp4.shuffle_scales(scales))
        for part, values in zip(parts, drawn, strict=True):
            part.copy_(values)
    return weights


def _bytes(shape: tuple[int, ...], device: torch.device) -> Tensor:
    if device.type == "cpu":
        # numpy asks for huge pages, which makes the first touch of a gigabyte five times faster.
        return torch.from_numpy(numpy.zeros(shape, dtype=numpy.uint8))
    return torch.zeros(shape, dtype=torch.uint8, device=device)


def _quantised_normal(
    shape: tuple[int, ...], k: int, generator: torch.Generator
) -> tuple[Tensor, Tensor]:
    values = mxfp4.draw_normal(shape, generator)
    return mxfp4.quantise(values.div_(math.sqrt(k)), mxfp4.MOE_WEIGHTS)


def _from_normal(k: int, generator: torch.Generator) -> Draw:
    return lambda rows: _quantised_normal((rows, k), k, generator)


@cache
def _pool(k: int) -> tuple[Tensor, Tensor]:
    length = _POOL_GROUPS * mxfp4.GROUP + k
    return _quantised_normal((length,), k, torch.Generator().manual_seed(k))


def _from_pool(k: int, generator: torch.Generator) -> Draw:
    """Each row is a window, at a random group, on one long row that was really quantised.

    Codes and scales so have the board's joint distribution, for the price of a copy.
    """
    codes, scales = _pool(k)
    code_windows = codes.unfold(0, k // 2, mxfp4.GROUP // 2)
    scale_windows = scales.unfold(0, k // mxfp4.GROUP, 1)

    def draw(rows: int) -> tuple[Tensor, Tensor]:
        starts = torch.randint(_POOL_GROUPS, (rows,), generator=generator).numpy()
        # numpy copies the windows that are asked for; torch would first lay out all of them.
        return (
            torch.from_numpy(code_windows.numpy()[starts]),
            torch.from_numpy(scale_windows.numpy()[starts]),
        )

    return draw
