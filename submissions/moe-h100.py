#!POPCORN leaderboard amd-moe-mxfp4
#!POPCORN gpu H100

# Rendered by Kettle, checksum 6e726bd881014e30. Change the variant, not this file.
#
# Weights decoded to bf16 in registers and multiplied by wgmma, with blocks timed on an H100.

from ctypes import c_uint, c_void_p
from functools import cache, partial
from math import ceil

import torch
from cuda.bindings import driver, nvrtc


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


MOE_PREPARE = r"""
// mbarriers, by which the warps of a Hopper kernel hand each other parts of shared memory.

using u8 = unsigned char;
using u32 = unsigned;
using u64 = unsigned long long;

__host__ __device__ constexpr u32 ceil_div(u32 a, u32 b) { return (a + b - 1) / b; }
__host__ __device__ constexpr u32 least(u32 a, u32 b) { return a < b ? a : b; }

__device__ inline u32 shared_address(const void *pointer) {
  return __cvta_generic_to_shared(pointer);
}

// The block's dynamic shared memory.
template <class Layout>
__device__ Layout &shared_memory() {
  extern __shared__ __align__(1024) u8 bytes[];
  return *reinterpret_cast<Layout *>(bytes);
}

// Tells the compiler that a whole warp has the same value.
__device__ inline u32 uniform(u32 value) { return __shfl_sync(~0u, value, 0); }

// True in one lane of the warp.
__device__ inline bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// Four warps make a warpgroup. This waits for the warps of that one.
__device__ inline void sync_warpgroup(u32 group) {
  asm volatile("bar.sync %0, 128;" :: "r"(1 + group) : "memory");
}

// Lets wgmma and the copy engine see ordinary stores to shared memory.
__device__ inline void fence_for_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A phase ends once all arrivals, and all bytes that they announced, are in. Phase -1 has ended.
struct Barrier {
  u64 state;
  __device__ u32 address() { return shared_address(&state); }
  __device__ void set_up(u32 arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(address()), "r"(arrivals) : "memory");
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(address()) : "memory");
  }
  __device__ void arrive_as_warp() {
    __syncwarp();
    if (threadIdx.x % 32 == 0) arrive();
  }
  __device__ void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :: "r"(address()), "r"(bytes) : "memory");
  }
  // Once this thread's cp.async copies have landed.
  __device__ void arrive_when_copied() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(address()) : "memory");
  }
  // At this barrier's twin in a block of the cluster.
  __device__ void arrive_in(u32 block) {
    asm volatile("{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [twin]; }"
                 :: "r"(address()), "r"(block) : "memory");
  }
  __device__ void wait(u32 phase) {
    asm volatile("{ .reg .pred over; AGAIN: mbarrier.try_wait.parity.shared.b64 over, [%0], %1;"
                 "@!over bra AGAIN; }" :: "r"(address()), "r"(phase % 2) : "memory");
  }
  // Also sees what other blocks of the cluster have written.
  __device__ void wait_for_cluster(u32 phase) {
    asm volatile("{ .reg .pred over; AGAIN:"
                 "mbarrier.try_wait.parity.acquire.cluster.shared.b64 over, [%0], %1;"
                 "@!over bra AGAIN; }" :: "r"(address()), "r"(phase % 2) : "memory");
  }
};

// Comes after setting up barriers that other blocks, or the copy engine, will signal.
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// The first of a call's two launches sorts the pairs into blocks, quantises the tokens and zeroes
// the result. A pair is a token with one of its experts, numbered token * TOPK + choice.
constexpr u32 WIDEST = BLOCK_M + EXTRA_M;

// Some pairs of one expert. `done` counts the groups of 32 columns that its first stage has stored.
struct alignas(16) Block { u32 expert, count, done, unused, pairs[WIDEST]; };
// `tickets` counts the items of work that the second launch has handed out.
struct Plan { u32 tickets, count, unused[30]; Block blocks[1]; };

// ---- Activations: bf16 values, already rounded to fp4, in the order that weights decode in ----

enum { UNQUANTISED, TIES_AWAY, TIES_EVEN };

u32 pack(float low, float high) {
  u32 both;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}
float low(u32 both) { return __uint_as_float(both << 16); }
float high(u32 both) { return __uint_as_float(both & 0xFFFF0000); }
float power_of_two(int biased_exponent) { return __int_as_float(biased_exponent << 23); }

float round_to_fp4(float x, int scale) {
  float size = fminf(fabsf(x) * power_of_two(254 - scale), 6.0f);
  // The lowest bit, which no bf16 value has, tips every tie upwards.
  if (TIES == TIES_AWAY) size = __int_as_float(__float_as_int(size) | 1);
  // e2m1 steps by 0.5 below 2, by 1 below 4, then by 2. Adding 2^23 steps rounds to a whole one.
  const float steps = power_of_two((__float_as_int(fmaxf(size, 1.0f)) >> 23) + 22);
  return copysignf((size + steps) - steps, x) * power_of_two(scale);
}

// Eight lanes hold a group of 32 values as 16 words. Each has this word, and the next but one.
u32 first_word() { return threadIdx.x % 8 / 2 * 4 + threadIdx.x % 2; }

// Weights decode as value i beside i + 4, and four groups take turns, two values at a time.
void store_activations(u32 *row, u32 group, u32 first, u32 second, bool is_wanted) {
  float x[] = {low(first), low(second), high(first), high(second)};
  if (TIES != UNQUANTISED) {
    float largest = fmaxf(fmaxf(fabsf(x[0]), fabsf(x[1])), fmaxf(fabsf(x[2]), fabsf(x[3])));
    #pragma unroll
    for (u32 other = 1; other < 8; other *= 2)
      largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, other));
    // The scale is 2^-2 of the largest value's power of two. It doubles from a significand of
    // 1.75, or from 1.5 in the quantiser that ties to even.
    constexpr int CARRY = TIES == TIES_AWAY ? 0x200000 : 0x400000;
    const int scale = max(((__float_as_int(largest) + CARRY) >> 23) - 2, 0);
    #pragma unroll
    for (float &value : x) value = round_to_fp4(value, scale);
  }
  row += u64(group / 4) * 64 + threadIdx.x % 8 * 8 + group % 4;
  if (is_wanted) row[0] = pack(x[0], x[1]), row[4] = pack(x[2], x[3]);
}

// ---- Routing ----

template <class Work>
void for_my_pairs(const int *experts, u32 pairs, Work work) {
  constexpr u32 AT_ONCE = 9;  // loads in flight
  for (u32 first = threadIdx.x; first < pairs; first += AT_ONCE * PREPARERS) {
    u32 chosen[AT_ONCE];
    #pragma unroll
    for (u32 i = 0; i < AT_ONCE; ++i) chosen[i] = experts[min(first + i * PREPARERS, pairs - 1)];
    #pragma unroll
    for (u32 i = 0; i < AT_ONCE; ++i)
      if (first + i * PREPARERS < pairs) work(first + i * PREPARERS, chosen[i]);
  }
}

// An expert with more pairs than one block takes is cut into equal blocks of at most BLOCK_M.
u32 blocks_for(u32 count) { return count > WIDEST ? ceil_div(count, BLOCK_M) : count > 0; }

// Every router counts all pairs, but lists only its own experts': scattered stores are slow.
void route(const int *experts, u32 pairs, Plan &plan) {
  __shared__ u32 counts[EXPERTS], sizes[EXPERTS], firsts[EXPERTS];
  for (u32 e = threadIdx.x; e < EXPERTS; e += PREPARERS) counts[e] = 0;
  __syncthreads();
  for_my_pairs(experts, pairs, [&](u32, u32 expert) { atomicAdd(&counts[expert], 1); });
  __syncthreads();
  for (u32 e = threadIdx.x; e < EXPERTS; e += PREPARERS)
    sizes[e] = ceil_div(counts[e], max(blocks_for(counts[e]), 1));
  __syncthreads();

  // The largest blocks come first, so that small ones fill the gaps at the end.
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  for (u32 mine = blockIdx.x + warp * ROUTERS; mine < EXPERTS; mine += PREPARERS / 32 * ROUTERS) {
    const u32 size = sizes[mine], count = counts[mine];
    u32 earlier = 0, all = 0;
    for (u32 e = lane; e < EXPERTS; e += 32) {
      all += blocks_for(counts[e]);
      if (sizes[e] > size || (sizes[e] == size && e < mine)) earlier += blocks_for(counts[e]);
    }
    earlier = __reduce_add_sync(~0u, earlier), all = __reduce_add_sync(~0u, all);
    if (lane == 0) firsts[mine] = earlier;
    if (lane == 0 && mine == 0) plan.tickets = 0, plan.count = all;
    for (u32 i = lane; i < blocks_for(count); i += 32) {
      Block &block = plan.blocks[earlier + i];
      block.expert = mine, block.count = min(size, count - i * size), block.done = 0;
    }
  }
  __syncthreads();
  for_my_pairs(experts, pairs, [&](u32 pair, u32 expert) {
    if (expert % ROUTERS != blockIdx.x) return;
    const u32 rank = atomicSub(&counts[expert], 1) - 1, size = sizes[expert];
    plan.blocks[firsts[expert] + rank / size].pairs[rank % size] = pair;
  });
}

// The first ROUTERS programs route. Each thread of the others takes four values of two groups.
extern "C" __global__ void __launch_bounds__(PREPARERS)
moe_prepare(const u32 *hidden, const int *experts, Plan *plan, u32 *x, uint2 *out, u32 tokens) {
  asm volatile("griddepcontrol.launch_dependents;");
  if (blockIdx.x < ROUTERS) return route(experts, tokens * TOPK, *plan);
  const u32 groups = tokens * (HIDDEN / 32);
  const u32 first = (blockIdx.x - ROUTERS) * (PREPARERS / 4) + threadIdx.x / 8;
  u32 words[2][2];
  #pragma unroll
  for (u32 i = 0; i < 2; ++i) {
    const u32 *from = hidden + u64(min(first + i * (PREPARERS / 8), groups - 1)) * 16;
    words[i][0] = from[first_word()], words[i][1] = from[first_word() + 2];
  }
  #pragma unroll
  for (u32 i = 0; i < 2; ++i) {
    const u32 group = first + i * (PREPARERS / 8);
    if (group < groups) out[u64(group) * 8 + threadIdx.x % 8] = {};
    store_activations(x, group, words[i][0], words[i][1], group < groups);
  }
}
"""


