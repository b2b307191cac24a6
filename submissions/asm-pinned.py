#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X

# Rendered by Kettle, checksum ccc1e654d88b236c. Change the variant, not this file.
#
# Short tiles for two shapes on which aiter has no tuned row and falls back to 192x128.

from functools import cache, partial

import torch
from aiter import dtypes, gemm_a4w4, gemm_a4w4_asm
from aiter.ops.triton.quant import dynamic_mxfp4_quant
from aiter.utility.fp4_utils import e8m0_shuffle


def quantise_with_aiter(a):
    codes, scales = dynamic_mxfp4_quant(a)
    return codes, e8m0_shuffle(scales)


@cache
def asm_output(m, n, device):
    """The output, which every call overwrites. The kernels store only m rows, so no padding."""
    return torch.empty((m, n), dtype=torch.bfloat16, device=device)


def aiter_asm(data, *, tile=None):
    """Quantise A, then run one of aiter's assembly GEMM kernels."""
    a, _, _, b, b_scales = data
    n, k = b.shape[0], a.shape[1]
    if n % 32 or k % 256:
        raise ValueError(f"aiter's assembly GEMM needs n % 32 == k % 256 == 0, not n={n}, k={k}")
    codes, scales = quantise_with_aiter(a.contiguous())
    operands = (codes.view(dtypes.fp4x2), b, scales.view(dtypes.fp8_e8m0), b_scales)
    if tile is None:
        return gemm_a4w4(*operands)
    symbol = f"f4gemm_bf16_per1x32Fp4_BpreShuffle_{tile}"
    out = asm_output(a.shape[0], n, a.device)
    return gemm_a4w4_asm(*operands, out, f"_ZN5aiter{len(symbol)}{symbol}E", log2_k_split=0)


# Settings by (m, n, k).
SETTINGS = {
    (8, 2112, 7168): partial(aiter_asm),
    (16, 3072, 1536): partial(aiter_asm),
    (64, 3072, 1536): partial(aiter_asm),
    (256, 2880, 512): partial(aiter_asm),
    (4, 2880, 512): partial(aiter_asm),
    (16, 2112, 7168): partial(aiter_asm, tile="32x128"),
    (32, 4096, 512): partial(aiter_asm, tile="64x128"),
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
