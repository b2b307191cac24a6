"""The scaled product of fp4 matrices with block scales, which torch has only for Blackwell."""

from typing import Any

import torch
from torch import Tensor

from harness.mxfp4 import E2M1_VALUES
from harness.offtarget import devices

_BLOCKS = {torch.float8_e4m3fn: 16, torch.float8_e8m0fnu: 32}
"""By the type of a scale, how many values share it: NVFP4 and MXFP4."""
_TILE_ROWS, _TILE_COLUMNS = 128, 4


def product(operator: Any, args: tuple, kwargs: dict) -> Tensor | None:
    """Compute the call if it is such a product, and the target has the instruction."""
    if operator.name() != "aten::_scaled_mm" or devices.target().arch != "sm_100":
        return None
    a, b, a_scales, b_scales, *optional = args
    bias, _, dtype = (*optional, None, None, None)[:3]
    if a.dtype != torch.float4_e2m1fn_x2 or a_scales.dtype not in _BLOCKS:
        return None
    if a.stride(1) != 1 or b.stride(0) != 1:
        raise RuntimeError("cuBLASLt multiplies only a row-major by a column-major matrix")
    result = _values(a, a_scales) @ _values(b.T, b_scales).T
    return (result if bias is None else result + bias).to(dtype)


def _values(packed: Tensor, scales: Tensor) -> Tensor:
    """Return the matrix in fp32. Each byte has two values, the first in its low half."""
    codes = torch.tensor(E2M1_VALUES)
    pairs = torch.stack([codes.repeat(16), codes.repeat_interleave(16)], dim=1)
    values = pairs[packed.view(torch.uint8).int()].view(len(packed), -1, _BLOCKS[scales.dtype])
    return (values * _untiled(scales, *values.shape[:2])[..., None]).flatten(1)


def _untiled(scales: Tensor, rows: int, columns: int) -> Tensor:
    """Undo cuBLAS's layout: tiles of 128 by 4, in which every 32nd row lies side by side."""
    down, across = -(-rows // _TILE_ROWS), -(-columns // _TILE_COLUMNS)
    if scales.numel() != (needed := down * across * _TILE_ROWS * _TILE_COLUMNS):
        raise RuntimeError(f"{rows} rows need {needed} block scales, not {scales.numel()}")
    tiles = scales.float().reshape(down, across, 32, 4, _TILE_COLUMNS)
    return tiles.permute(0, 3, 2, 1, 4).reshape(down * _TILE_ROWS, -1)[:rows, :columns]
