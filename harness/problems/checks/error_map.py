"""Shrink a tensor of errors to a grid that a picture can show."""

import math

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from harness.problems.judgement import ErrorMap

_MOST_CELLS = 128
"""Along each side."""


def error_map(shares: Tensor, limit: str = "the tolerance") -> ErrorMap:
    """`shares` has each error as a multiple of `limit`, and infinity for a value that is NaN."""
    matrix, rows, columns = _as_matrix(shares.float())
    cell = (math.ceil(matrix.shape[0] / _MOST_CELLS), math.ceil(matrix.shape[1] / _MOST_CELLS))
    cells = max_pool2d(matrix[None], cell, ceil_mode=True)[0]
    return ErrorMap(cells.tolist(), (matrix.shape[0], matrix.shape[1]), cell, rows, columns, limit)


def _as_matrix(values: Tensor) -> tuple[Tensor, str, str]:
    """Return the values in rows and columns, and what each of those stands for."""
    axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    if len(axes) < 2:
        width = 1 << math.ceil(math.log2(values.numel()) / 2)
        flat = pad(values.flatten(), (0, -values.numel() % width))
        return flat.view(-1, width), f"index // {width}", f"index % {width}"
    *leading, last = axes
    rows = f"axes {', '.join(map(str, leading))} in turn" if leading[1:] else f"axis {leading[0]}"
    return torch.reshape(values, (-1, values.shape[last])), rows, f"axis {last}"
