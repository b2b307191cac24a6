"""Work through large tensors a piece at a time, so that temporaries stay small."""

from collections.abc import Callable, Iterator, Sequence
from math import prod
from typing import Any

import torch
from torch import Tensor

PIECE = 1 << 20
"""Elements."""


def pieces_of(*tensors: Tensor) -> Iterator[list[Tensor]]:
    """Yield views of the same part of each tensor, in order. On a GPU that is all of it."""
    first = tensors[0]
    if first.is_cuda or first.numel() <= PIECE:
        yield list(tensors)
        return
    for index in _indices(first.shape):
        yield [tensor[index] for tensor in tensors]


def mapped(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """Return `function(*tensors)`, for an elementwise function."""
    first = function(*next(pieces_of(*tensors)))
    if first.shape == tensors[0].shape:
        return first
    result = torch.empty(tensors[0].shape, dtype=first.dtype)
    for *given, wanted in pieces_of(*tensors, result):
        wanted.copy_(function(*given))
    return result


def _indices(shape: Sequence[int]) -> Iterator[tuple[Any, ...]]:
    if rows := PIECE // prod(shape[1:]):
        yield from ((slice(start, start + rows),) for start in range(0, shape[0], rows))
    else:
        yield from ((row, *rest) for row in range(shape[0]) for rest in _indices(shape[1:]))