MOE_COPIES = r"""
// The second launch has one program on each SM, which takes items of work from a common queue:
// first every block's first stage (up), then every block's second stage (down). An item is one
// block by one or more tiles of 256 rows of weights. A tile of up is half gate and half up.
// Four warps fill a ring in shared memory, 128 of K to a step, and MULTIPLIERS warps empty it.
constexpr u32 MULTIPLIERS = 16;
constexpr u32 UP_ITEMS = INTER / 128, DOWN_ITEMS = ceil_div(HIDDEN / 256, DOWN_TILES);  // a block
// Decoded weights are this much too small, so that every scale from 2^-100 to 2^33 is exact.
constexpr float HEADROOM = 0x1p32f;

struct alignas(16) Item {
  u32 count, is_up, first_tile, tiles, expert, block;  // a count of 0 ends the program
  u32 pairs[WIDEST], tokens[WIDEST];
  alignas(8) float weights[WIDEST];
};
struct Stage {
  uint4 tokens[2][WIDEST][8];       // wgmma's 128-byte swizzle: piece p of row r is at p ^ r % 8
  uint4 codes[MULTIPLIERS][4][16];  // [warp][group][row], with rows at `place_of`
  uint4 scales[8][16];              // for each 32 rows: [group][16 rows][odd step][row / 16]
};
// Where four warps turn their sums around, to a row for each pair. The padding spreads the banks.
union alignas(16) Scratch { float sums[16][68]; u32 terms[32][36]; };

constexpr u32 ITEMS = 3, BESIDE_STAGES = 4 * sizeof(Scratch) + ITEMS * sizeof(Item) + 256;
constexpr u32 STAGES = (SHARED_BYTES - BESIDE_STAGES) / sizeof(Stage);
struct Shared {
  Stage stages[STAGES];
  Scratch scratch[4];
  Item items[ITEMS];
  Barrier filled[STAGES], emptied[STAGES], described[ITEMS], finished[ITEMS], next_is_wanted;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// Keeps the rows that eight neighbouring lanes read in different banks.
u32 place_of(u32 group, u32 row) { return row ^ group % 2 ^ group / 2 * 4; }

template <u32 SIZE>
struct RingPlace {
  u32 slot = 0, lap = 0;
  void advance() { if (++slot == SIZE) slot = 0, ++lap; }
};
using StagePlace = RingPlace<STAGES>;

bool wait_for_item(Shared &shared, RingPlace<ITEMS> at) {
  shared.described[at.slot].wait(at.lap);
  return shared.items[at.slot].count > 0;
}

// ---- One warp takes items from the queue and describes them ----

void describe(Item &item, const Block &block, const float *topk_weights, bool is_up, u32 lane) {
  constexpr u32 EACH = ceil_div(WIDEST, 32);
  const u32 count = __ldcg(&block.count), expert = __ldcg(&block.expert);
  u32 pairs[EACH];  // read past the count too, so as not to wait for it
  #pragma unroll
  for (u32 i = 0; i < EACH; ++i) pairs[i] = __ldcg(&block.pairs[min(32 * i + lane, WIDEST - 1)]);
  float weights[EACH];
  #pragma unroll
  for (u32 i = 0; i < EACH; ++i)
    weights[i] = !is_up && 32 * i + lane < count ? topk_weights[pairs[i]] * HEADROOM : 0;
  #pragma unroll
  for (u32 i = 0; i < EACH; ++i)
    if (const u32 row = 32 * i + lane; row < WIDEST) {
      item.pairs[row] = pairs[i], item.tokens[row] = pairs[i] / TOPK;
      item.weights[row] = weights[i];
    }
  if (lane == 0) item.count = count, item.expert = expert, item.is_up = is_up;
}

// An item of down waits only for items that running programs have taken, so none waits for ever.
void schedule(Shared &shared, Plan &plan, const float *topk_weights, u32 lane) {
  asm volatile("griddepcontrol.wait;" ::: "memory");  // for the first launch
  const u32 blocks = plan.count;
  RingPlace<ITEMS> at;
  for (u32 taken = 0;; ++taken, at.advance()) {
    shared.next_is_wanted.wait(taken - 1);
    const u32 ticket = __shfl_sync(~0u, lane == 0 ? atomicAdd(&plan.tickets, 1) : 0, 0);
    const bool is_up = ticket < blocks * UP_ITEMS;
    const u32 down = ticket - blocks * UP_ITEMS;
    const u32 block = is_up ? ticket / UP_ITEMS : down / DOWN_ITEMS;
    shared.finished[at.slot].wait(at.lap - 1);
    Item &item = shared.items[at.slot];
    if (block >= blocks) {
      if (lane == 0) item.count = 0;
      return shared.described[at.slot].arrive_as_warp();
    }
    if (lane == 0) {
      item.block = block;
      item.first_tile = is_up ? ticket % UP_ITEMS : down % DOWN_ITEMS * DOWN_TILES;
      item.tiles = is_up ? 1 : min(DOWN_TILES, HIDDEN / 256 - item.first_tile);
    }
    describe(item, plan.blocks[block], topk_weights, is_up, lane);
    shared.described[at.slot].arrive_as_warp();
  }
}

// ---- One warp copies weights ----

void copy(uint4 &to, const u8 *from) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;"
               :: "r"(shared_address(&to)), "l"(from) : "memory");
}
// Codes are read once, so they should leave L2 before the activations and the result do.
void copy_once(uint4 &to, const u8 *from, u64 evict_first) {
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2;"
               :: "r"(shared_address(&to)), "l"(from), "l"(evict_first) : "memory");
}

// Codes are stored [16 rows][group][row][16 bytes], and scales in 256 bytes for 32 rows by 256 of
// K. Each quarter of a tile is two bands of 32 rows: in up, one of gate and the same one of up.
template <bool IS_UP>
void copy_weights(Shared &shared, StagePlace &at, const Item &item, const u8 *codes,
                  const u8 *scales, u32 lane) {
  constexpr u32 K = IS_UP ? HIDDEN : INTER, ROWS = IS_UP ? 2 * INTER : HIDDEN, STEPS = K / 128;
  constexpr u64 BAND = IS_UP ? INTER : 32, QUARTER = IS_UP ? 32 : 64;
  u64 evict_first;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(evict_first));
  const u64 row = u64(item.expert) * ROWS + item.first_tile * 4 * QUARTER;
  codes += row * (K / 2) + lane * 16;
  scales += (row + lane / 16 * BAND) * (K / 32) + lane % 16 * 16;
  // The next item is taken late, to balance the SMs, but in time to keep the ring full.
  const u32 steps = item.tiles * STEPS, ask_at = steps - min(steps, 3);
  #pragma unroll 1
  for (u32 step = 0; step < steps; ++step, at.advance()) {
    shared.emptied[at.slot].wait(at.lap - 1);
    if (step == ask_at) shared.next_is_wanted.arrive_as_warp();
    Stage &stage = shared.stages[at.slot];
    const u32 k = IS_UP ? step : step % STEPS, rows_done = IS_UP ? 0 : step / STEPS * 256;
    const u8 *from = codes + rows_done * (K / 2) + k * 1024;
    #pragma unroll
    for (u32 i = 0; i < 2 * MULTIPLIERS; ++i) {
      const u32 warp = i / 2, group = i % 2 * 2 + lane / 16;
      const u64 first_row = warp / 4 * QUARTER + warp / 2 % 2 * BAND + warp % 2 * 16;
      copy_once(stage.codes[warp][group][place_of(group, lane % 16)],
                from + first_row * (K / 2) + i % 2 * 512, evict_first);
    }
    from = scales + rows_done * (K / 32) + k / 2 * 256;
    #pragma unroll
    for (u32 i = 0; i < 4; ++i)
      copy(stage.scales[2 * i + lane / 16][lane % 16], from + i * QUARTER * (K / 32));
    shared.filled[at.slot].arrive_when_copied();
  }
}

// ---- Two warps copy activations ----

// The ring's rows past the count keep old bytes, and the sums that come of them are never stored.
void copy_activations(Shared &shared, StagePlace &at, const Item &item, const Plan &plan,
                      const u8 *x, const u8 *middle) {
  const u32 first = threadIdx.x % 64 / 8, piece = threadIdx.x % 8, count = item.count;
  const u32 row_bytes = item.is_up ? 2 * HIDDEN : 2 * INTER;
  const u32 *rows = item.is_up ? item.tokens : item.pairs;
  const u8 *source = (item.is_up ? x : middle) + piece * 16;
  if (!item.is_up)
    for (u32 done = 0; done < INTER / 32;)
      asm volatile("ld.acquire.gpu.u32 %0, [%1];"
                   : "=r"(done) : "l"(&plan.blocks[item.block].done) : "memory");
  #pragma unroll 1
  for (u32 tile = item.tiles; tile; --tile)
    #pragma unroll 1
    for (u32 offset = 0; offset < row_bytes; offset += 256, at.advance()) {
      shared.emptied[at.slot].wait(at.lap - 1);
      const u8 *step = source + offset;
      asm volatile("" : "+l"(step));  // or the compiler adds it up again for each row
      uint4 *to = &shared.stages[at.slot].tokens[0][first][piece ^ first];
      #pragma unroll
      for (u32 start = 0; start < WIDEST; start += 32) {
        if (start >= count) break;
        u32 four[4];
        #pragma unroll
        for (u32 i = 0; i < 4 && start + 8 * i < WIDEST; ++i) four[i] = rows[first + start + 8 * i];
        #pragma unroll
        for (u32 i = 0; i < 4 && start + 8 * i < WIDEST; ++i)
          asm volatile("{ .reg .pred inside; setp.lt.s32 inside, %2, %3;"
                       "@inside cp.async.cg.shared.global [%0], [%1], 16;"
                       "@inside cp.async.cg.shared.global [%0 + %4], [%1 + 128], 16; }"
                       :: "r"(shared_address(to + (start + 8 * i) * 8)),
                          "l"(step + u64(four[i]) * row_bytes), "r"(start + 8 * i),
                          "r"(count - first), "n"(WIDEST * 128) : "memory");
      }
      shared.filled[at.slot].arrive_when_copied();
    }
}
"""


