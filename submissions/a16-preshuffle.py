#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X

# Rendered by Kettle, checksum 35dddbb7c95508ff. Change the variant, not this file.
#
# aiter's Triton GEMM, launched directly on the benchmark shapes and wrapped on the others.

from functools import cache, partial
from math import gcd

import torch
import triton
from aiter.ops.triton._triton_kernels.gemm.basic.gemm_a16wfp4 import (
    _gemm_a16wfp4_preshuffle_kernel,
    _get_config,
)
from aiter.ops.triton._triton_kernels.gemm.basic.gemm_afp4wfp4 import _gemm_afp4wfp4_reduce_kernel
from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import gemm_a16wfp4_preshuffle


@cache
def a16_config(m, n, k, **pins):
    """aiter's config for the shape under our pins, with K cut into whole tiles and slices."""
    if k % 256:
        raise ValueError(f"aiter's preshuffle kernel needs k to be a multiple of 256, not {k}")
    config = _get_config(m, n, k // 2, True)[0] | pins
    block_k = gcd(config["BLOCK_SIZE_K"], k)
    tiles = k // block_k
    most = config["NUM_KSPLIT"] or tiles
    slices = max(count for count in range(1, most + 1) if tiles % count == 0)
    config.update(BLOCK_SIZE_K=block_k, NUM_KSPLIT=slices, SPLITK_BLOCK_SIZE=k // slices)
    return config


@cache
def a16_workspace(shape, dtype, device):
    """A buffer that is allocated once. Every call overwrites all of it."""
    return torch.empty(shape, dtype=dtype, device=device)


def a16_launch(a, b, b_scales, out, config, reduce_tile):
    (m, k), n = a.shape, out.shape[1]
    slices = config["NUM_KSPLIT"]
    sums = a16_workspace((slices, m, n), torch.float32, a.device) if slices > 1 else out
    tiles = triton.cdiv(m, config["BLOCK_SIZE_M"]) * triton.cdiv(n, config["BLOCK_SIZE_N"])
    _gemm_a16wfp4_preshuffle_kernel[(slices * tiles,)](
        *(a, b, sums, b_scales),
        *(m, n, k // 2),
        *a.stride(),
        *b.stride(),
        *(m * n if slices > 1 else 0, n, 1),
        *b_scales.stride(),
        PREQUANT=True,
        **config,
    )
    if slices > 1:
        grid = (triton.cdiv(m, reduce_tile[0]), triton.cdiv(n, reduce_tile[1]))
        _gemm_afp4wfp4_reduce_kernel[grid](
            *(sums, out, m, n),
            *sums.stride(),
            *out.stride(),
            *reduce_tile,
            ACTUAL_KSPLIT=slices,
            MAX_KSPLIT=triton.next_power_of_2(slices),
        )
    return out


def aiter_a16wfp4(data, *, wrapper=False, reduce_tile=(16, 64), **pins):
    """aiter's Triton GEMM, which quantises A as it goes."""
    a, _, _, b_shuffled, b_scales = data
    (m, k), n = a.shape, b_shuffled.shape[0]
    config = a16_config(m, n, k, **pins)
    # The kernel sees 16 rows of B, and 32 rows of its scales, as one row of bytes.
    b = b_shuffled.view(torch.uint8).view(n // 16, -1)
    b_scales = b_scales.view(torch.uint8).view(-1, k)
    out = a16_workspace((m, n), torch.bfloat16, a.device)
    if wrapper:
        return gemm_a16wfp4_preshuffle(a, b, b_scales, y=out, config=config)
    return a16_launch(a, b, b_scales, out, config, reduce_tile)


# Settings by (m, n, k).
SETTINGS = {
    (8, 2112, 7168): partial(aiter_a16wfp4, wrapper=True),
    (16, 3072, 1536): partial(
        aiter_a16wfp4, wrapper=True, BLOCK_SIZE_M=8, BLOCK_SIZE_N=128, num_stages=2, waves_per_eu=4,
        cache_modifier=".cg",
    ),
    (64, 3072, 1536): partial(
        aiter_a16wfp4, wrapper=True, BLOCK_SIZE_M=8, BLOCK_SIZE_N=128, num_stages=2, waves_per_eu=4,
        cache_modifier=".cg",
    ),
    (256, 2880, 512): partial(aiter_a16wfp4, wrapper=True),
    (4, 2880, 512): partial(
        aiter_a16wfp4, BLOCK_SIZE_M=8, BLOCK_SIZE_N=128, num_warps=4, waves_per_eu=1,
        cache_modifier=".cg",
    ),
    (16, 2112, 7168): partial(
        aiter_a16wfp4, BLOCK_SIZE_N=32, NUM_KSPLIT=14, waves_per_eu=4, reduce_tile=(16, 16),
    ),
    (32, 4096, 512): partial(
        aiter_a16wfp4, BLOCK_SIZE_M=8, BLOCK_SIZE_N=128, num_warps=4, cache_modifier=".cg",
    ),
    (32, 2880, 512): partial(
        aiter_a16wfp4, BLOCK_SIZE_M=8, BLOCK_SIZE_N=128, num_warps=4, cache_modifier=".cg",
    ),
    (64, 7168, 2048): partial(
        aiter_a16wfp4, BLOCK_SIZE_M=8, BLOCK_SIZE_N=128, num_stages=2, waves_per_eu=4,
        cache_modifier=".cg",
    ),
    (256, 3072, 1536): partial(
        aiter_a16wfp4, BLOCK_SIZE_M=8, BLOCK_SIZE_N=128, num_stages=2, waves_per_eu=4,
        cache_modifier=".cg",
    ),
    (4, 4096, 512): partial(
        aiter_a16wfp4, BLOCK_SIZE_M=8, BLOCK_SIZE_N=128, num_warps=4, cache_modifier=".cg",
    ),
}  # fmt: skip


def settings_for(m, n, k):
    if (m, n, k) in SETTINGS:
        return SETTINGS[(m, n, k)]
    if n in (3072, 7168) and k in (1536, 2048):
        return partial(
            aiter_a16wfp4, wrapper=True, BLOCK_SIZE_M=8, BLOCK_SIZE_N=128, num_stages=2,
            waves_per_eu=4, cache_modifier=".cg",
        )  # fmt: skip
    return partial(aiter_a16wfp4, wrapper=True)  # fmt: skip


def custom_kernel(data):
    m, k = data[0].shape
    n = data[1].shape[0]
    run = settings_for(m, n, k)
    return run(data)
