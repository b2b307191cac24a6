"""Products of fp8 and fp4 matrices with scales by row or by block, which only a GPU has."""

from typing import Any

import torch
from torch import Tensor

from harness.mxfp4 import E2M1_VALUES
from harness.offtarget import compat, devices
from harness.offtarget.torch import sums

_FP4 = torch.float4_e2m1fn_x2
_BLOCKS = {torch.float8_e4m3fn: 16, torch.float8_e8m0fnu: 32}
"""By the type of a scale, how many values share it: NVFP4, and the MX formats."""
_TILE_ROWS, _TILE_COLUMNS = 128, 4


def product(operator: Any, args: tuple, kwargs: dict) -> Tensor | None:
    """Compute the call if it is a `_scaled_mm` that the target has and a CPU lacks."""
    if operator.overloadpacket.__name__ != "_scaled_mm":
        return None
    given = compat.arguments_of(operator, args, kwargs)
    a, b, a_scales, b_scales = args[:4]
    bias, dtype = given.get("bias"), given.get("out_dtype") or a.dtype
    if a_scales.dtype in _BLOCKS and devices.target().arch == "sm_100":
        if a.stride(1) != 1 or b.stride(0) != 1:
            raise RuntimeError("cuBLASLt multiplies only a row-major by a column-major matrix")
        a, b = with_block_scales(a, a_scales), with_block_scales(b.T, b_scales).T
    elif a.dtype != _FP4 and a_scales.dtype == b_scales.dtype == torch.float32:
        _check_scales(a, b, a_scales, b_scales)
        a, b = a.float() * a_scales, b.float() * b_scales
    else:
        return None
    if bias is not None and dtype == torch.float32:
        raise RuntimeError("Bias is not supported when out_dtype is set to Float32")
    with sums.in_full_fp32():
        result = a @ b if bias is None else a @ b + bias
    return torch.mul(result.to(dtype), 1, out=given["out"]) if "out" in given else result.to(dtype)


def _check_scales(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> None:
    if a_scales.numel() == b_scales.numel() == 1:
        return
    if (a_scales.shape, b_scales.shape) != ((len(a), 1), (1, b.shape[1])):
        if a_scales.dim() == 2 and a_scales.shape[1] == -(-a.shape[1] // 128) > 1:
            raise NotImplementedError("_scaled_mm with a scale for every 128 values")
        wanted = f"one each, or [{len(a)}, 1] and [1, {b.shape[1]}]"
        shapes = f"{list(a_scales.shape)} and {list(b_scales.shape)}"
        raise RuntimeError(f"Invalid scaling configuration: the scales are {shapes}, not {wanted}")
    if not (a_scales.is_contiguous() and b_scales.is_contiguous()):
        raise RuntimeError("Invalid scaling configuration: row-wise scales must be contiguous")


def with_block_scales(matrix: Tensor, scales: Tensor) -> Tensor:
    """Return it in fp32. Each byte of fp4 has two values, the first in its low half."""
    if matrix.dtype == _FP4:
        codes = torch.tensor(E2M1_VALUES)
        pairs = torch.stack([codes.repeat(16), codes.repeat_interleave(16)], dim=1)
        matrix = pairs[matrix.view(torch.uint8).int()]
    blocks = matrix.float().reshape(len(matrix), -1, _BLOCKS[scales.dtype])
    return (blocks * _untiled(scales, *blocks.shape[:2])[..., None]).flatten(1)


def scale_count(rows: int, values: int, dtype: torch.dtype) -> int:
    """Return how many block scales a matrix has, with their padding."""
    across = -(-values // (_BLOCKS[dtype] * _TILE_COLUMNS))
    return -(-rows // _TILE_ROWS) * across * _TILE_ROWS * _TILE_COLUMNS


def _untiled(scales: Tensor, rows: int, columns: int) -> Tensor:
    """Undo cuBLAS's layout: tiles of 128 by 4, in which every 32nd row lies side by side."""
    down, across = -(-rows // _TILE_ROWS), -(-columns // _TILE_COLUMNS)
    needed = scale_count(rows, columns * _BLOCKS[scales.dtype], scales.dtype)
    if scales.numel() != needed:
        raise RuntimeError(f"{rows} rows need {needed} block scales, not {scales.numel()}")
    tiles = scales.float().reshape(down, across, 32, 4, _TILE_COLUMNS)
    return tiles.permute(0, 3, 2, 1, 4).reshape(down * _TILE_ROWS, -1)[:rows, :columns]
