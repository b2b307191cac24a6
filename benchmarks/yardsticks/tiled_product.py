"""Triton products of A and B transposed, in tiles of 128 by 128 or 256."""

import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

ROWS = 128


@triton.jit
def loaded_product(a, b, out, n, k):  # type: ignore[no-untyped-def]
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
    total = tl.zeros([128, 128], tl.float32)
    for start in range(0, k, 64):
        part = start + tl.arange(0, 64)
        left, right = tl.load(a + rows * k + part), tl.load(b + columns * k + part[:, None])
        total = tl.dot(left, right, total)
    tl.store(out + rows * n + columns, total)


@triton.jit
def copied_product(a, b, out, k):  # type: ignore[no-untyped-def]
    row, column = tl.program_id(0) * 128, tl.program_id(1) * 256
    total = tl.zeros([128, 256], tl.float32)
    for start in range(0, k, 64):
        total = tl.dot(a.load([row, start]), b.load([column, start]).T, total)
    out.store([row, column], total.to(tl.float16))


@triton.jit
def scales_at(scales, tile, step):  # type: ignore[no-untyped-def]
    """Load the scales of 128 rows of 256 elements, which lie as tcgen05 wants them."""
    blocks = scales.load([0, tile, step * 4, 0, 0]).reshape(1, 4, 32, 4, 4)
    return blocks.trans(0, 3, 2, 1, 4).reshape(128, 16)


@triton.jit
def scaled_product(a, a_scales, b, b_scales, out, k):  # type: ignore[no-untyped-def]
    down, across = tl.program_id(0), tl.program_id(1)
    total = tl.zeros([128, 128], tl.float32)
    for step in range(k // 256):
        left, right = a.load([down * 128, step * 128]), b.load([across * 128, step * 128])
        scales = scales_at(a_scales, down, step), scales_at(b_scales, across, step)
        total = tl.dot_scaled(left, scales[0], "e2m1", right.T, scales[1], "e2m1", total)
    out.store([down * 128, across * 128], total.to(tl.float16))


def multiply_with_loads(a: Tensor, b: Tensor, out: Tensor) -> None:
    loaded_product[len(a) // ROWS, len(b) // ROWS](a, b, out, *b.shape)


def multiply_with_tma(a: Tensor, b: Tensor, out: Tensor) -> None:
    tiles = (a, [ROWS, 64]), (b, [256, 64]), (out, [ROWS, 256])
    maps = (TensorDescriptor.from_tensor(*tile) for tile in tiles)
    copied_product[len(a) // ROWS, len(b) // 256](*maps, b.shape[1], num_warps=8)


def multiply_nvfp4(a: Tensor, a_scales: Tensor, b: Tensor, b_scales: Tensor, out: Tensor) -> None:
    """The scales come in the blocks of `in_blocks`."""
    tile, blocks = [ROWS, 128], [1, 1, 4, 2, 256]
    tiles = (a, tile), (a_scales, blocks), (b, tile), (b_scales, blocks), (out, tile)
    maps = (TensorDescriptor.from_tensor(*tile) for tile in tiles)
    scaled_product[len(a) // ROWS, len(b) // ROWS](*maps, b.shape[1] * 2)


def in_blocks(scales: Tensor) -> Tensor:
    rows, groups = scales.shape
    blocks = scales.view(rows // ROWS, 4, 32, groups // 4, 4).permute(0, 3, 2, 1, 4)
    return blocks.reshape(1, rows // ROWS, groups // 4, 2, 256)
