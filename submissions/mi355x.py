#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X

# Rendered by Kettle, checksum 9f96b5662f42d7fc. Change the variant, not this file.
#
# Hardware FP4 conversion, shuffled B and write-through stores, with tiles published for the MI355X.

import os

os.environ["HIP_FORCE_DEV_KERNARG"] = "1"

from functools import partial

import torch
import triton
import triton.language as tl


@triton.jit
def load_k_tile(pointers, inside, RAGGED: tl.constexpr, MODIFIER: tl.constexpr):
    """Load a tile, with zeros past the end of K. A shape whose tiles all fit gets no mask."""
    if RAGGED:
        tile = tl.load(pointers, mask=inside, other=0, cache_modifier=MODIFIER)
    else:
        tile = tl.load(pointers, cache_modifier=MODIFIER)
    return tile


@triton.jit
def load_a_hardware(a_ptr, rows, k0, K, BLOCK_K: tl.constexpr, RAGGED: tl.constexpr):
    """A tile of A as codes and scales, quantised by gfx950's own conversion instruction."""
    BLOCK_M: tl.constexpr = rows.shape[0]
    # The instruction takes two bf16 values in one register, so load them that way.
    words = k0 // 2 + tl.arange(0, BLOCK_K // 2)[None, :]
    pointers = a_ptr.to(tl.pointer_type(tl.int32)) + (rows * (K // 2) + words)
    pairs = load_k_tile(pointers, words < K // 2, RAGGED, "").reshape(BLOCK_M, BLOCK_K // 32, 16)

    # Read as fp32, a pair is its upper value, give or take bits too low to move the scale.
    # One reduction over both halves compiles to a shift and a three-way maximum for each pair.
    x = tl.join(pairs, pairs << 16).to(tl.float32, bitcast=True).reshape(BLOCK_M, BLOCK_K // 32, 32)
    largest = tl.max(tl.abs(x), axis=2, keep_dims=True).to(tl.int32, bitcast=True)
    # The scale is 2^-2 of the group's largest power of two, and doubles from a significand of 1.75.
    # Its floor is 2^-127, which is byte 0: a group of zeros is never divided by zero.
    scales = tl.maximum((largest - 0xE00000) & -0x800000, 0x400000)

    # Divides both values by the scale, rounds them to e2m1 and writes the register's low byte.
    codes = tl.inline_asm_elementwise(
        "v_cvt_scalef32_pk_fp4_bf16 $0, $1, $2",
        "=v,v,v",
        [pairs, scales.to(tl.float32, bitcast=True)],
        dtype=tl.int32,
        is_pure=True,
        pack=1,
    )
    codes = codes.to(tl.uint8).reshape(BLOCK_M, BLOCK_K // 2)
    return codes, (scales >> 23).to(tl.uint8).reshape(BLOCK_M, BLOCK_K // 32)


@triton.jit
def load_b_shuffled(
    b_ptr, scales_ptr, n0, k0, N: tl.constexpr, K: tl.constexpr,
    BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, RAGGED: tl.constexpr, MODIFIER: tl.constexpr,
):  # fmt: skip
    """Codes [BLOCK_K/2, BLOCK_N] and scales [BLOCK_N, BLOCK_K/32], read as long runs of bytes.

    Both are stored in the order in which the matrix instruction wants them, so in a
    pipelined loop the reshapes below only rename the registers that were loaded.
    """
    # A band of 16 rows is a run of tiles, each 16 rows by 16 bytes.
    bands = n0 // 16 + tl.arange(0, BLOCK_N // 16)[:, None]
    if N % BLOCK_N:
        bands = tl.minimum(bands, N // 16 - 1)
    run = k0 * 8 + tl.arange(0, BLOCK_K * 8)[None, :]
    codes = load_k_tile(b_ptr + (bands * (K * 8) + run), run < K * 8, RAGGED, MODIFIER)
    codes = codes.reshape(BLOCK_N // 16, BLOCK_K // 32, 16, 16).permute(1, 3, 0, 2)

    # For the scales a band is 32 rows, and a tile 32 rows by 8 groups.
    PADDED_K: tl.constexpr = (K + 255) // 256 * 256
    bands = n0 // 32 + tl.arange(0, BLOCK_N // 32)[:, None]
    if N % BLOCK_N:
        bands = tl.minimum(bands, (N - 1) // 32)
    run = k0 + tl.arange(0, BLOCK_K)[None, :]
    scales = load_k_tile(scales_ptr + (bands * PADDED_K + run), run < PADDED_K, RAGGED, MODIFIER)
    scales = scales.reshape(BLOCK_N // 32, BLOCK_K // 256, 4, 16, 2, 2).permute(0, 5, 3, 1, 4, 2)
    scales = scales.reshape(BLOCK_N, BLOCK_K // 32)
    if K % 256:
        # The last tile's padding is uninitialised, and a NaN scale spoils even a zero.
        scales = tl.where(k0 + 32 * tl.arange(0, BLOCK_K // 32)[None, :] < K, scales, 0)
    return codes.reshape(BLOCK_K // 2, BLOCK_N), scales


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
        a, a_scales = load_a_hardware(a_ptr, a_rows, k0, K, BLOCK_K, RAGGED)
        b, b_scales = load_b_shuffled(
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
    b = data[3].view(torch.uint8)
    b_scales = data[4].view(torch.uint8)
    (m, k), n = a.shape, b.shape[0]
    out = allocate((m, n), dtype=torch.bfloat16, device=a.device)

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
    triton_fused, block_m=16, block_n=128, num_warps=4, num_stages=2, store_modifier=".wt",
    waves_per_eu=2, matrix_instr_nonkdim=16,
)  # fmt: skip

# Settings by (m, n, k).
SETTINGS = {
    (8, 2112, 7168): partial(COMMON, block_k=512, split_k=14, cache_modifier=".cg", waves_per_eu=3),
    (16, 3072, 1536): partial(COMMON, block_k=256),
    (64, 3072, 1536): partial(COMMON, block_k=256),
    (256, 2880, 512): partial(COMMON, block_n=256, block_k=512, num_warps=8),
    (4, 2880, 512): partial(COMMON, block_m=4, block_k=256, waves_per_eu=1),
    (16, 2112, 7168): partial(
        COMMON, block_k=512, split_k=14, cache_modifier=".cg", waves_per_eu=3,
    ),
    (32, 4096, 512): partial(
        COMMON, block_n=32, block_k=256, num_stages=3, cache_modifier=".cg", waves_per_eu=3,
    ),
    (32, 2880, 512): partial(COMMON, block_m=8, block_k=256),
    (64, 7168, 2048): partial(COMMON, block_k=256, cache_modifier=".cg"),
    (256, 3072, 1536): partial(COMMON, block_n=256, block_k=512, num_warps=8),
}  # fmt: skip


def settings_for(m, n, k):
    if (m, n, k) in SETTINGS:
        return SETTINGS[(m, n, k)]
    if n == 2112 and k == 7168 and m == 256:
        return partial(
            COMMON, block_n=256, block_k=512, num_warps=8, split_k=14, cache_modifier=".cg",
            waves_per_eu=3,
        )  # fmt: skip
    if n == 2112 and k == 7168:
        return partial(
            COMMON, block_k=512, split_k=14, cache_modifier=".cg", waves_per_eu=3,
        )  # fmt: skip
    if m == 256:
        return partial(COMMON, block_n=256, block_k=512, num_warps=8)  # fmt: skip
    return partial(COMMON, block_k=256)  # fmt: skip


def custom_kernel(data):
    m, k = data[0].shape
    n = data[1].shape[0]
    run = settings_for(m, n, k)
    return run(data)
