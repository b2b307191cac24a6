"""The reference quantiser as a kernel, and as a helper that submissions inline in their own.

aiter's helper relies on how gfx950 casts a negative float. This one is right on any device.
"""

import triton
import triton.language as tl

from harness.offtarget.aiter.triton_quant import quant_kernel

_dynamic_mxfp4_quant_kernel = quant_kernel()


@triton.jit
def _mxfp4_quant_op(  # type: ignore[no-untyped-def]
    x, BLOCK_SIZE_N: tl.constexpr, BLOCK_SIZE_M: tl.constexpr, MXFP4_QUANT_BLOCK_SIZE: tl.constexpr
):
    GROUPS: tl.constexpr = BLOCK_SIZE_N // MXFP4_QUANT_BLOCK_SIZE
    x = x.to(tl.float32).reshape(BLOCK_SIZE_M, GROUPS, MXFP4_QUANT_BLOCK_SIZE)
    magnitudes = tl.abs(x)
    largest = tl.max(magnitudes, axis=2, keep_dims=True).to(tl.int32, bitcast=True)
    scales = tl.maximum(((largest + 0x200000) >> 23) - 2, 0)
    scaled = tl.minimum(magnitudes * ((254 - scales) << 23).to(tl.float32, bitcast=True), 6.0)

    # Adding 2^22 times a value's binade rounds it to one mantissa bit, ties to even.
    binade = tl.maximum(scaled.to(tl.int32, bitcast=True) >> 23, 127)
    rounder = ((binade + 22) << 23).to(tl.float32, bitcast=True)
    steps = (scaled + rounder).to(tl.int32, bitcast=True) & 7
    codes = (steps + 2 * (binade - 127)) | ((x.to(tl.int32, bitcast=True) >> 28) & 8)

    low, high = tl.split(codes.to(tl.uint8).reshape(BLOCK_SIZE_M, BLOCK_SIZE_N // 2, 2))
    return low | (high << 4), scales.to(tl.uint8).reshape(BLOCK_SIZE_M, GROUPS)