MOE_PRODUCTS = r"""
#define WGMMA_TYPE "bf16"
// wgmma, by which four warps multiply 64 rows by 16 of K by any number of bands of 8 columns.
// Define WGMMA_TYPE as "f16" or "bf16" first. The sums are fp32, a float4 for each band.
// Lane 4g + t has columns 2t and 2t + 1: as (x, y) in its warp's row g, and as (z, w) in row g + 8.

// Where an operand lies in shared memory. Adding 1 to the result moves it by 16 bytes.
// `leading` and `stride` are PTX's two byte offsets, and a `swizzled` line has 128 bytes.
__device__ inline u64 descriptor(const void *start, u32 leading, u32 stride, bool swizzled) {
  return (shared_address(start) & 0x3FFFF) / 16 | leading / 16 << 16 | u64(stride / 16) << 32
         | u64(swizzled) << 62;
}

// A batch of wgmmas goes between these two, and then runs in the background.
__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}
template <u32 BATCHES_LEFT = 0>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" :: "n"(BATCHES_LEFT) : "memory");
}

// The compiler does not know that wgmma runs on. This keeps other uses of its registers away.
template <u32 BANDS>
__device__ void pin(float4 (&sums)[BANDS]) {
  #pragma unroll
  for (float4 &s : sums) asm volatile("" : "+f"(s.x), "+f"(s.y), "+f"(s.z), "+f"(s.w) :: "memory");
}
__device__ inline void pin(u32 (&a)[4]) {
  asm volatile("" : "+r"(a[0]), "+r"(a[1]), "+r"(a[2]), "+r"(a[3]) :: "memory");
}

// A warpgroup that only copies can give registers to those that hold sums.
template <u32 REGISTERS>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" :: "n"(REGISTERS));
}
template <u32 REGISTERS>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" :: "n"(REGISTERS));
}

// Inline assembly wants every register numbered. BANDS_n lists those of the bands after the first.
#define BANDS_1(X)
#define BANDS_2(X) BANDS_1(X) X(1, 4, 5, 6, 7)
#define BANDS_3(X) BANDS_2(X) X(2, 8, 9, 10, 11)
#define BANDS_4(X) BANDS_3(X) X(3, 12, 13, 14, 15)
#define BANDS_5(X) BANDS_4(X) X(4, 16, 17, 18, 19)
#define BANDS_6(X) BANDS_5(X) X(5, 20, 21, 22, 23)
#define BANDS_7(X) BANDS_6(X) X(6, 24, 25, 26, 27)
#define BANDS_8(X) BANDS_7(X) X(7, 28, 29, 30, 31)
#define BANDS_9(X) BANDS_8(X) X(8, 32, 33, 34, 35)
#define BANDS_10(X) BANDS_9(X) X(9, 36, 37, 38, 39)
#define BANDS_11(X) BANDS_10(X) X(10, 40, 41, 42, 43)
#define BANDS_12(X) BANDS_11(X) X(11, 44, 45, 46, 47)
#define BANDS_13(X) BANDS_12(X) X(12, 48, 49, 50, 51)
#define BANDS_14(X) BANDS_13(X) X(13, 52, 53, 54, 55)
#define BANDS_15(X) BANDS_14(X) X(14, 56, 57, 58, 59)
#define BANDS_16(X) BANDS_15(X) X(15, 60, 61, 62, 63)
#define BANDS_32(X) BANDS_16(X) \
  X(16, 64, 65, 66, 67) X(17, 68, 69, 70, 71) X(18, 72, 73, 74, 75) \
  X(19, 76, 77, 78, 79) X(20, 80, 81, 82, 83) X(21, 84, 85, 86, 87) \
  X(22, 88, 89, 90, 91) X(23, 92, 93, 94, 95) X(24, 96, 97, 98, 99) \
  X(25, 100, 101, 102, 103) X(26, 104, 105, 106, 107) X(27, 108, 109, 110, 111) \
  X(28, 112, 113, 114, 115) X(29, 116, 117, 118, 119) X(30, 120, 121, 122, 123) \
  X(31, 124, 125, 126, 127)
#define BAND_NAMES(band, r0, r1, r2, r3) ", %" #r0 ", %" #r1 ", %" #r2 ", %" #r3
#define BAND_SUMS(band, ...) , "+f"(d[band].x), "+f"(d[band].y), "+f"(d[band].z), "+f"(d[band].w)
#define WGMMA(bands, columns, inputs, ...) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #columns "k16.f32." WGMMA_TYPE "." WGMMA_TYPE \
               "{ %0, %1, %2, %3" BANDS_##bands(BAND_NAMES) " }, " inputs ";" \
               : "+f"(d->x), "+f"(d->y), "+f"(d->z), "+f"(d->w) BANDS_##bands(BAND_SUMS) \
               : __VA_ARGS__)

// d = a b, plus d if ADD. `a` is in registers or has a descriptor. B's lines run along K, or with
// TRANSPOSED, along its columns.
template <u32 BANDS, bool ADD = true, bool TRANSPOSED = false>
struct Wgmma;
#define DEFINE_WGMMA(bands, columns, i0, i1, i2, i3, i4, i5, i6) \
  template <bool ADD, bool TRANSPOSED> \
  struct Wgmma<bands, ADD, TRANSPOSED> { \
    static __device__ void run(float4 *d, const u32 (&a)[4], u64 b) { \
      WGMMA(bands, columns, \
            "{ %" #i0 ", %" #i1 ", %" #i2 ", %" #i3 " }, %" #i4 ", %" #i5 ", 1, 1, %" #i6, \
            "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b), "n"(+ADD), "n"(+TRANSPOSED)); \
    } \
    static __device__ void run(float4 *d, u64 a, u64 b) { \
      WGMMA(bands, columns, "%" #i0 ", %" #i1 ", %" #i2 ", 1, 1, 0, %" #i3, \
            "l"(a), "l"(b), "n"(+ADD), "n"(+TRANSPOSED)); \
    } \
  };
DEFINE_WGMMA(1, 8, 4, 5, 6, 7, 8, 9, 10)
DEFINE_WGMMA(2, 16, 8, 9, 10, 11, 12, 13, 14)
DEFINE_WGMMA(3, 24, 12, 13, 14, 15, 16, 17, 18)
DEFINE_WGMMA(4, 32, 16, 17, 18, 19, 20, 21, 22)
DEFINE_WGMMA(5, 40, 20, 21, 22, 23, 24, 25, 26)
DEFINE_WGMMA(6, 48, 24, 25, 26, 27, 28, 29, 30)
DEFINE_WGMMA(7, 56, 28, 29, 30, 31, 32, 33, 34)
DEFINE_WGMMA(8, 64, 32, 33, 34, 35, 36, 37, 38)
DEFINE_WGMMA(9, 72, 36, 37, 38, 39, 40, 41, 42)
DEFINE_WGMMA(10, 80, 40, 41, 42, 43, 44, 45, 46)
DEFINE_WGMMA(11, 88, 44, 45, 46, 47, 48, 49, 50)
DEFINE_WGMMA(12, 96, 48, 49, 50, 51, 52, 53, 54)
DEFINE_WGMMA(13, 104, 52, 53, 54, 55, 56, 57, 58)
DEFINE_WGMMA(14, 112, 56, 57, 58, 59, 60, 61, 62)
DEFINE_WGMMA(15, 120, 60, 61, 62, 63, 64, 65, 66)
DEFINE_WGMMA(16, 128, 64, 65, 66, 67, 68, 69, 70)
DEFINE_WGMMA(32, 256, 128, 129, 130, 131, 132, 133, 134)

// Hopper has no fp4 instruction, so weights are decoded to bf16 in registers, as wgmma's 64-row
// operand, and a block's pairs are its narrow one. Each warp takes 16 rows of the tile. Lane
// 4g + t decodes group t of each step, from rows 2g and 2g + 1. For each band of eight pairs it
// gets those rows' sums: (x, z) for pair 2t, and (y, w) for pair 2t + 1.
constexpr u32 BOTH = 0x00010001;

// Codes come out times 2^-126, and 2^94 leaves HEADROOM. A scale past 2^33 gives inf.
u32 factor_of(u32 four_scales, u32 byte) {
  return min(__byte_perm(four_scales, 0, 0x4440 + byte) + 94, 255) * (BOTH << 7);
}

// A code with its sign in bit 15 and the rest in bits 8 to 6 is its value * 2^-126 in bf16.
u32 two_weights(u32 bits, u32 factor) {
  bits &= 0x81C0 * BOTH;
  asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(bits) : "r"(factor));
  return bits;
}

// Codes 0 and 4, then 1 and 5, of a word; in its second half, 2 and 6, then 3 and 7.
void decode(u32 word, u32 half, u32 factor, u32 &first, u32 &second) {
  const u32 signs = half ? word : word << 8, sizes = half ? word >> 6 : word << 2;
  u32 bits;  // (signs & mask) | (sizes & ~mask): the second two in place, the first 4 bits lower
  asm("lop3.b32 %0, %1, %2, %3, 0xCA;" : "=r"(bits) : "n"(0x8800 * BOTH), "r"(signs), "r"(sizes));
  first = two_weights(bits << 4, factor);
  second = two_weights(bits, factor);
}

// While four warps wait for their wgmmas, the other twelve decode.
template <u32 BANDS>
__forceinline__ void multiply(Shared &shared, StagePlace &at, u32 steps, u32 warp,
                              float4 (&sums)[BANDS]) {
  // More sums leave registers for fewer weights. Past 128 pairs, one wgmma cannot name all sums.
  constexpr u32 BATCH = BANDS > 16 ? 2 : BANDS > 8 ? 4 : 8, FIRST_BANDS = BANDS > 16 ? 8 : BANDS;
  const u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  pin(sums);
  #pragma unroll 1
  for (u32 step = 0; step < steps; ++step, at.advance()) {
    Stage &stage = shared.stages[at.slot];
    shared.filled[at.slot].wait(at.lap);
    const uint4 even = stage.codes[warp][t][place_of(t, 2 * g)];
    const uint4 odd = stage.codes[warp][t][place_of(t, 2 * g + 1)];
    const u32 even_words[] = {even.x, even.y, even.z, even.w};
    const u32 odd_words[] = {odd.x, odd.y, odd.z, odd.w};
    const uint2 scales = reinterpret_cast<uint2 *>(stage.scales[warp / 2])[8 * t + g];
    const u32 even_factor = factor_of(scales.x, step % 2 * 2 + warp % 2);
    const u32 odd_factor = factor_of(scales.y, step % 2 * 2 + warp % 2);
    fence_for_async();  // lets wgmma see the copies
    const u64 tokens = descriptor(stage.tokens, 16, 1024, true);
    #pragma unroll
    for (u32 first = 0; first < 8; first += BATCH) {
      u32 weights[BATCH][4];
      #pragma unroll
      for (u32 i = 0; i < BATCH; ++i) {
        u32(&w)[4] = weights[i];
        decode(even_words[(first + i) / 2], i % 2, even_factor, w[0], w[2]);
        decode(odd_words[(first + i) / 2], i % 2, odd_factor, w[1], w[3]);
        pin(w);
      }
      begin_products();
      #pragma unroll
      for (u32 i = 0; i < BATCH; ++i) {
        const u64 columns = tokens + (first + i) / 4 * WIDEST * 8 + (first + i) % 4 * 2;
        Wgmma<FIRST_BANDS>::run(sums, weights[i], columns);
        if constexpr (FIRST_BANDS < BANDS)
          Wgmma<BANDS - FIRST_BANDS>::run(sums + FIRST_BANDS, weights[i],
                                          columns + FIRST_BANDS * 64);
      }
      commit_products();
      wait_for_products();
    }
    shared.emptied[at.slot].arrive_as_warp();
  }
  pin(sums);
}

// SiLU(gate) * up. The quicker exponential and division would now and then flip an fp4 code.
float gated(float gate, float up) {
  gate *= HEADROOM;
  return __fdiv_rn(gate, 1.0f + expf(-gate)) * (up * HEADROOM);
}

// A quarter of up gives one group of the second stage's input, for 16 pairs at a time.
template <u32 BANDS>
__forceinline__ void store_gated(Shared &shared, const Item &item, u32 count, u32 warp,
                                 const float4 (&sums)[BANDS], Plan &plan, u32 *middle) {
  u32 thread;  // read afresh, so that these addresses take no registers during the product
  asm volatile("mov.u32 %0, %%tid.x;" : "=r"(thread));
  const u32 g = thread % 32 / 4, t = thread % 4, mine = thread % 128 / 8;
  auto &rows = shared.scratch[warp / 4].sums;
  #pragma unroll 1
  for (u32 first = 0; first < 8 * BANDS; first += 16) {
    sync_warpgroup(warp / 4);
    #pragma unroll
    for (u32 band = 0; band < BANDS; ++band)
      if (band / 2 * 16 == first) {
        const auto [x, y, z, w] = sums[band];
        reinterpret_cast<float2 *>(rows[band % 2 * 8 + 2 * t])[warp % 4 * 8 + g] = {x, z};
        reinterpret_cast<float2 *>(rows[band % 2 * 8 + 2 * t + 1])[warp % 4 * 8 + g] = {y, w};
      }
    sync_warpgroup(warp / 4);
    if (first + mine / 4 * 4 >= count) continue;  // the whole warp
    const u32 row = min(first + mine, count - 1);
    const float2 *from = reinterpret_cast<float2 *>(rows[row - first]) + first_word();
    u32 words[2];
    #pragma unroll
    for (u32 i = 0; i < 2; ++i) {
      const float2 gate = from[2 * i], up = from[2 * i + 16];
      words[i] = pack(gated(gate.x, up.x), gated(gate.y, up.y));
    }
    store_activations(middle + u64(item.pairs[row]) * (INTER / 2), item.first_tile * 4 + warp / 4,
                      words[0], words[1], first + mine < count);
  }
  sync_warpgroup(warp / 4);
  if (threadIdx.x % 128 == 0)
    asm volatile("red.release.gpu.add.u32 [%0], 1;"
                 :: "l"(&plan.blocks[item.block].done) : "memory");
}

// Like the reference, round each expert's term to bf16 and add it in bf16.
template <u32 BANDS>
__forceinline__ void add_weighted(Shared &shared, const Item &item, u32 count, u32 warp,
                                  const float4 (&sums)[BANDS], u32 *out) {
  const u32 g = threadIdx.x % 32 / 4, t = threadIdx.x % 4, piece = threadIdx.x % 8;
  auto &rows = shared.scratch[warp / 4].terms;
  #pragma unroll
  for (u32 first = 0; first < 8 * BANDS; first += 32) {
    sync_warpgroup(warp / 4);
    #pragma unroll
    for (u32 i = 0; i < 32 && first + i < 8 * BANDS; i += 8) {
      const auto [x, y, z, w] = sums[(first + i) / 8];
      const float2 weights = reinterpret_cast<const float2 *>(item.weights + first + i)[t];
      rows[i + 2 * t][warp % 4 * 8 + g] = pack(x * weights.x, z * weights.x);
      rows[i + 2 * t + 1][warp % 4 * 8 + g] = pack(y * weights.y, w * weights.y);
    }
    sync_warpgroup(warp / 4);
    #pragma unroll
    for (u32 i = 0; i < 32 && first + i < 8 * BANDS; i += 16) {
      const u32 mine = i + threadIdx.x % 128 / 8;
      const uint4 terms = reinterpret_cast<uint4 *>(rows[mine])[piece];
      if (first + i + 16 < 8 * BANDS || first + mine < count)
        asm volatile("red.global.add.noftz.v4.bf16x2 [%0], { %1, %2, %3, %4 };"
                     :: "l"(out + u64(item.tokens[first + mine]) * (HIDDEN / 2) + warp / 4 * 32
                            + piece * 4),
                        "r"(terms.x), "r"(terms.y), "r"(terms.z), "r"(terms.w));
    }
  }
}

// One tile, with the narrowest wgmma from LEAST to MOST bands that holds the item's pairs.
template <u32 LEAST, u32 MOST>
__forceinline__ void do_tile(Shared &shared, StagePlace &at, const Item &item, u32 count,
                             bool is_up, u32 tile, u32 warp, Plan &plan, u32 *middle, u32 *out) {
  if constexpr (constexpr u32 HALF = (LEAST + MOST) / 2; LEAST < MOST) {
    if (count <= 8 * HALF)
      do_tile<LEAST, HALF>(shared, at, item, count, is_up, tile, warp, plan, middle, out);
    else
      do_tile<HALF + 1, MOST>(shared, at, item, count, is_up, tile, warp, plan, middle, out);
  } else {
    float4 sums[LEAST] = {};
    multiply(shared, at, is_up ? HIDDEN / 128 : INTER / 128, warp, sums);
    if (is_up) store_gated(shared, item, count, warp, sums, plan, middle);
    else add_weighted(shared, item, count, warp, sums, out + (item.first_tile + tile) * 128);
  }
}

extern "C" __global__ void __launch_bounds__(32 * (MULTIPLIERS + 4), 1)
moe_experts(Plan *plan, const u8 *x, const u8 *up_codes, const u8 *down_codes, const u8 *up_scales,
            const u8 *down_scales, const float *topk_weights, u32 *middle, u32 *out) {
  Shared &shared = shared_memory<Shared>();
  const u32 warp = uniform(threadIdx.x / 32), lane = threadIdx.x % 32, i = threadIdx.x;
  if (i < STAGES) shared.filled[i].set_up(3 * 32), shared.emptied[i].set_up(MULTIPLIERS);
  if (i < ITEMS) shared.described[i].set_up(1), shared.finished[i].set_up(MULTIPLIERS);
  if (i == 0) shared.next_is_wanted.set_up(1);
  __syncthreads();

  StagePlace at;
  RingPlace<ITEMS> next;
  if (warp >= MULTIPLIERS) {
    give_up_registers<32>();
    if (warp == MULTIPLIERS) {
      schedule(shared, *plan, topk_weights, lane);
    } else if (warp == MULTIPLIERS + 1) {
      for (; wait_for_item(shared, next); next.advance()) {
        const Item &item = shared.items[next.slot];
        if (item.is_up) copy_weights<true>(shared, at, item, up_codes, up_scales, lane);
        else copy_weights<false>(shared, at, item, down_codes, down_scales, lane);
      }
    } else {
      for (; wait_for_item(shared, next); next.advance())
        copy_activations(shared, at, shared.items[next.slot], *plan, x, (const u8 *)middle);
    }
    asm volatile("cp.async.wait_all;" ::: "memory");
  } else {
    take_registers<112>();
    for (; wait_for_item(shared, next); next.advance()) {
      const Item &item = shared.items[next.slot];
      #pragma unroll 1
      for (u32 tile = 0; tile < item.tiles; ++tile)
        do_tile<1, WIDEST / 8>(shared, at, item, uniform(item.count), uniform(item.is_up), tile,
                               warp, *plan, middle, out);
      shared.finished[next.slot].arrive_as_warp();
    }
  }
}
"""


