"""A kernel around aiter's quantising helper. Import it only in a patched process."""

import torch
import triton
import triton.language as tl
from aiter.ops.triton._triton_kernels.gemm.basic.gemm_a16wfp4 import _mxfp4_quant_op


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
