#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X

# Rendered by Kettle, checksum 693dfad05784fd15. Change the variant, not this file.
#
# aiter's default path, as in the board's starter. Quantise A, shuffle its scales, gemm_a4w4.

from functools import partial

from aiter import dtypes, gemm_a4w4
from aiter.ops.triton.quant import dynamic_mxfp4_quant
from aiter.utility.fp4_utils import e8m0_shuffle


def quantise_with_aiter(a):
    codes, scales = dynamic_mxfp4_quant(a)
    return codes, e8m0_shuffle(scales)


def aiter_asm(data):
    """Quantise A, then run one of aiter's assembly GEMM kernels."""
    a, _, _, b, b_scales = data
    n, k = b.shape[0], a.shape[1]
    if n % 32 or k % 256:
        raise ValueError(f"aiter's assembly GEMM needs n % 32 == k % 256 == 0, not n={n}, k={k}")
    codes, scales = quantise_with_aiter(a.contiguous())
    operands = (codes.view(dtypes.fp4x2), b, scales.view(dtypes.fp8_e8m0), b_scales)
    return gemm_a4w4(*operands)


# Settings by (m, n, k).
SETTINGS = {
    (8, 2112, 7168): partial(aiter_asm),
    (16, 3072, 1536): partial(aiter_asm),
    (64, 3072, 1536): partial(aiter_asm),
    (256, 2880, 512): partial(aiter_asm),
    (4, 2880, 512): partial(aiter_asm),
    (16, 2112, 7168): partial(aiter_asm),
    (32, 4096, 512): partial(aiter_asm),
    (32, 2880, 512): partial(aiter_asm),
    (64, 7168, 2048): partial(aiter_asm),
    (256, 3072, 1536): partial(aiter_asm),
}  # fmt: skip


def settings_for(m, n, k):
    if (m, n, k) in SETTINGS:
        return SETTINGS[(m, n, k)]
    return partial(aiter_asm)  # fmt: skip


def custom_kernel(data):
    m, k = data[0].shape
    n = data[1].shape[0]
    run = settings_for(m, n, k)
    return run(data)