def cuda_result(status, value=None):
    if status:
        raise RuntimeError(f"a CUDA call failed with {status!r}")
    return value


def build_cuda(source, constants):
    """Compile for an H100 and load. NVRTC comes with torch, so no toolkit is needed."""
    program = cuda_result(*nvrtc.nvrtcCreateProgram(source.encode(), b"hopper.cu", 0, [], []))
    options = [b"-arch=sm_90a", b"-std=c++17", b"-default-device"]
    options += [f"-D{name.upper()}={value}u".encode() for name, value in constants.items()]
    (failed,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
    if failed:
        log = bytearray(cuda_result(*nvrtc.nvrtcGetProgramLogSize(program)))
        cuda_result(*nvrtc.nvrtcGetProgramLog(program, log))
        raise RuntimeError(log.decode().rstrip("\0\n"))
    cubin = bytearray(cuda_result(*nvrtc.nvrtcGetCUBINSize(program)))
    cuda_result(*nvrtc.nvrtcGetCUBIN(program, cubin))
    cuda_result(*nvrtc.nvrtcDestroyProgram(program))
    return cuda_result(*driver.cuModuleLoadData(bytes(cubin)))


def cuda_kernel(module, name, shared_bytes):
    function = cuda_result(*driver.cuModuleGetFunction(module, name.encode()))
    limit = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    cuda_result(*driver.cuFuncSetAttribute(function, limit, shared_bytes))
    return function


PREPARERS, ROUTERS, SHARED_BYTES = 512, 64, 232448


@cache
def build_moe(**constants):
    """Compile both kernels for one layer. They take any number of tokens."""
    constants |= {"preparers": PREPARERS, "routers": ROUTERS, "shared_bytes": SHARED_BYTES}
    module = build_cuda(MOE_PREPARE + MOE_COPIES + MOE_PRODUCTS, constants)
    return cuda_kernel(module, "moe_prepare", 0), cuda_kernel(module, "moe_experts", SHARED_BYTES)


def launch_moe(kernel, programs, threads, shared_bytes, *arguments, overlaps=False):
    """A launch that `overlaps` may begin while the one before it runs, and must wait for that."""
    early = driver.CUlaunchAttribute()
    early.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    early.value.programmaticStreamSerializationAllowed = overlaps
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = programs, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = threads, 1, 1
    config.sharedMemBytes, config.attrs, config.numAttrs = shared_bytes, [early], 1
    config.hStream = torch.cuda.current_stream().cuda_stream
    values = tuple(value.data_ptr() if torch.is_tensor(value) else value for value in arguments)
    types = tuple(c_void_p if torch.is_tensor(value) else c_uint for value in arguments)
    cuda_result(*driver.cuLaunchKernelEx(config, kernel, (values, types), 0))


def moe_layer(data, *, block_m, down_tiles, extra_m=0):
    states, topk_weights, topk_ids = (data[i].contiguous() for i in (0, 9, 10))
    (tokens, hidden), topk, pairs = states.shape, topk_ids.shape[1], topk_ids.numel()
    experts, inter = data[5].shape[0], data[5].shape[1] // 2
    if experts > 4096:
        raise ValueError(f"the routers' shared memory holds 4,096 experts, and this has {experts}")
    ties = (None, "away", "even").index(activation_ties(tokens, topk, experts, hidden, inter))
    prepare, multiply = build_moe(
        hidden=hidden, inter=inter, experts=experts, topk=topk, ties=ties, block_m=block_m,
        extra_m=extra_m, down_tiles=down_tiles,
    )  # fmt: skip
    x, out = torch.empty_like(states), torch.empty_like(states)
    middle = states.new_empty((pairs, inter))
    most_blocks = min(experts, pairs) + pairs // block_m
    plan = topk_ids.new_empty(32 + most_blocks * (4 + block_m + extra_m))
    programs = ROUTERS + ceil(states.numel() / (8 * PREPARERS))
    launch_moe(prepare, programs, PREPARERS, 0, states, topk_ids, plan, x, out, tokens)
    programs = torch.cuda.get_device_properties(states.device).multi_processor_count
    arguments = (plan, x, *data[5:9], topk_weights, middle, out)
    launch_moe(multiply, programs, 640, SHARED_BYTES, *arguments, overlaps=True)
    return out


# What most shapes use. A row of the table states only what differs.
COMMON = partial(moe_layer, block_m=16, down_tiles=1)  # fmt: skip

# Settings by (dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs).
SETTINGS = {
    (4096, 1024, 256, 8, 1, 8): COMMON,
    (7168, 2048, 32, 8, 1, 32): COMMON,
    (4096, 1536, 64, 6, 1, 128): COMMON,
    (7168, 256, 256, 8, 1, 16): COMMON,
    (7168, 256, 256, 8, 1, 128): partial(COMMON, down_tiles=2),
    (7168, 256, 256, 8, 1, 512): partial(COMMON, block_m=32, down_tiles=2),
    (7168, 512, 32, 8, 1, 16): COMMON,
    (7168, 512, 32, 8, 1, 128): partial(COMMON, block_m=32, extra_m=16),
    (7168, 512, 32, 8, 1, 512): partial(COMMON, block_m=128, extra_m=24),
    (7168, 2048, 32, 8, 1, 512): partial(COMMON, block_m=128, extra_m=24),
}  # fmt: skip


def settings_for(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs):
    if (dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs) in SETTINGS:
        return SETTINGS[(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs)]
    if nroutedexperts >= 256 and bs >= 129:
        return partial(COMMON, block_m=32, down_tiles=2)  # fmt: skip
    if nroutedexperts >= 256 and bs >= 65:
        return partial(COMMON, down_tiles=2)  # fmt: skip
    if nroutedexperts <= 32 and bs >= 257:
        return partial(COMMON, block_m=128, extra_m=24)  # fmt: skip
    if nroutedexperts <= 32 and bs >= 65:
        return partial(COMMON, block_m=32, extra_m=16)  # fmt: skip
    return COMMON  # fmt: skip


def custom_kernel(data):
    config = data[-1]
    dhidden, dexpert, bs = config["d_hidden"], config["d_expert"], config["bs"]
    nroutedexperts, nsharedexperts = config["n_routed_experts"], config["n_shared_experts"]
    nexpertspertoken = config["n_experts_per_token"]
    run = settings_for(dhidden, dexpert, nroutedexperts, nexpertspertoken, nsharedexperts, bs)
    return run(data)
