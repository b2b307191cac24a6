#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu MI355X

# Rendered by Kettle, checksum 494231ca1e80e123. Change the variant, not this file.
#
# Our own kernel, but aiter's Triton GEMM for k=7168 and its assembly GEMM for m=256, k=1536.

import os

os.environ["HIP_FORCE_DEV_KERNARG"] = "1"

from functools import cache, partial
from math import gcd

import torch
import triton
import triton.language as tl
from aiter import dtypes, gemm_a4w4_asm
from aiter.ops.triton._triton_kernels.gemm.basic.gemm_a16wfp4 import (
    _gemm_a16wfp4_preshuffle_kernel,
    _get_config,
)
from aiter.ops.triton._triton_kernels.gemm.basic.gemm_afp4wfp4 import _gemm_afp4wfp4_reduce_kernel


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


def aiter_a16wfp4(data, *, reduce_tile=(16, 64), **pins):
    """aiter's Triton GEMM, which quantises A as it goes."""
    a, _, _, b_shuffled, b_scales = data
    (m, k), n = a.shape, b_shuffled.shape[0]
    config = a16_config(m, n, k, **pins)
    # The kernel sees 16 rows of B, and 32 rows of its scales, as one row of bytes.
    b = b_shuffled.view(torch.uint8).view(n // 16, -1)
    b_scales = b_scales.view(torch.uint8).view(-1, k)
    out = a16_workspace((m, n), torch.bfloat16, a.device)
    return a16_launch(a, b, b_scales, out, config, reduce_tile)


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


@cache
def asm_buffers(m, k, device):
    """Room for A's codes and shuffled scales. Every call overwrites all but the padding."""
    codes = torch.empty((m, k // 2), dtype=torch.uint8, device=device)
    scales = torch.zeros(((m + 255) // 256 * 256, k // 32), dtype=torch.uint8, device=device)
    return codes, scales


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
def quantise_and_shuffle(a_ptr, codes_ptr, scales_ptr, m, K: tl.constexpr, ROWS: tl.constexpr):
    """Each program takes ROWS rows by 256 columns, the width of one tile of shuffled scales."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    tile = tl.program_id(1)
    a = tl.load(a_ptr + row * K + tile * 256 + tl.arange(0, 256)[None, :], row < m, other=0.0)
    codes, scales = quantise_tile(a)
    tl.store(codes_ptr + row * (K // 2) + tile * 128 + tl.arange(0, 128)[None, :], codes, row < m)

    # A tile of 32 rows by 8 scales is stored as [column % 4][row % 16][column // 4][row // 16].
    column = tl.arange(0, 8)[None, :]
    within = column % 4 * 64 + row % 16 * 4 + column // 4 * 2 + row // 16 % 2
    tl.store(scales_ptr + row // 32 * K + tile * 256 + within, scales, row < m)


def quantise_with_triton(a):
    m, k = a.shape
    codes, scales = asm_buffers(m, k, a.device)
    quantise_and_shuffle[triton.cdiv(m, 8), k // 256](a, codes, scales, m, K=k, ROWS=8)
    return codes, scales


@cache
def asm_output(m, n, device):
    """The output, which every call overwrites. The kernels store only m rows, so no padding."""
    return torch.empty((m, n), dtype=torch.bfloat16, device=device)


def aiter_asm(data, *, tile):
    """Quantise A, then run one of aiter's assembly GEMM kernels."""
    a, _, _, b, b_scales = data
    n, k = b.shape[0], a.shape[1]
    if n % 32 or k % 256:
        raise ValueError(f"aiter's assembly GEMM needs n % 32 == k % 256 == 0, not n={n}, k={k}")
    codes, scales = quantise_with_triton(a.contiguous())
    operands = (codes.view(dtypes.fp4x2), b, scales.view(dtypes.fp8_e8m0), b_scales)
    symbol = f"f4gemm_bf16_per1x32Fp4_BpreShuffle_{tile}"
    out = asm_output(a.shape[0], n, a.device)
    return gemm_a4w4_asm(*operands, out, f"_ZN5aiter{len(symbol)}{symbol}E", log2_k_split=0)


# What most shapes use. A row of the table states only what differs.
COMMON_AITER_A16WFP4 = partial(
    aiter_a16wfp4, BLOCK_SIZE_N=32, waves_per_eu=4, reduce_tile=(16, 16),
)  # fmt: skip
COMMON_TRITON_FUSED = partial(
    triton_fused, block_m=16, block_n=128, block_k=256, num_warps=4, num_stages=2,
    store_modifier=".wt", waves_per_eu=2, matrix_instr_nonkdim=16,
)  # fmt: skip

# Settings by (m, n, k).
SETTINGS = {
    (8, 2112, 7168): COMMON_AITER_A16WFP4,
    (16, 3072, 1536): COMMON_TRITON_FUSED,
    (64, 3072, 1536): COMMON_TRITON_FUSED,
    (256, 2880, 512): partial(COMMON_TRITON_FUSED, block_n=256, block_k=512, num_warps=8),
    (4, 2880, 512): partial(COMMON_TRITON_FUSED, block_m=4, waves_per_eu=1),
    (16, 2112, 7168): COMMON_AITER_A16WFP4,
    (32, 4096, 512): partial(
        COMMON_TRITON_FUSED, block_n=32, num_stages=3, cache_modifier=".cg", waves_per_eu=3,
    ),
    (32, 2880, 512): partial(COMMON_TRITON_FUSED, block_m=8),
    (64, 7168, 2048): partial(COMMON_TRITON_FUSED, cache_modifier=".cg"),
    (256, 3072, 1536): partial(aiter_asm, tile="32x128"),
}  # fmt: skip


def settings_for(m, n, k):
    if (m, n, k) in SETTINGS:
        return SETTINGS[(m, n, k)]
    if n == 2112 and k == 7168 and m == 256:
        return partial(
            COMMON_TRITON_FUSED, block_n=256, block_k=512, num_warps=8, split_k=14,
            cache_modifier=".cg", waves_per_eu=3,
        )  # fmt: skip
    if n == 2112 and k == 7168 and m <= 16:
        return COMMON_AITER_A16WFP4  # fmt: skip
    if n == 2112 and k == 7168:
        return partial(
            COMMON_TRITON_FUSED, block_k=512, split_k=14, cache_modifier=".cg", waves_per_eu=3,
        )  # fmt: skip
    if m == 256:
        return partial(COMMON_TRITON_FUSED, block_n=256, block_k=512, num_warps=8)  # fmt: skip
    return COMMON_TRITON_FUSED  # fmt: skip


def custom_kernel(data):
    m, k = data[0].shape
    n = data[1].shape[0]
    run = settings_for(m, n, k)
    return run(data)
