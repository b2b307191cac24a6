#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X

# Rendered by Kettle, checksum 8118c2da2f6000b0. Change the variant, not this file.
#
# Three stages for the slowest shape.

import os

os.environ["HIP_FORCE_DEV_KERNARG"] = "1"
os.environ["GPU_MAX_HW_QUEUES"] = "2"

from functools import partial

import torch
import triton
import triton.language as tl


@triton.jit
def quantise_tile(x):
    """A float tile [R, C] to MXFP4: uint8 codes [R, C/2] and uint8 scales [R, C/32]."""
    ROWS: tl.constexpr = x.shape[0]
    COLUMNS: tl.constexpr = x.shape[1]
    groups = x.to(tl.float32).reshape(ROWS, COLUMNS // 32, 32)
    sizes = tl.abs(groups)

    # The scale is 2^-2 of the group's largest power of two, and doubles from a significand of 1.75.
    largest = tl.max(sizes, axis=2, keep_dims=True).to(tl.int32, bitcast=True)
    scales = tl.maximum((largest - 0xE00000) >> 23, 0)
    sizes = tl.minimum(sizes * ((254 - scales) << 23).to(tl.float32, bitcast=True), 6.0)

    # e2m1 steps by 0.5 below 2, by 1 below 4, then by 2. Adding 2^23 steps makes the adder round
    # to a whole step, ties to even, and leaves the count of steps in the low bits.
    binade = tl.maximum(sizes.to(tl.int32, bitcast=True) >> 23, 127)
    rounded = sizes + ((binade + 22) << 23).to(tl.float32, bitcast=True)
    codes = (rounded.to(tl.int32, bitcast=True) + 2 * binade - 254) & 7
    codes |= (groups.to(tl.int32, bitcast=True) >> 28) & 8

    even, odd = codes.reshape(ROWS, COLUMNS // 2, 2).split()
    return (even | odd << 4).to(tl.uint8), scales.reshape(ROWS, COLUMNS // 32).to(tl.uint8)


@triton.jit
def load_k_tile(pointers, inside, RAGGED: tl.constexpr, MODIFIER: tl.constexpr):
    """Load a tile, with zeros past the end of K. A shape whose tiles all fit gets no mask."""
    if RAGGED:
        tile = tl.load(pointers, mask=inside, other=0, cache_modifier=MODIFIER)
    else:
        tile = tl.load(pointers, cache_modifier=MODIFIER)
    return tile


@triton.jit
def load_a_software(a_ptr, rows, k0, K, BLOCK_K: tl.constexpr, RAGGED: tl.constexpr):
    """A tile of A as codes and scales, quantised with ordinary arithmetic."""
    ks = k0 + tl.arange(0, BLOCK_K)[None, :]
    return quantise_tile(load_k_tile(a_ptr + (rows * K + ks), ks < K, RAGGED, ""))


@triton.jit
def load_b_plain(
    b_ptr, scales_ptr, n0, k0, N: tl.constexpr, K: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, RAGGED: tl.constexpr, MODIFIER: tl.constexpr,
):  # fmt: skip
    """Codes [BLOCK_K/2, BLOCK_N] from row-major B_q, and scales [BLOCK_N, BLOCK_K/32]."""
    ns = n0 + tl.arange(0, BLOCK_N)
    if N % BLOCK_N:
        ns = tl.minimum(ns, N - 1)
    pairs = k0 // 2 + tl.arange(0, BLOCK_K // 2)[:, None]
    codes = load_k_tile(b_ptr + (ns[None, :] * (K // 2) + pairs), pairs < K // 2, RAGGED, MODIFIER)

    # The scales only come shuffled, in tiles of 32 rows by 8 groups: gather them byte by byte.
    groups = k0 // 32 + tl.arange(0, BLOCK_K // 32)[None, :]
    row_offsets = (ns >> 5) * ((K + 255) // 256 * 256) + (ns & 15) * 4 + (ns >> 4 & 1)
    group_offsets = (groups >> 3) * 256 + (groups & 3) * 64 + (groups >> 1 & 2)
    pointers = scales_ptr + (row_offsets[:, None] + group_offsets)
    return codes, load_k_tile(pointers, groups < K // 32, RAGGED, "")


@triton.jit
def fused_reduce_kernel(
    partials_ptr, out_ptr, SIZE: tl.constexpr, SPLIT_K: tl.constexpr,
    BLOCK: tl.constexpr, STORE: tl.constexpr,
):  # fmt: skip
    """Sum the slices in fp32 and round once. Rounding each to bf16 would break the tolerance."""
    program = tl.program_id(0).to(tl.int64 if SIZE >= 2**31 else tl.int32)
    offsets = program * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < SIZE
    total = tl.zeros((BLOCK,), tl.float32)
    for _ in tl.range(SPLIT_K, loop_unroll_factor=min(SPLIT_K, 16)):
        total += tl.load(partials_ptr + offsets, mask=inside, other=0)
        partials_ptr += SIZE
    tl.store(out_ptr + offsets, total.to(tl.bfloat16), mask=inside, cache_modifier=STORE)


@triton.jit
def fused_gemm_kernel(
    a_ptr, b_ptr, b_scales_ptr, c_ptr, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, GROUP_M: tl.constexpr,
    SPLIT_K: tl.constexpr, LOAD: tl.constexpr, STORE: tl.constexpr,
):  # fmt: skip
    """One tile of C over one slice of K. Slice s takes K tiles s, s + SPLIT_K and so on."""
    TILES_M: tl.constexpr = (M + BLOCK_M - 1) // BLOCK_M
    TILES_N: tl.constexpr = (N + BLOCK_N - 1) // BLOCK_N
    STRIDE_K: tl.constexpr = SPLIT_K * BLOCK_K
    RAGGED: tl.constexpr = K % STRIDE_K != 0
    INDEX: tl.constexpr = tl.int64 if (M + N) * K + SPLIT_K * M * N >= 2**31 else tl.int32

    tile, k_slice = tl.program_id(0).to(INDEX), tl.program_id(1).to(INDEX)
    tile_m, tile_n = tile // TILES_N, tile % TILES_N
    if GROUP_M > 1 and TILES_M > 1:
        # Programs that run together go down GROUP_M rows of tiles, and share B in the cache.
        tile_m, tile_n = tl.swizzle2d(tile_m, tile_n, TILES_M, TILES_N, GROUP_M)
    rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    n0 = tile_n * BLOCK_N
    # A tile that overhangs A or B reads the last row again, and only the store is masked.
    a_rows = tl.minimum(rows, M - 1) if M % BLOCK_M else rows

    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range((K + STRIDE_K - 1) // STRIDE_K):
        k0 = step * STRIDE_K + k_slice * BLOCK_K
        a, a_scales = load_a_software(a_ptr, a_rows, k0, K, BLOCK_K, RAGGED)
        b, b_scales = load_b_plain(
            b_ptr, b_scales_ptr, n0, k0, N, K, BLOCK_N, BLOCK_K, RAGGED, LOAD
        )  # fmt: skip
        total = tl.dot_scaled(a, a_scales, "e2m1", b, b_scales, "e2m1", total)

    columns = n0 + tl.arange(0, BLOCK_N)[None, :]
    pointers = c_ptr + ((k_slice * M + rows) * N + columns)
    inside = (rows < M) & (columns < N) if M % BLOCK_M + N % BLOCK_N else None
    tl.store(pointers, total.to(c_ptr.dtype.element_ty), mask=inside, cache_modifier=STORE)


def triton_fused(
    data, *, block_m, block_n, block_k, split_k=1, group_m=1, cache_modifier="", store_modifier="",
    reduce_block=1024, **launch,
):  # fmt: skip
    allocate = torch.empty
    a = data[0].contiguous()
    b = data[2].view(torch.uint8)
    b_scales = data[4].view(torch.uint8)
    (m, k), n = a.shape, b.shape[0]
    out = allocate((m, n), dtype=torch.bfloat16, device=a.device)

    if split_k == "max":
        split_k = triton.cdiv(k, block_k)
    c = out if split_k == 1 else allocate((split_k, m, n), dtype=torch.float32, device=a.device)
    fused_gemm_kernel[(triton.cdiv(m, block_m) * triton.cdiv(n, block_n), split_k)](
        a, b, b_scales, c, m, n, k, block_m, block_n, block_k, group_m, split_k,
        cache_modifier, store_modifier, **launch,
    )  # fmt: skip
    if split_k > 1:
        grid = (triton.cdiv(m * n, reduce_block),)
        fused_reduce_kernel[grid](c, out, m * n, split_k, reduce_block, store_modifier)
    return out


# What most shapes use. A row of the table states only what differs.
COMMON = partial(
    triton_fused, block_m=16, block_n=128, block_k=512, num_warps=4, num_stages=2, group_m=4,
    waves_per_eu=2,
)  # fmt: skip

# Settings by (m, n, k).
SETTINGS = {
    (8, 2112, 7168): partial(COMMON, num_stages=1, split_k="max"),
    (16, 3072, 1536): COMMON,
    (64, 3072, 1536): COMMON,
    (256, 2880, 512): partial(COMMON, num_warps=8),
    (4, 2880, 512): partial(COMMON, num_warps=8),
    (16, 2112, 7168): partial(COMMON, num_stages=1, split_k="max"),
    (32, 4096, 512): partial(COMMON, num_warps=8),
    (32, 2880, 512): partial(COMMON, num_warps=8),
    (64, 7168, 2048): partial(COMMON, split_k=2),
    (256, 3072, 1536): partial(COMMON, num_stages=3),
}  # fmt: skip


def settings_for(m, n, k):
    if (m, n, k) in SETTINGS:
        return SETTINGS[(m, n, k)]
    if k >= 4096:
        return partial(COMMON, num_stages=1, split_k="max")  # fmt: skip
    if k == 512:
        return partial(COMMON, num_warps=8)  # fmt: skip
    if k == 1536:
        return COMMON  # fmt: skip
    return partial(COMMON, num_stages=1)  # fmt: skip


def custom_kernel(data):
    m, k = data[0].shape
    n = data[1].shape[0]
    run = settings_for(m, n, k)
    return run(data)
