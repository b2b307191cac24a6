#!POPCORN leaderboard amd-moe-mxfp4
#!POPCORN gpu MI355X

# Rendered by Kettle, checksum daa6f405931dd625. Change the variant, not this file.
#
# Our own kernels on the FP4 matrix instruction, with no aiter. Tiles follow the tokens that an
# expert gets, and have not been timed on an MI355X.

import os

os.environ["HIP_FORCE_DEV_KERNARG"] = "1"

from functools import partial
from math import ceil, gcd

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice


def activation_ties(tokens, topk, experts, hidden, inter):
    """How the reference rounds activations to fp4: ties "away" or "even", or None for not at all.

    It follows aiter's choice of kernels. Every listed shape has "away".
    """
    if tokens > 1024:
        return "even"
    # With at most one token an expert and idle compute units, aiter splits K and stays in bf16,
    # except on the one layer that it has tuned.
    pairs = 2 ** (tokens - 1).bit_length() * topk
    splits = range(2, ceil(256 / (pairs * inter // 128)) + 1)
    tuned = (hidden, inter, experts, topk) == (7168, 256, 257, 9)
    if pairs <= experts and not tuned and any(hidden % (256 * split) == 0 for split in splits):
        return None
    return "away"


# A call is three launches, and the host never waits for one. A pair is a token with one of its
# experts, numbered token * topk + choice.
#   prepare  lists each expert's pairs, quantises the tokens and zeroes the result.
#   up       multiplies by the gate and up weights, then stores SiLU(gate) * up, quantised, by pair.
#   down     multiplies that by the down weights, and adds it, weighted, to the token's result.
# A program of either stage takes one block of one expert's pairs, so idle experts are never read.


@triton.jit
def moe_prepare_kernel(
    hidden, topk_ids, x, out, routes, counts, pairs, size, EXPERTS: tl.constexpr,
    CHUNK: tl.constexpr, TIES: tl.constexpr,
):  # fmt: skip
    """The first programs route an expert each. The others take 2048 values of the tokens each."""
    program = tl.program_id(0).to(tl.int64)
    if program < EXPERTS:
        count = 0
        for start in range(0, pairs, CHUNK):
            pair = start + tl.arange(0, CHUNK)
            chosen = (tl.load(topk_ids + pair, pair < pairs, -1) == program).to(tl.int32)
            place = count + tl.cumsum(chosen, 0) - 1
            tl.store(routes + program * pairs + place, pair, chosen != 0)
            count += tl.sum(chosen)
        tl.store(counts + program, count)
    else:
        row = (program - EXPERTS) * 16 + tl.arange(0, 16)[:, None]
        index = row * 128 + tl.arange(0, 128)[None, :]
        inside = row * 128 < size
        store_as_mxfp4(x, size, row * 128, tl.load(hidden + index, inside, 0.0), inside, TIES)
        tl.store(out + index, 0.0, inside)


def moe_prepare(data):
    """Scratch for both stages' inputs, the zeroed result, the routing and the rule for ties."""
    hidden, topk_ids = data[0].contiguous(), data[10].contiguous()
    (tokens, topk), size, pairs = topk_ids.shape, hidden.numel(), topk_ids.numel()
    experts, inter = data[5].shape[0], data[5].shape[1] // 2
    ties = activation_ties(tokens, topk, experts, hidden.shape[1], inter)
    x, out = torch.empty_like(hidden), torch.empty_like(hidden)
    middle = hidden.new_empty((pairs, inter))
    routes, counts = topk_ids.new_empty((experts, pairs)), topk_ids.new_empty(experts)
    chunk = min(triton.next_power_of_2(pairs), 2048)
    moe_prepare_kernel[(experts + triton.cdiv(size, 2048),)](
        hidden, topk_ids, x, out, routes, counts, pairs, size, experts, chunk, ties
    )
    return x, middle, out, (routes, counts, pairs, experts), ties


def most_blocks(routing, size):
    """The most blocks of `size` pairs that any routing can need. Surplus programs end at once."""
    _, _, pairs, experts = routing
    active = min(experts, pairs)
    return active + (pairs - active) // size


@triton.jit
def find_block(routes, counts, pairs, block, experts, EXPERTS: tl.constexpr, SIZE: tl.constexpr):
    """A block's expert, a pointer to its first pair, and how many the expert has from there on."""
    count = tl.load(counts + experts, experts < EXPERTS, 0)
    blocks = (count + (SIZE - 1)) // SIZE
    earlier = tl.cumsum(blocks, 0) <= block
    expert = tl.sum(earlier.to(tl.int32)).to(tl.int64)
    first = (block - tl.sum(tl.where(earlier, blocks, 0))) * SIZE
    left = tl.load(counts + expert, expert < EXPERTS, 0) - first
    return expert, routes + expert * pairs + first, left


@triton.jit
def round_to_fp4(x, TIES: tl.constexpr):
    """A bf16 tile [R, C] as e2m1 values [R, C/32, 32] and a scale's exponent byte [R, C/32, 1]."""
    groups = x.to(tl.float32).reshape(x.shape[0], x.shape[1] // 32, 32)
    sizes = tl.abs(groups)
    # The scale is 2^-2 of the group's largest power of two. It doubles from a significand of 1.75,
    # or from 1.5 in the quantiser that ties to even.
    CARRY: tl.constexpr = 0x200000 if TIES == "away" else 0x400000
    largest = tl.max(sizes, 2, keep_dims=True).to(tl.int32, bitcast=True)
    scales = tl.maximum(((largest + CARRY) >> 23) - 2, 0)
    sizes = tl.minimum(sizes * ((254 - scales) << 23).to(tl.float32, bitcast=True), 6.0)
    if TIES == "away":
        # The lowest bit, which no bf16 value has, tips every tie upwards.
        sizes = (sizes.to(tl.int32, bitcast=True) | 1).to(tl.float32, bitcast=True)
    # e2m1 steps by 0.5 below 2, by 1 below 4, then by 2. Adding 2^23 steps rounds to a whole one.
    binade = tl.maximum(sizes, 1.0).to(tl.int32, bitcast=True) >> 23
    steps = ((binade + 22) << 23).to(tl.float32, bitcast=True)
    sizes = (sizes + steps) - steps
    return tl.where(groups < 0, -sizes, sizes), scales


@triton.jit
def gated(gate, up):
    """SiLU(gate) * up in bf16. The quicker tl.exp and `/` would now and then flip an fp4 code."""
    return (tl.div_rn(gate, 1.0 + libdevice.exp(-gate)) * up).to(tl.bfloat16)


@triton.jit
def store_as_mxfp4(target, size, starts, x, mask, TIES: tl.constexpr):
    """Store each row of x at its element `starts` of a matrix: all codes, and then all scales."""
    ROWS: tl.constexpr = x.shape[0]
    COLUMNS: tl.constexpr = x.shape[1]
    if TIES is None:
        tl.store(target + starts + tl.arange(0, COLUMNS)[None, :], x, mask)
    else:
        values, scales = round_to_fp4(x, TIES)
        # Codes 0 to 7 stand for 0, 0.5, 1, 1.5, 2, 3, 4 and 6: three straight lines.
        sizes = tl.abs(values)
        codes = tl.minimum(tl.minimum(2 * sizes, sizes + 2), 0.5 * sizes + 4).to(tl.int32)
        even, odd = tl.where(values < 0, codes + 8, codes).reshape(ROWS, COLUMNS // 2, 2).split()
        target = target.to(tl.pointer_type(tl.uint8))
        places = tl.multiple_of(starts // 2, [16, 16]) + tl.arange(0, COLUMNS // 2)[None, :]
        tl.store(target + places, (even | odd << 4).to(tl.uint8), mask)
        places = size // 2 + starts // 32 + tl.arange(0, COLUMNS // 32)[None, :]
        tl.store(target + places, scales.reshape(ROWS, COLUMNS // 32).to(tl.uint8), mask)


@triton.jit
def bands(BAND: tl.constexpr, ROWS: tl.constexpr, GAP: tl.constexpr):
    """The first row of each band of a tile whose second half lies GAP rows further on."""
    rows = tl.arange(0, ROWS // BAND)[:, None] * BAND
    return rows + rows // (ROWS // 2) * GAP


@triton.jit
def scaled_product(
    x, size, x_rows, codes, scales, K: tl.constexpr, ROWS: tl.constexpr, GAP: tl.constexpr,
    BLOCK_K: tl.constexpr, TIES: tl.constexpr, LOAD: tl.constexpr,
):  # fmt: skip
    """Rows `x_rows` of x times ROWS rows of shuffled weights, in fp32."""
    # A band of 16 rows of codes, or of 32 rows of scales, is one run of bytes along K.
    codes += bands(16, ROWS, GAP) * (K // 2) + tl.arange(0, BLOCK_K * 8)[None, :]
    scales += bands(32, ROWS, GAP) * (K // 32) + tl.arange(0, BLOCK_K)[None, :]
    x_bytes = x.to(tl.pointer_type(tl.uint8))
    x_codes = x_bytes + x_rows * (K // 2) + tl.arange(0, BLOCK_K // 2)[None, :]
    x_scales = x_bytes + size // 2 + x_rows * (K // 32) + tl.arange(0, BLOCK_K // 32)[None, :]
    total = tl.zeros((x_rows.shape[0], ROWS), tl.float32)
    for k in range(0, K, BLOCK_K):
        # The shuffle is the order that the matrix instruction wants, so these only rename bytes.
        w = tl.load(codes + k * 8, cache_modifier=LOAD).reshape(ROWS // 16, BLOCK_K // 32, 16, 16)
        w = w.permute(1, 3, 0, 2).reshape(BLOCK_K // 2, ROWS)
        w_scales = tl.load(scales + k, cache_modifier=LOAD)
        w_scales = w_scales.reshape(ROWS // 32, BLOCK_K // 256, 4, 16, 2, 2)
        w_scales = w_scales.permute(0, 5, 3, 1, 4, 2).reshape(ROWS, BLOCK_K // 32)
        if TIES is None:
            a = tl.load(x + x_rows * K + k + tl.arange(0, BLOCK_K)[None, :])
            total = tl.dot_scaled(a, None, "bf16", w, w_scales, "e2m1", total)
        else:
            a, a_scales = tl.load(x_codes + k // 2), tl.load(x_scales + k // 32)
            total = tl.dot_scaled(a, a_scales, "e2m1", w, w_scales, "e2m1", total)
    return total


@triton.jit
def scaled_up_kernel(
    x, x_size, codes, scales, middle, middle_size, routes, counts, pairs, EXPERTS: tl.constexpr,
    N: tl.constexpr, K: tl.constexpr, TOPK: tl.constexpr, TIES: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, LOAD: tl.constexpr,
):  # fmt: skip
    """One block of pairs by BLOCK_N rows of weights: half from the gate, and the same from up."""
    HALF: tl.constexpr = BLOCK_N // 2
    block, column = tl.program_id(0) // (N // HALF), tl.program_id(0) % (N // HALF) * HALF
    experts = tl.arange(0, triton.next_power_of_2(EXPERTS))
    expert, route, left = find_block(routes, counts, pairs, block, experts, EXPERTS, BLOCK_M)
    if left > 0:
        # A block that is not full repeats its last pair, and only the store is masked.
        row = tl.arange(0, BLOCK_M)[:, None]
        pair = tl.load(route + tl.minimum(row, left - 1)).to(tl.int64)
        first = expert * 2 * N + column
        total = scaled_product(
            x, x_size, pair // TOPK, codes + first * (K // 2), scales + first * (K // 32), K,
            BLOCK_N, N - HALF, BLOCK_K, TIES, LOAD,
        )  # fmt: skip
        gate, up = total.reshape(BLOCK_M, 2, HALF).permute(0, 2, 1).split()
        store_as_mxfp4(middle, middle_size, pair * N + column, gated(gate, up), row < left, TIES)


@triton.jit
def scaled_down_kernel(
    middle, middle_size, codes, scales, topk_weights, out, routes, counts, pairs,
    EXPERTS: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TOPK: tl.constexpr,
    TIES: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
    LOAD: tl.constexpr, TILES: tl.constexpr,
):  # fmt: skip
    """One block of pairs by TILES tiles of BLOCK_N rows of weights."""
    SPAN: tl.constexpr = TILES * BLOCK_N
    block, start = tl.program_id(0) // (N // SPAN), tl.program_id(0) % (N // SPAN) * SPAN
    experts = tl.arange(0, triton.next_power_of_2(EXPERTS))
    expert, route, left = find_block(routes, counts, pairs, block, experts, EXPERTS, BLOCK_M)
    if left > 0:
        row = tl.arange(0, BLOCK_M)[:, None]
        pair = tl.load(route + tl.minimum(row, left - 1)).to(tl.int64)
        weight = tl.load(topk_weights + pair)
        targets = out + pair // TOPK * N + start + tl.arange(0, BLOCK_N)[None, :]
        for tile in range(TILES):
            first = expert * N + start + tile * BLOCK_N
            total = scaled_product(
                middle, middle_size, pair, codes + first * (K // 2), scales + first * (K // 32), K,
                BLOCK_N, 0, BLOCK_K, TIES, LOAD,
            )  # fmt: skip
            # Like the reference, round each expert's term to bf16 and add it in bf16.
            terms = (total * weight).to(tl.bfloat16)
            tl.atomic_add(targets + tile * BLOCK_N, terms, row < left, sem="relaxed")


def moe_layer(
    data, *, block_m, block_k, up_block_n, up_warps, up_stages, down_block_n, down_warps,
    down_stages, down_tiles, cache_modifier="", **launch,
):  # fmt: skip
    x, middle, out, routing, ties = moe_prepare(data)
    up, down, up_scales, down_scales = (tensor.view(torch.uint8) for tensor in data[5:9])
    hidden, inter, topk = x.shape[1], middle.shape[1], data[10].shape[1]
    blocks = most_blocks(routing, block_m)
    scaled_up_kernel[(blocks * (2 * inter // up_block_n),)](
        x, x.numel(), up, up_scales, middle, middle.numel(), *routing, inter, hidden, topk, ties,
        block_m, up_block_n, gcd(block_k, hidden), cache_modifier,
        num_warps=up_warps, num_stages=up_stages, **launch,
    )  # fmt: skip
    tiles = gcd(down_tiles, hidden // down_block_n)
    scaled_down_kernel[(blocks * (hidden // (tiles * down_block_n)),)](
        middle, middle.numel(), down, down_scales, data[9].contiguous(), out, *routing, hidden,
        inter, topk, ties, block_m, down_block_n, gcd(block_k, inter), cache_modifier, tiles,
        num_warps=down_warps, num_stages=down_stages, **launch,
    )  # fmt: skip
    return out


# What most shapes use. A row of the table states only what differs.
COMMON = partial(
    moe_layer, down_tiles=2, block_k=512, up_block_n=128, up_warps=4, up_stages=2, down_block_n=128,
    down_warps=4, down_stages=2, matrix_instr_nonkdim=16,
)  # fmt: skip

# Settings by (dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs).
SETTINGS = {
    (4096, 1024, 256, 8, 1, 8): partial(COMMON, block_m=16, up_block_n=64, cache_modifier=".cg"),
    (7168, 2048, 32, 8, 1, 32): partial(COMMON, block_m=16, up_block_n=64, cache_modifier=".cg"),
    (4096, 1536, 64, 6, 1, 128): partial(COMMON, block_m=32),
    (7168, 256, 256, 8, 1, 16): partial(COMMON, block_m=16, up_block_n=64, cache_modifier=".cg"),
    (7168, 256, 256, 8, 1, 128): partial(COMMON, block_m=16, cache_modifier=".cg"),
    (7168, 256, 256, 8, 1, 512): partial(COMMON, block_m=32),
    (7168, 512, 32, 8, 1, 16): partial(COMMON, block_m=16, up_block_n=64, cache_modifier=".cg"),
    (7168, 512, 32, 8, 1, 128): partial(COMMON, block_m=32),
    (7168, 512, 32, 8, 1, 512): partial(COMMON, block_m=64),
    (7168, 2048, 32, 8, 1, 512): partial(COMMON, block_m=64),
}  # fmt: skip


def settings_for(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs):
    if (dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs) in SETTINGS:
        return SETTINGS[(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs)]
    if bs <= 32:
        return partial(COMMON, block_m=16, up_block_n=64, cache_modifier=".cg")  # fmt: skip
    if nroutedexperts >= 256 and bs <= 128:
        return partial(COMMON, block_m=16, cache_modifier=".cg")  # fmt: skip
    if nroutedexperts <= 32 and bs >= 512:
        return partial(COMMON, block_m=64)  # fmt: skip
    return partial(COMMON, block_m=32)  # fmt: skip


def custom_kernel(data):
    config = data[-1]
    dhidden, dexpert, bs = config["d_hidden"], config["d_expert"], config["bs"]
    nroutedexperts, nsharedexperts = config["n_routed_experts"], config["n_shared_experts"]
    nexpertspertoken = config["n_experts_per_token"]
    run = settings_for(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs)
    return run(data)
