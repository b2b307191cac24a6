#!POPCORN leaderboard amd-moe-mxfp4
#!POPCORN gpu H100

# Rendered by Kettle, checksum 05fdc0382c487b6c. Change the variant, not this file.
#
# Weights decoded to bf16 in registers and multiplied by wgmma, with tiles timed on an H100.

from functools import partial
from math import gcd

import torch
import triton
import triton.language as tl
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import hopper
from triton.experimental.gluon.language.nvidia.hopper import async_copy
from triton.language.extra import libdevice

# A call is three launches, and the host never waits for one. A pair is a token with one of its
# experts, numbered token * topk + choice.
#   prepare  lists each expert's pairs, quantises the tokens and zeroes the result.
#   up       multiplies by the gate and up weights, then stores SiLU(gate) * up, quantised, by pair.
#   down     multiplies that by the down weights, and adds it, weighted, to the token's result.
# A program of either stage takes one block of one expert's pairs, so idle experts are never read.


@triton.jit
def moe_prepare_kernel(
    hidden, topk_ids, x, out, routes, counts, pairs, size, EXPERTS: tl.constexpr,
    CHUNK: tl.constexpr, TIES: tl.constexpr, STORE: tl.constexpr,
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
        STORE(x, size, row * 128, tl.load(hidden + index, inside, 0.0), inside, TIES)
        tl.store(out + index, 0.0, inside)


def moe_prepare(data, store):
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
        hidden, topk_ids, x, out, routes, counts, pairs, size, experts, chunk, ties, store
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


def activation_ties(tokens, topk, experts, hidden, inter):
    """How the reference rounds activations to fp4: ties "away" or "even", or None for not at all.

    It follows aiter's choice of kernels. Every listed shape has "away".
    """
    if tokens > 1024:
        return "even"
    # With at most one token an expert and idle compute units, aiter splits K and stays in bf16,
    # except on the one layer that it has tuned.
    pairs = triton.next_power_of_2(tokens) * topk
    splits = range(2, triton.cdiv(256, pairs * inter // 128) + 1)
    tuned = (hidden, inter, experts, topk) == (7168, 256, 257, 9)
    if pairs <= experts and not tuned and any(hidden % (256 * split) == 0 for split in splits):
        return None
    return "away"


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


# Hopper has no fp4 instruction, so weights are decoded to bf16 in registers, as wgmma's 64-row
# operand, and a block's few tokens are its narrow one. K goes in steps of 128. Of the four lanes
# that share a row, each takes one scale group, which is four words of eight codes. That reorders
# K, so activations are stored in the same order, as bf16 values already rounded to fp4.

# Decoded weights are this much too small, so that every scale from 2^-100 to 2^33 is exact.
HEADROOM = gl.constexpr(2.0**32)
# Triton 3.7 renamed it.
block_barrier = getattr(gl, "barrier", None) or gl.thread_barrier


@gluon.constexpr_function
def row_layout(columns, width, warps):
    """Each thread holds `width` neighbours of a row."""
    lanes = columns // width
    return gl.BlockedLayout([1, width], [32 // lanes, lanes], [warps, 1], [1, 0])


@gluon.constexpr_function
def mma_layout(tokens, warps):
    return gl.NVMMADistributedLayout([3, 0], [warps, 1], [16, tokens, 16])


@gluon.constexpr_function
def scale_layout(rows, warps):
    """Word 16 * group + row of a band of 32 rows goes to the two warps that share the band."""
    bands = [[1 << bit, 0] for bit in range((rows // 32).bit_length() - 1)]
    across = warps.bit_length() - 2
    lanes = [[0, 16], [0, 32], [0, 1], [0, 2], [0, 4]]
    return gl.DistributedLinearLayout(
        [[0, 8], *bands[across:]], lanes, [[0, 0], *bands[:across]], [], [rows // 32, 64]
    )


@gluon.jit
def read_weights(code_tile, scale_tile, k):
    """From shared memory, four words of codes and their scale as two bf16, each [rows, 4 groups].

    A band of 16 rows of codes is stored [group, row, word]. Scales are stored [band of 32 rows,
    group, row % 16], and the bytes of a word are [odd step of K, row // 16].
    """
    ROWS: gl.constexpr = 2 * code_tile.shape[0]
    WARPS: gl.constexpr = gl.num_warps()
    words = code_tile.load(gl.BlockedLayout([2, 4], [4, 8], [WARPS, 1], [0, 1]))
    words = words.reshape(ROWS // 16, 4, 16, 4).permute(0, 2, 1, 3)
    even, odd = gl.split(words.reshape(ROWS, 4, 2, 2))
    first, third = gl.split(even)
    second, fourth = gl.split(odd)

    SPREAD: gl.constexpr = gl.BlockedLayout(
        [1, 1, 2, 1], [1, 1, 4, 8], [WARPS // 2, 2, 1, 1], [2, 3, 1, 0]
    )
    scales = scale_tile.load(scale_layout(ROWS, WARPS)).reshape(ROWS // 32, 8, 8)
    scales = gl.convert_layout(scales, gl.SliceLayout(1, SPREAD), assert_trivial=True)
    half = gl.arange(0, 2, gl.SliceLayout(0, gl.SliceLayout(2, gl.SliceLayout(3, SPREAD))))
    shift = (k % 2 * 16 + half * 8).to(gl.uint32)[None, :, None, None]
    # Codes will come out times 2^-126, and 2^94 leaves HEADROOM. A scale past 2^33 gives inf.
    factors = gl.minimum((scales[:, None, :, :] >> shift & 0xFF) + 94, 255) * 0x00800080
    factors = factors.reshape(ROWS // 16, 4, 16).permute(0, 2, 1).reshape(ROWS, 4)
    factors = gl.convert_layout(factors, first.type.layout, assert_trivial=True)
    return (first, second, third, fourth), factors


@gluon.jit
def merge_signs(signs, sizes):
    """Bits 15 and 11 of each half from `signs`, and the rest from `sizes`, in one instruction."""
    return gl.inline_asm_elementwise(
        "lop3.b32 $0, $1, $2, 0x88008800, 0xE4;", "=r,r,r", [signs, sizes], gl.uint32, True, 1
    )


@gluon.jit
def two_weights(bits, factors):
    """A code with its sign in bit 15 and the rest in bits 8 to 6 is its value * 2^-126 in bf16."""
    low, high = gl.inline_asm_elementwise(
        "{ .reg .b32 both; mul.bf16x2 both, $2, $3; mov.b32 {$0, $1}, both; }", "=h,=h,r,r",
        [bits & 0x81C081C0, factors], (gl.bfloat16, gl.bfloat16), True, 1,
    )  # fmt: skip
    return gl.join(low, high)


@gluon.jit
def decode(word, factors):
    """Words [rows, 4] to weights [rows, 32], at 15 instructions a word. Code i goes with i + 4."""
    # Each of these has codes 1 and 5, or 3 and 7, in place, and the two before them 4 bits lower.
    low, high = merge_signs(word << 8, word << 2), merge_signs(word, word >> 6)
    even = gl.join(two_weights(low << 4, factors), two_weights(high << 4, factors))
    odd = gl.join(two_weights(low, factors), two_weights(high, factors))
    return gl.join(even, odd).permute(0, 3, 4, 1, 2).reshape(word.shape[0], 32)


@triton.jit
def paired_values(x, TIES: tl.constexpr):
    """A bf16 tile rounded to fp4, with value i of every eight moved next to i + 4."""
    ROWS: tl.constexpr = x.shape[0]
    COLUMNS: tl.constexpr = x.shape[1]
    if TIES is not None:
        values, scales = round_to_fp4(x, TIES)
        x = (values * (scales << 23).to(tl.float32, bitcast=True)).to(tl.bfloat16)
    return x.reshape(ROWS, COLUMNS // 8, 2, 4).permute(0, 1, 3, 2).reshape(ROWS, COLUMNS)


@triton.jit
def decoded_place(column):
    """Where a column of `paired_values` meets its weight: four groups take turns, two at a time."""
    return column // 128 * 128 + column % 32 // 2 * 8 + column % 128 // 32 * 2 + column % 2


@triton.jit
def store_in_decoded_order(target, size, starts, x, mask, TIES: tl.constexpr):
    """Store rows of 128 values. Moving them to `decoded_place` beforehand keeps the stores wide."""
    values = paired_values(x, TIES).reshape(x.shape[0], 4, 16, 2).permute(0, 2, 1, 3)
    tl.store(target + starts + tl.arange(0, 128)[None, :], values.reshape(x.shape[0], 128), mask)


@gluon.jit
def load_pairs(part, WIDTH: gl.constexpr, LAYOUT: gl.constexpr):
    """The WIDTH pairs of one part of a block, with -1 past the expert's last."""
    route, left = part
    row = gl.arange(0, WIDTH, LAYOUT)
    return gl.load(route + row, row < left, -1)


@gluon.jit
def token_pipe(
    x, part, WIDTH: gl.constexpr, K: gl.constexpr, PAIRS_A_ROW: gl.constexpr, SLOTS: gl.constexpr
):
    """Where WIDTH pairs' activations come from, which of them exist, and their ring of tiles."""
    LAYOUT: gl.constexpr = row_layout(128, 8, gl.num_warps())
    pair = load_pairs(part, WIDTH, gl.SliceLayout(1, LAYOUT))[:, None]
    columns = gl.arange(0, 128, gl.SliceLayout(0, LAYOUT))[None, :]
    FOR_WGMMA: gl.constexpr = gl.NVMMASharedLayout(128, 16)
    ring = gl.allocate_shared_memory(gl.bfloat16, [SLOTS, WIDTH, 128], FOR_WGMMA)
    return x + (pair // PAIRS_A_ROW).to(gl.int64) * K + columns, pair >= 0, ring


@gluon.jit
def weight_pipe(
    codes, scales, K: gl.constexpr, ROWS: gl.constexpr, GAP: gl.constexpr, STAGES: gl.constexpr
):
    """Pointers to the words of a tile whose second half lies GAP rows further on, and its rings."""
    # A band of 16 rows by 128 is eight lines of 128 bytes, swizzled to keep reads off one bank.
    CODES: gl.constexpr = row_layout(32, 4, gl.num_warps())
    line = gl.arange(0, ROWS // 2, gl.SliceLayout(1, CODES))[:, None]
    row = line // 8 * 16 + line // (ROWS // 4) * GAP
    codes += row * (K // 8) + line % 8 * 32 + gl.arange(0, 32, gl.SliceLayout(0, CODES))[None, :]
    SWIZZLED: gl.constexpr = gl.SwizzledSharedLayout(4, 1, 8, [1, 0])
    code_ring = gl.allocate_shared_memory(gl.uint32, [STAGES, ROWS // 2, 32], SWIZZLED)

    SCALES: gl.constexpr = row_layout(64, 4, gl.num_warps())
    band = gl.arange(0, ROWS // 32, gl.SliceLayout(1, SCALES))[:, None]
    row = band * 32 + band // (ROWS // 64) * GAP
    scales += row * (K // 128) + gl.arange(0, 64, gl.SliceLayout(0, SCALES))[None, :]
    PLAIN: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    scale_ring = gl.allocate_shared_memory(gl.uint32, [STAGES, ROWS // 32, 64], PLAIN)
    return codes, code_ring, scales, scale_ring


@gluon.jit
def fetch_tokens(tokens, slot, k):
    for part in gl.static_range(len(tokens)):
        source, present, ring = tokens[part]
        async_copy.async_copy_global_to_shared(ring.index(slot), source + k * 128, present)


@gluon.jit
def fetch(step, weights, tokens, STEPS: gl.constexpr, TILES: gl.constexpr):
    """Start the copies of one step. Steps run on from one tile of rows into the next."""
    codes, code_ring, scales, scale_ring = weights
    STAGES: gl.constexpr = code_ring.shape[0]
    ROWS: gl.constexpr = 2 * code_ring.shape[1]
    if step < TILES * STEPS:
        slot, k = step % STAGES, step % STEPS if TILES > 1 else step
        # Each step of an earlier tile has 16 words of codes a row, and one of scales.
        earlier = (step - k) * ROWS
        code_words, scale_words = earlier * 16 + k * 256, earlier + k // 2 * 64
        async_copy.async_copy_global_to_shared(code_ring.index(slot), codes + code_words)
        async_copy.async_copy_global_to_shared(scale_ring.index(slot), scales + scale_words)
        if STEPS > STAGES:
            fetch_tokens(tokens, slot, k)
    async_copy.commit_group()


@gluon.jit
def multiply(weights, tokens, START: gl.constexpr, total):
    """Start adding weights [rows, 32] times 32 columns of a tile of tokens to `total`."""
    OPERAND: gl.constexpr = gl.DotOperandLayout(0, mma_layout(tokens.shape[0], gl.num_warps()), 2)
    weights = gl.convert_layout(weights, OPERAND, assert_trivial=True)
    tokens = tokens.slice(START, 32, 1).permute((1, 0))
    return hopper.warpgroup_mma(weights, tokens, total, is_async=True)


@gluon.jit
def zero_total(ROWS: gl.constexpr, WIDTH: gl.constexpr):
    zeros = gl.zeros([ROWS, WIDTH], gl.float32, mma_layout(WIDTH, gl.num_warps()))
    return hopper.warpgroup_mma_init(zeros)


@gluon.jit
def start_pipes(weights, tokens, STEPS: gl.constexpr, TILES: gl.constexpr):
    STAGES: gl.constexpr = weights[1].shape[0]
    if STEPS <= STAGES:
        # All of K fits in the ring, so the activations are fetched once for all tiles.
        for k in gl.static_range(STEPS):
            fetch_tokens(tokens, k, k)
    for step in gl.static_range(STAGES - 1):
        fetch(step, weights, tokens, STEPS, TILES)


@gluon.jit
def wgmma_product(tile, weights, tokens, STEPS: gl.constexpr, TILES: gl.constexpr):
    """One tile of weights times each part of a block: fp32 [rows, width] / HEADROOM for each."""
    _, code_ring, _, scale_ring = weights
    STAGES: gl.constexpr = code_ring.shape[0]
    ROWS: gl.constexpr = 2 * code_ring.shape[1]
    EXTRA: gl.constexpr = len(tokens) > 1
    total = zero_total(ROWS, tokens[0][2].shape[1])
    if EXTRA:
        extra = zero_total(ROWS, tokens[1][2].shape[1])
    for k in range(STEPS):
        step = tile * STEPS + k
        slot = step % STAGES
        token_slot = slot if STEPS > STAGES else k
        async_copy.wait_group(STAGES - 2)
        words, factors = read_weights(code_ring.index(slot), scale_ring.index(slot), k)
        for word in gl.static_range(4):
            # The tensor cores work on the words before this one while it is decoded.
            decoded = decode(words[word], factors)
            total = multiply(decoded, tokens[0][2].index(token_slot), 32 * word, total)
            if EXTRA:
                extra = multiply(decoded, tokens[1][2].index(token_slot), 32 * word, extra)
            if word == 3:
                # Every warp has now finished the step before, so its slot can be filled again.
                block_barrier()
                fetch(step + (STAGES - 1), weights, tokens, STEPS, TILES)
            hopper.warpgroup_mma_wait(len(tokens), deps=(decoded,))
    totals = (hopper.warpgroup_mma_wait(0, deps=(total,)),)
    if EXTRA:
        totals += (hopper.warpgroup_mma_wait(0, deps=(extra,)),)
    return totals


@gluon.jit
def store_gated(total, middle, part, column, N: gl.constexpr, TIES: gl.constexpr):
    """Rows of gate above rows of up, to the second stage's input."""
    HALF: gl.constexpr = total.shape[0] // 2
    WIDTH: gl.constexpr = total.shape[1]
    WARPS: gl.constexpr = gl.num_warps()
    LAYOUT: gl.constexpr = row_layout(HALF, 8, WARPS)
    BOTH: gl.constexpr = gl.BlockedLayout(
        [1, 8, 2], [256 // HALF, HALF // 8, 1], [WARPS, 1, 1], [2, 1, 0]
    )
    pair = load_pairs(part, WIDTH, gl.SliceLayout(1, LAYOUT))[:, None]
    both = gl.convert_layout((total * HEADROOM).reshape(2, HALF, WIDTH).permute(2, 1, 0), BOTH)
    gate, up = gl.split(both)
    values = gl.convert_layout(paired_values(gated(gate, up), TIES), LAYOUT)
    places = decoded_place(column + gl.arange(0, HALF, gl.SliceLayout(0, LAYOUT)))[None, :]
    places = gl.max_contiguous(gl.multiple_of(places, [1, 2]), [1, 2])
    gl.store(middle + pair.to(gl.int64) * N + places, values, pair >= 0)


@gluon.jit
def destination(topk_weights, part, WIDTH: gl.constexpr, ROWS: gl.constexpr, TOPK: gl.constexpr):
    """Each pair's routing weight, in shared memory to spare registers, and its token or -1."""
    ACROSS: gl.constexpr = gl.BlockedLayout([1, 1], [1, 32], [1, gl.num_warps()], [1, 0])
    pair = load_pairs(part, WIDTH, gl.SliceLayout(0, ACROSS))[None, :]
    weights = gl.load(topk_weights + pair, pair >= 0, 0.0) * HEADROOM
    PLAIN: gl.constexpr = gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    pair = load_pairs(part, WIDTH, gl.SliceLayout(1, row_layout(ROWS, 8, gl.num_warps())))
    token = gl.where(pair >= 0, pair // TOPK, -1)[:, None]
    return gl.allocate_shared_memory(gl.float32, [1, WIDTH], PLAIN, weights), token


@gluon.jit
def add_weighted(total, destination, out, N: gl.constexpr):
    """Like the reference, round each expert's term to bf16 and add it in bf16."""
    weights, token = destination
    ROWS: gl.constexpr = total.shape[0]
    LAYOUT: gl.constexpr = row_layout(ROWS, 8, gl.num_warps())
    terms = (total * weights.load(total.type.layout)).to(gl.bfloat16)
    terms = gl.convert_layout(terms.permute(1, 0), LAYOUT)
    out += token.to(gl.int64) * N + gl.arange(0, ROWS, gl.SliceLayout(0, LAYOUT))[None, :]
    gl.atomic_add(out, terms, token >= 0, sem="relaxed")


@gluon.jit
def run_block(
    x, codes, scales, topk_weights, out, route, left, column, UP: gl.constexpr, N: gl.constexpr,
    K: gl.constexpr, TOPK: gl.constexpr, TIES: gl.constexpr, BLOCK_M: gl.constexpr,
    EXTRA_M: gl.constexpr, BLOCK_N: gl.constexpr, TILES: gl.constexpr, STAGES: gl.constexpr,
):  # fmt: skip
    """A block has one or two parts, which share the decoded weights."""
    STEPS: gl.constexpr = K // 128
    SLOTS: gl.constexpr = min(STEPS, STAGES)
    weights = weight_pipe(codes, scales, K, BLOCK_N, N - BLOCK_N // 2 if UP else 0, STAGES)
    WIDTHS: gl.constexpr = (BLOCK_M, EXTRA_M)
    parts, tokens, destinations = ((route, left), (route + BLOCK_M, left - BLOCK_M)), (), ()
    for i in gl.static_range(2 if EXTRA_M else 1):
        tokens += (token_pipe(x, parts[i], WIDTHS[i], K, TOPK if UP else 1, SLOTS),)
        if not UP:
            destinations += (destination(topk_weights, parts[i], WIDTHS[i], BLOCK_N, TOPK),)
    if not UP:
        # Until here only the routing was needed, which was ready before the first stage began.
        tl.extra.cuda.gdc_wait()
    start_pipes(weights, tokens, STEPS, TILES)
    for tile in range(TILES):
        totals = wgmma_product(tile, weights, tokens, STEPS, TILES)
        if TILES == 1:
            # The transpose below reuses the rings, which another warp's wgmma may still be reading.
            block_barrier()
        for i in gl.static_range(len(totals)):
            if UP:
                store_gated(totals[i], out, parts[i], column, N, TIES)
            else:
                add_weighted(totals[i], destinations[i], out + column + tile * BLOCK_N, N)


@gluon.jit
def wgmma_stage_kernel(
    x, codes, scales, topk_weights, out, routes, counts, pairs, EXPERTS: gl.constexpr,
    UP: gl.constexpr, N: gl.constexpr, K: gl.constexpr, TOPK: gl.constexpr, TIES: gl.constexpr,
    BLOCK_M: gl.constexpr, EXTRA_M: gl.constexpr, BLOCK_N: gl.constexpr, TILES: gl.constexpr,
    STAGES: gl.constexpr,
):  # fmt: skip
    """One block of pairs by TILES tiles of BLOCK_N rows. A tile of UP is half gate, half up."""
    if UP:
        # Each launch may begin while the one before is ending, and waits for it here.
        tl.extra.cuda.gdc_wait()
        tl.extra.cuda.gdc_launch_dependents()
    SPAN: gl.constexpr = BLOCK_N // 2 if UP else BLOCK_N * TILES
    PADDED: gl.constexpr = triton.next_power_of_2(EXPERTS)
    BY_WARP: gl.constexpr = gl.BlockedLayout([max(PADDED // 32, 1)], [32], [gl.num_warps()], [0])
    SIZE: gl.constexpr = BLOCK_M + EXTRA_M
    block, column = gl.program_id(0) // (N // SPAN), gl.program_id(0) % (N // SPAN) * SPAN
    experts = gl.arange(0, PADDED, BY_WARP)
    expert, route, left = find_block(routes, counts, pairs, block, experts, EXPERTS, SIZE)
    first = expert * (2 * N if UP else N) + column
    codes, scales = codes + first * (K // 8), scales + first * (K // 128)
    if EXTRA_M > 0 and left > BLOCK_M:
        run_block(
            x, codes, scales, topk_weights, out, route, left, column, UP, N, K, TOPK, TIES,
            BLOCK_M, EXTRA_M, BLOCK_N, TILES, STAGES,
        )  # fmt: skip
    elif left > 0:
        run_block(
            x, codes, scales, topk_weights, out, route, left, column, UP, N, K, TOPK, TIES,
            BLOCK_M, 0, BLOCK_N, TILES, STAGES,
        )  # fmt: skip


def moe_layer(
    data, *, block_m, up_block_n, up_warps, up_stages, down_block_n, down_warps, down_stages,
    down_tiles, extra_m=0,
):  # fmt: skip
    x, middle, out, routing, ties = moe_prepare(data, store_in_decoded_order)
    up, down, up_scales, down_scales = (tensor.view(torch.uint32) for tensor in data[5:9])
    topk_weights = data[9].contiguous()
    hidden, inter, topk = x.shape[1], middle.shape[1], topk_weights.shape[1]
    blocks = most_blocks(routing, block_m + extra_m)
    wgmma_stage_kernel[(blocks * (2 * inter // up_block_n),)](
        x, up, up_scales, topk_weights, middle, *routing, True, inter, hidden, topk, ties,
        block_m, extra_m, up_block_n, 1, min(up_stages, hidden // 128),
        num_warps=up_warps, launch_pdl=True,
    )  # fmt: skip
    tiles = gcd(down_tiles, hidden // down_block_n)
    wgmma_stage_kernel[(blocks * (hidden // (tiles * down_block_n)),)](
        middle, down, down_scales, topk_weights, out, *routing, False, hidden, inter, topk, ties,
        block_m, extra_m, down_block_n, tiles, min(down_stages, tiles * inter // 128),
        num_warps=down_warps, launch_pdl=True,
    )  # fmt: skip
    return out


# What most shapes use. A row of the table states only what differs.
COMMON = partial(
    moe_layer, up_block_n=128, up_warps=4, down_block_n=128, down_warps=4, down_stages=4,
)  # fmt: skip

# Settings by (dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs).
SETTINGS = {
    (4096, 1024, 256, 8, 1, 8): partial(COMMON, block_m=16, up_stages=3, down_tiles=4),
    (7168, 2048, 32, 8, 1, 32): partial(COMMON, block_m=16, up_stages=4, down_tiles=4),
    (4096, 1536, 64, 6, 1, 128): partial(COMMON, block_m=16, up_stages=4, down_tiles=4),
    (7168, 256, 256, 8, 1, 16): partial(COMMON, block_m=8, up_stages=3, down_tiles=14),
    (7168, 256, 256, 8, 1, 128): partial(COMMON, block_m=16, up_stages=3, down_tiles=4),
    (7168, 256, 256, 8, 1, 512): partial(COMMON, block_m=32, up_stages=4, down_tiles=7),
    (7168, 512, 32, 8, 1, 16): partial(
        COMMON, block_m=16, up_stages=5, down_block_n=64, down_tiles=7, down_stages=6,
    ),
    (7168, 512, 32, 8, 1, 128): partial(
        COMMON, block_m=32, extra_m=8, up_block_n=64, up_stages=3, down_tiles=8,
    ),
    (7168, 512, 32, 8, 1, 512): partial(
        COMMON, block_m=128, extra_m=32, up_warps=8, up_stages=4, down_tiles=4, down_warps=8,
    ),
    (7168, 2048, 32, 8, 1, 512): partial(
        COMMON, block_m=128, extra_m=32, up_warps=8, up_stages=4, down_tiles=1, down_warps=8,
    ),
}  # fmt: skip


def settings_for(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs):
    if (dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs) in SETTINGS:
        return SETTINGS[(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs)]
    if nroutedexperts >= 256 and bs <= 16 and dhidden == 7168:
        return partial(COMMON, block_m=8, up_stages=3, down_tiles=14)  # fmt: skip
    if nroutedexperts >= 256 and bs <= 128:
        return partial(COMMON, block_m=16, up_stages=3, down_tiles=4)  # fmt: skip
    if nroutedexperts >= 256 and bs >= 129:
        return partial(COMMON, block_m=32, up_stages=4, down_tiles=7)  # fmt: skip
    if nroutedexperts <= 32 and bs <= 16:
        return partial(
            COMMON, block_m=16, up_stages=5, down_block_n=64, down_tiles=7, down_stages=6,
        )  # fmt: skip
    if nroutedexperts <= 32 and bs >= 257 and dexpert >= 2048:
        return partial(
            COMMON, block_m=128, extra_m=32, up_warps=8, up_stages=4, down_tiles=1, down_warps=8,
        )  # fmt: skip
    if nroutedexperts <= 32 and bs >= 257:
        return partial(
            COMMON, block_m=128, extra_m=32, up_warps=8, up_stages=4, down_tiles=4, down_warps=8,
        )  # fmt: skip
    if nroutedexperts <= 32 and bs >= 65:
        return partial(
            COMMON, block_m=32, extra_m=8, up_block_n=64, up_stages=3, down_tiles=8,
        )  # fmt: skip
    return partial(COMMON, block_m=16, up_stages=4, down_tiles=4)  # fmt: skip


def custom_kernel(data):
    config = data[-1]
    dhidden, dexpert, bs = config["d_hidden"], config["d_expert"], config["bs"]
    nroutedexperts, nsharedexperts = config["n_routed_experts"], config["n_shared_experts"]
    nexpertspertoken = config["n_experts_per_token"]
    run = settings_for(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs)
    return run(data)
