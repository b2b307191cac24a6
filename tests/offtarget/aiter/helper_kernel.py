"""Kernels around aiter's helpers. Import it only in a patched process."""

import torch
import triton
import triton.language as tl
from aiter.ops.triton._triton_kernels.gemm.basic.gemm_a16wfp4 import _mxfp4_quant_op
from aiter.ops.triton.utils._triton.pid_preprocessing import pid_grid, remap_xcd, remap_xcd_chunked


@triton.jit
def _kernel(x_ptr, codes_ptr, scales_ptr, groups):
    row = tl.program_id(0) * 256 + tl.arange(0, 256)[:, None]
    x = tl.load(x_ptr + row * 32 + tl.arange(0, 32)[None, :], row < groups, other=0.0)
    codes, scales = _mxfp4_quant_op(x, 32, 256, 32)
    tl.store(codes_ptr + row * 16 + tl.arange(0, 16)[None, :], codes, row < groups)
    tl.store(scales_ptr + row, scales, row < groups)


def quantise_groups(x):
    codes = x.new_empty((len(x), 16), dtype=torch.uint8)
    scales = codes.new_empty(len(x))
    _kernel[(triton.cdiv(len(x), 256),)](x, codes, scales, len(x))
    return codes, scales


@triton.jit
def tile_order(out_ptr, rows, columns, GROUP: tl.constexpr):
    pid = tl.program_id(0)
    row, column = pid_grid(pid, rows, columns, GROUP_SIZE_M=GROUP)
    tl.store(out_ptr + 3 * pid, row)
    tl.store(out_ptr + 3 * pid + 1, column)
    tl.store(out_ptr + 3 * pid + 2, remap_xcd(pid, rows * columns, NUM_XCDS=4))


@triton.jit
def with_uncovered_helper(out_ptr):
    tl.store(out_ptr, remap_xcd_chunked(tl.program_id(0), 8))


@triton.jit
def copy_bytes(source_ptr, out_ptr):
    tl.store(out_ptr + tl.arange(0, 16), tl.load(source_ptr + tl.arange(0, 16)))
