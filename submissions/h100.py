#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu H100

# Rendered by Kettle, checksum 2d568e099536e030. Change the variant, not this file.
#
# One launch a call, tuned on an H100 with a cold cache.

import ctypes
import math
from functools import cache, partial

import torch
from cuda.bindings import driver, nvrtc

HOPPER_FORMATS = r"""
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

// Hopper has no FP4 matrix instruction, so both operands become bf16, which holds any MXFP4
// value exactly. The host defines the shape (M, N, K) and the settings as constants.
constexpr u32 GROUPS = K / 32;  // 32 values share a scale

// Arithmetic on two bf16 values in one register.
u32 multiply(u32 a, u32 b) { asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b)); return a; }
u32 multiply_add(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}
// Only for values with no sign. As integers, three are compared in one instruction.
u32 larger(u32 a, u32 b) { asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b)); return a; }
constexpr u32 BOTH = 0x00010001;
constexpr u32 SMALLEST_SCALE = 0x0040 * BOTH;  // 2^-127, a subnormal

// ---- A: bf16 to the bf16 value that its MXFP4 code and scale stand for ----

// A value's exponent and the first two bits of its fraction, which is all that rounding needs.
u32 size_of(u32 pair) { return pair & 0x7FE0 * BOTH; }

// A quarter of the largest value's power of two, or half of it from a significand of 1.75 on.
u32 scale_for(u32 largest) {
  const u32 power = (largest + 0x0020 * BOTH) & 0x7F80 * BOTH;
  return larger(multiply(power, 0x3E80 * BOTH), SMALLEST_SCALE);
}

// e2m1 steps by half of a value's power of two, and never by less than half of the scale. Near 68
// times the value's size, bf16 has the same step. So adding and subtracting that rounds, ties to
// even. The sum overflows for values of 2^122 or more.
u32 round_pair(u32 pair, u32 scale) {
  constexpr u32 PLUS_68 = 0x4288 * BOTH, MINUS_68 = 0xC288 * BOTH;
  const u32 size = larger(size_of(pair), scale);
  return multiply_add(size, MINUS_68, multiply_add(size, PLUS_68, pair));
}

// A lane holds a whole group in 16 pairs, or 8 pairs while its neighbour holds the other 8.
template <u32 PAIRS>
void quantise(u32 (&pairs)[PAIRS]) {
  u32 largest = size_of(pairs[0]);
  #pragma unroll
  for (u32 i = 1; i < PAIRS; ++i) largest = larger(largest, size_of(pairs[i]));
  if (PAIRS == 8) largest = larger(largest, __shfl_xor_sync(~0u, largest, 1));
  const u32 scale = scale_for(larger(largest, __byte_perm(largest, 0, 0x1032)));
  #pragma unroll
  for (u32 &pair : pairs) pair = round_pair(pair, scale);
}

// ---- B: codes and scales to bf16 ----
// B_shuffle is [N / 16 tiles][GROUPS][16 rows][16 bytes]. B_scale_sh is blocks of 256 bytes, each
// for two tiles and eight groups: [group % 4][16 rows][group / 4 % 2][tile % 2].

u64 scale_block_offset(u32 tile, u32 group) {
  return (u64(tile / 2) * ceil_div(GROUPS, 8) + group / 8) * 256;
}

// A product may take K in any order that both operands share. A word of B holds eight codes, and
// codes i and i + 4 lie 16 bits apart, so they are decoded together as "pair i". With its sign at
// bit 15 and its other bits at 8 to 6, a code reads as its value times 2^-126.
// SWAP exchanges the halves of the even pairs.
template <bool SWAP>
u32 place_pair(u32 word, u32 pair) {
  const u32 signs = pair / 2 ? word : word << 8, sizes = pair / 2 ? word >> 6 : word << 2;
  u32 bits;  // (signs & mask) | (sizes & ~mask): the odd pair in place, the even one 4 bits lower
  asm("lop3.b32 %0, %1, %2, %3, 0xCA;" : "=r"(bits) : "n"(0x8800 * BOTH), "r"(signs), "r"(sizes));
  if (pair % 2 == 0) bits = SWAP ? __funnelshift_l(bits, bits, 20) : bits << 4;
  return bits & 0x81C0 * BOTH;
}

// Whether any lane of the warp has a scale of 2 or more for `group`, in these words of B_scale_sh.
bool has_large_scale(u32 words, u32 group) {
  return __any_sync(~0u, words & 0x8080 << group / 4 % 2 * 16);
}

// Decode words from two rows of B. Each word gives the matrix unit two operands of two pairs a row.
// With FOLD, one multiply applies both 2^126 and the scale, which must then not be large.
template <bool FOLD, bool SWAP, u32 WORDS>
void decode(const u32 (&words)[2][WORDS], const u32 (&exponents)[2], u32 (&weights)[2 * WORDS][4]) {
  #pragma unroll
  for (u32 i = 0; i < 8 * WORDS; ++i) {
    const u32 scale = exponents[i % 2] * (BOTH << 7);
    const u32 tiny = place_pair<SWAP>(words[i % 2][i / 8], i / 2 % 4);
    u32 &weight = weights[i / 4][i % 4];
    if (FOLD) weight = multiply(tiny, scale + (126 << 7) * BOTH);
    else weight = multiply(multiply(tiny, 0x7E80 * BOTH), max(scale, SMALLEST_SCALE));
  }
}
"""


HOPPER_SUMS = r"""
// A block computes BLOCK_M by BLOCK_N of C. The SPLIT_K blocks of a cluster each take a slice of K.
constexpr u32 TILES = BLOCK_N / 16, BANDS = BLOCK_M / 8, BLOCKS_ALONG_N = ceil_div(N, BLOCK_N);

u32 first_row() { return M <= BLOCK_M ? 0 : blockIdx.x / BLOCKS_ALONG_N * BLOCK_M; }
u32 first_tile() { return (M <= BLOCK_M ? blockIdx.x : blockIdx.x % BLOCKS_ALONG_N) * TILES; }
u32 slice() { return SPLIT_K == 1 ? 0 : blockIdx.y; }
bool is_in_m(u32 row) { return M % BLOCK_M == 0 || row < M; }
bool is_in_n(u32 tile) { return N % BLOCK_N == 0 || tile < N / 16; }

template <class Layout>
Layout &checked_shared_memory() {
  static_assert(sizeof(Layout) <= SHARED_BYTES, "these settings need a larger shared_bytes");
  return shared_memory<Layout>();
}

// Hides from the compiler how an address came about, or it would work it out again for each use.
const u8 *once(const u8 *address) { asm("" : "+l"(address)); return address; }
u32 once(u32 address) { asm("" : "+r"(address)); return address; }

// Copies write zeros where not `inside`, so nothing past M, N or K is read.
// Eight neighbouring lanes must copy one 128-byte line to one line: scattered, it is far slower.
void copy(void *to, const u8 *from, bool inside) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(shared_address(to)), "l"(from), "r"(inside ? 16 : 0) : "memory");
}
void end_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }
template <u32 BATCHES>
void wait_for_all_but() {
  asm volatile("cp.async.wait_group %0;" :: "n"(BATCHES) : "memory");
  __syncwarp();
}

// B is the matrix unit's 16-row operand, so a small M wastes little. A fragment is the product of
// a band (8 rows of A) and a tile (16 rows of B). Lane 4g + t feeds in two neighbouring rows of the
// tile. It gets those columns of C as (x, z) in row 2t of the band, and as (y, w) in the row below.
constexpr u32 FRAGMENTS = BANDS * TILES;

float4 operator+(float4 a, float4 b) { return {a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w}; }

// Store a lane's part of a fragment. `c` points at its two columns of `row`.
void store(u32 *c, u32 row, float4 sum) {
  u32 upper, lower;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(upper) : "f"(sum.z), "f"(sum.x));
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(lower) : "f"(sum.w), "f"(sum.y));
  if (is_in_m(row)) c[0] = upper;
  if (is_in_m(row + 1)) c[N / 2] = lower;
}

// Each fragment has an owner in the cluster. The other blocks write their fp32 shares of it
// straight into the owner's shared memory, and it sums them in a fixed order: no atomics, no
// second launch. A delivery counts the bytes that have landed.
constexpr u32 OWNED = ceil_div(FRAGMENTS, SPLIT_K);

struct Delivery {
  Barrier landed;

  // By one thread, before `announce_deliveries`. A share is 512 bytes.
  void expect(u32 shares) {
    landed.set_up(1);
    landed.arrive_expecting(shares * 512);
    publish_barriers();
  }
  // `place` lies at the same address in the owner as in this block.
  void send(u32 owner, float4 &place, float4 share) {
    asm volatile(
        "{ .reg .b32 place, landed;"
        "mapa.shared::cluster.u32 place, %0, %2;"
        "mapa.shared::cluster.u32 landed, %1, %2;"
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
        "  [place], { %3, %4, %5, %6 }, [landed]; }"
        :: "r"(shared_address(&place)), "r"(landed.address()), "r"(owner),
           "f"(share.x), "f"(share.y), "f"(share.z), "f"(share.w) : "memory");
  }
  void wait() { landed.wait_for_cluster(0); }
};

// Every thread calls the first. A sender calls the second too, while it waits for data anyway.
void announce_deliveries() {
  if (SPLIT_K > 1) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
}
void wait_for_peers() { if (SPLIT_K > 1) asm volatile("barrier.cluster.wait;" ::: "memory"); }

#if SPLIT_K > 1
#define CLUSTERED __cluster_dims__(1, SPLIT_K, 1)
#else
#define CLUSTERED
#endif
"""


HOPPER_MMA = r"""
// For few rows, where waiting for memory is most of the time. Each of K_WARPS warps takes the whole
// block of C over its own 64 of K, and meets the other warps only to sum.
constexpr u32 STEPS = K / 64, STRIDE = K_WARPS * SPLIT_K;
// With SUM_WARPS more warps that only sum, the tiles go one by one, and each is summed while later
// ones are still on their way. With none, all tiles go as one batch, and then every warp sums.
constexpr u32 WARPS = least(K_WARPS + SUM_WARPS, 32);
constexpr bool STREAMS = WARPS > K_WARPS;
constexpr u32 SUMMING = STREAMS ? WARPS - K_WARPS : WARPS;
constexpr u32 BATCH = STREAMS ? 1 : TILES, BATCHES = TILES / BATCH;
constexpr u32 AHEAD = least(3, BATCHES);  // under way at once; more would only queue up

using Fragment = float4[32];
// Fragment number tile * BANDS + band belongs to the slice that is that number modulo SPLIT_K.
struct Shared {
  Fragment by_warp[FRAGMENTS][K_WARPS], by_slice[OWNED][SPLIT_K];
  Delivery delivery;
};

void mma(float4 &sum, const u32 (&b)[4], const u32 *a) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
      "{ %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
      : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
      : "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(a[0]), "r"(a[1]));
}

// The assembler moves nothing across this. It only counts an event for a profiler.
void keep_order() { asm volatile("pmevent 0;" ::: "memory"); }

// Each batch has a barrier of its own. Without SUM_WARPS, a warp arrives when it waits.
void finish_batch(u32 batch) {
  if (STREAMS) asm volatile("bar.arrive %0, %1;" :: "r"(batch), "n"(32 * WARPS) : "memory");
}
void wait_for_batch(u32 batch) {
  asm volatile("bar.sync %0, %1;" :: "r"(batch), "n"(32 * WARPS) : "memory");
}

u32 byte_of(u32 low, u32 high, u32 index) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(index));
  return low % 256;
}

// Pair eight values of A as `place_pair` does the codes of a word.
void pair_like_b(uint4 eight_values, u32 *pairs) {
  const auto [v01, v23, v45, v67] = eight_values;
  pairs[0] = __byte_perm(v01, v45, 0x5410);
  pairs[1] = __byte_perm(v01, v45, 0x7632);
  pairs[2] = __byte_perm(v23, v67, 0x5410);
  pairs[3] = __byte_perm(v23, v67, 0x7632);
}

// Lane 4g + t takes 16 values of the step's 64, which is half of a group: from row g of each
// band, and from rows 2g and 2g + 1 of each tile. With FOLD it gives up on a large scale.
template <bool FOLD>
bool multiply_step(Shared &shared, const uint4 *a, const u8 *b, const u8 *scales, u32 step,
                   bool is_last, float4 (&sums)[TILES][BANDS]) {
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  const u32 group = 2 * step + t / 2;
  uint4 values[BANDS][2];
  #pragma unroll
  for (u32 band = 0; band < BANDS; ++band) {
    const u32 row = first_row() + band * 8 + g;
    const uint4 *from = a + u64(M % BLOCK_M ? min(row, M - 1) : row) * (K / 8) + step * 8 + t * 2;
    values[band][0] = from[0];
    values[band][1] = from[1];
  }
  uint2 exponents[ceil_div(TILES, 2)] = {};
  scales = once(scales + scale_block_offset(first_tile(), group) + (group % 4 * 64 + g * 8));
  #pragma unroll
  for (u32 i = 0; i < TILES; i += 2)
    if (is_in_n(first_tile() / 2 * 2 + i))
      exponents[i / 2] = __ldg((const uint2 *)(scales + scale_block_offset(i, 0)));
  keep_order();  // behind B, these loads would queue

  // A tile's codes wait where its sums will go. The XOR keeps the two groups in different banks.
  const auto codes = [&](u32 tile, u32 piece) {
    return (uint2 *)&shared.by_warp[tile * BANDS][warp][piece ^ piece / 16];
  };
  b += u64(first_tile()) * (GROUPS * 256) + (step * 512 + lane * 16);
  const auto fetch = [&](u32 batch) {
    #pragma unroll
    for (u32 i = batch * BATCH; i < least((batch + 1) * BATCH, TILES); ++i)
      copy(codes(i, lane), b + u64(i) * (GROUPS * 256), is_in_n(first_tile() + i));
    end_batch();
  };
  #pragma unroll
  for (u32 batch = 0; batch < AHEAD; ++batch) fetch(batch);
  keep_order();  // or B would be asked for only once A is here
  u32 all_exponents = 0;
  #pragma unroll
  for (const uint2 words : exponents) all_exponents |= words.x | words.y;

  u32 pairs[BANDS][8];
  #pragma unroll
  for (u32 band = 0; band < BANDS; ++band) {
    pair_like_b(values[band][0], pairs[band]);
    pair_like_b(values[band][1], pairs[band] + 4);
    quantise(pairs[band]);
  }
  if (FOLD && has_large_scale(all_exponents, group)) return false;

  #pragma unroll
  for (u32 batch = 0; batch < BATCHES; ++batch) {
    wait_for_all_but<AHEAD - 1>();
    uint2 rows[BATCH][2];
    #pragma unroll
    for (u32 i = 0; i < 2 * BATCH; ++i)
      rows[i / 2][i % 2] = codes(batch * BATCH + i / 2, t / 2 * 16 + 2 * g + i % 2)[t % 2];
    __syncwarp();
    fetch(batch + AHEAD);
    #pragma unroll
    for (u32 i = batch * BATCH; i < (batch + 1) * BATCH; ++i) {
      const auto [even, odd] = rows[i % BATCH];
      const u32 words[2][2] = { {even.x, even.y}, {odd.x, odd.y} };
      // A block of scales serves two tiles, and the first tile may be the second of its block.
      const uint2 usual = exponents[i / 2], next = exponents[(i + TILES % 2) / 2];
      const u32 my_byte = first_tile() % 2 * 4 + group / 4 % 2 * 2 + (first_tile() + i) % 2;
      const u32 powers[] = {byte_of(usual.x, next.x, my_byte), byte_of(usual.y, next.y, my_byte)};
      u32 weights[4][4];
      decode<FOLD, false>(words, powers, weights);
      #pragma unroll
      for (u32 band = 0; band < BANDS; ++band) {
        #pragma unroll
        for (u32 j = 0; j < 4; ++j) mma(sums[i][band], weights[j], &pairs[band][2 * j]);
        if (is_last) shared.by_warp[i * BANDS + band][warp][lane] = sums[i][band];
      }
    }
    if (is_last) finish_batch(batch);
  }
  return true;
}

// Out of line, so that the usual path has no jump over it.
__noinline__ void multiply_unfolded(const uint4 *a, const u8 *b, const u8 *scales, u32 step) {
  float4 sums[TILES][BANDS] = {};
  multiply_step<false>(checked_shared_memory<Shared>(), a, b, scales, step, true, sums);
}

void multiply_slice(Shared &shared, const uint4 *a, const u8 *b, const u8 *scales, u32 warp) {
  const u32 first = slice() * K_WARPS + warp;
  if (STEPS < STRIDE && first >= STEPS) {  // K ends before this warp's first step
    for (auto &by_warp : shared.by_warp) by_warp[warp][threadIdx.x % 32] = {};
    for (u32 batch = 0; batch < BATCHES; ++batch) finish_batch(batch);
    return;
  }
  float4 sums[TILES][BANDS] = {};
  if constexpr (STEPS <= STRIDE) {
    if (!multiply_step<true>(shared, a, b, scales, first, true, sums))
      multiply_unfolded(a, b, scales, first);
  } else {
    #pragma unroll 1
    for (u32 step = first; step < STEPS; step += STRIDE)
      multiply_step<false>(shared, a, b, scales, step, step + STRIDE >= STEPS, sums);
  }
}

template <u32 PARTS>
float4 sum_of(const Fragment (&parts)[PARTS]) {
  float4 sum = parts[0][threadIdx.x % 32];
  #pragma unroll
  for (u32 part = 1; part < PARTS; ++part) sum = sum + parts[part][threadIdx.x % 32];
  return sum;
}

void store_fragment(u32 *c, u32 fragment, float4 sum) {
  const u32 lane = threadIdx.x % 32, tile = first_tile() + fragment / BANDS;
  const u32 row = first_row() + fragment % BANDS * 8 + lane % 4 * 2;
  if (is_in_n(tile)) store(c + u64(row) * (N / 2) + tile * 8 + lane / 4, row, sum);
}

// The warps that sum take turns at COUNT fragments.
template <u32 COUNT, class Work>
void share_out(u32 me, Work work) {
  #pragma unroll 1
  for (u32 first = 0; first < COUNT; first += SUMMING)
    if (COUNT % SUMMING == 0 || first + me < COUNT) work(first + me);
}

void sum_and_store(Shared &shared, u32 *c, u32 me) {
  wait_for_peers();
  #pragma unroll 1
  for (u32 batch = 0; batch < BATCHES; ++batch) {
    wait_for_batch(batch);
    share_out<BATCH * BANDS>(me, [&](u32 i) {
      const u32 fragment = batch * BATCH * BANDS + i, lane = threadIdx.x % 32;
      const float4 sum = sum_of(shared.by_warp[fragment]);
      if (SPLIT_K == 1) return store_fragment(c, fragment, sum);
      float4 &place = shared.by_slice[fragment / SPLIT_K][slice()][lane];
      shared.delivery.send(fragment % SPLIT_K, place, sum);
    });
  }
  if (SPLIT_K == 1) return;
  shared.delivery.wait();
  share_out<OWNED>(me, [&](u32 i) {
    const u32 fragment = i * SPLIT_K + slice();
    if (fragment < FRAGMENTS) store_fragment(c, fragment, sum_of(shared.by_slice[i]));
  });
}

extern "C" __global__ void __launch_bounds__(32 * WARPS, 1) CLUSTERED
hopper_mma(const uint4 *a, const u8 *b, const u8 *scales, u32 *c) {
  Shared &shared = checked_shared_memory<Shared>();
  const u32 warp = threadIdx.x / 32;
  if (SPLIT_K > 1 && threadIdx.x == 32 * WARPS - 1)
    shared.delivery.expect(ceil_div(FRAGMENTS - least(FRAGMENTS, slice()), SPLIT_K) * SPLIT_K);
  announce_deliveries();
  if (!STREAMS || warp < K_WARPS) multiply_slice(shared, a, b, scales, warp);
  if (!STREAMS || warp >= K_WARPS) sum_and_store(shared, c, warp - (WARPS - SUMMING));
}
"""


HOPPER_RING = r"""
// The wgmma kernel goes through K in steps of 128. Its first QUANT_WARPS warps, the feeders, copy
// each step of A and B into a ring in shared memory, and quantise A there.
constexpr u32 STEPS = ceil_div(K, 128 * SPLIT_K);
// A short loop is unrolled, which turns its addresses into constants. With few bands, the
// assembler would then wait after every wgmma.
constexpr u32 UNROLLED = STEPS <= 8 && BANDS > 4 ? STEPS : 1;

// All is in lines of 128 bytes. Within one, 16-byte pieces are moved about by XOR, so that the
// eight lanes that read at once use different banks.
using Line = uint4[8];
struct Stage {
  // As copied, [half][row] holds 64 values of a row. Quantised, it is wgmma's transposed operand:
  // piece 2t + h of [pair % 2][pair / 2 * 4 + word] holds, for the band's eight rows, half h of
  // that pair of that word of group t.
  Line a[BANDS][2][8];
  Line codes[TILES][8];
  u8 exponents[TILES / 2][256];
};
// The two values of a register of A go to pairs that lie in the same banks. Swapping the halves of
// one pair avoids that conflict, and costs the decoder less than it saves unless A is narrow.
constexpr bool SWAP = BANDS > 2;

struct Inbox {
  float4 shares[SPLIT_K > 1 ? OWNED * (SPLIT_K - 1) : 1][32];
  Delivery deliveries[TILES];
};
constexpr u32 ROOM = (SHARED_BYTES - sizeof(Inbox)) / (sizeof(Stage) + 2 * sizeof(Barrier));
constexpr u32 RING = least(least(STAGES, ROOM), STEPS), AHEAD = least(PREFETCH, STEPS);
static_assert(AHEAD <= RING, "these settings need a larger shared_bytes");
struct Shared {
  Stage stages[RING];
  Inbox inbox;
  Barrier filled[RING], multiplied[RING];
};

u32 place_in_ring(u32 step) { return RING == STEPS ? step : step % RING; }
u32 first_group(u32 step) { return (slice() * STEPS + step) * 4; }
bool is_in_k(u32 group) { return STEPS * SPLIT_K * 4 == GROUPS || group < GROUPS; }

// Where the slices can own equal numbers of bands, each takes the bands in an order of its own, in
// which it owns the same places. Then sharing out the sums needs no branch.
constexpr bool TAKE_TURNS = BANDS % SPLIT_K == 0;
u32 first_row_of(u32 band) {
  if (TAKE_TURNS) band = band / SPLIT_K * SPLIT_K + (band + slice()) % SPLIT_K;
  return first_row() + band * 8;
}

void meet_after_set_up() {
  asm volatile("barrier.sync 0;" ::: "memory");
  announce_deliveries();
}

template <class Work>
void for_my_bands(Work work) {
  const u32 warp = threadIdx.x / 32 % QUANT_WARPS;
  #pragma unroll
  for (u32 first = 0; first < BANDS; first += QUANT_WARPS)
    if (BANDS % QUANT_WARPS == 0 || first + warp < BANDS) work(first + warp);
}

void fetch_a(Stage &stage, const u8 *a, u32 step) {
  const u32 odd = threadIdx.x / 16 % 2, piece = threadIdx.x % 16;
  for_my_bands([&](u32 band) {
    const u32 row = first_row_of(band) + odd;
    const u8 *from = a + u64(row) * (K * 2) + (first_group(0) * 64 + piece * 16);
    uint4 *to = &stage.a[band][piece / 8][odd][piece % 8 ^ odd];
    #pragma unroll
    for (u32 i = 0; i < 8; i += 2)
      copy(to + i * 8, once(from + u64(i) * (K * 2)) + u64(step) * 256,
           is_in_m(row + i) && is_in_k(first_group(step) + piece / 4));
  });
}

void fetch_b(Stage &stage, const u8 *b, const u8 *scales, u32 step) {
  const u32 me = threadIdx.x, group = first_group(step);
  if (me < TILES * 8) {
    const u32 tile = first_tile() + me / 16 * 2;
    const u64 later = u64(STEPS % 2 ? group / 8 - first_group(0) / 8 : step / 2) * 256;
    copy(stage.exponents[0] + me * 16,
         once(scales + scale_block_offset(tile, first_group(0)) + me % 16 * 16) + later,
         is_in_n(tile) && is_in_k(group));
  }
  const u32 tile = first_tile() + me / 64;
  const u8 *from = b + u64(tile) * (GROUPS * 256) + (first_group(0) * 256 + me % 64 * 16);
  #pragma unroll
  for (u32 i = 0; i < TILES; i += QUANT_WARPS / 2)
    copy(stage.codes[i][0] + (me ^ me / 8 % 8),
         once(from + u64(i) * (GROUPS * 256)) + u64(step) * 1024,
         is_in_n(tile + i) && is_in_k(group + me / 16 % 4));
}

// Always two batches, so that their number says how far the copies have come.
void fetch(Shared &shared, const u8 *a, const u8 *b, const u8 *scales, u32 step) {
  if (step < STEPS) fetch_a(shared.stages[place_in_ring(step)], a, step);
  end_batch();
  if (step < STEPS) fetch_b(shared.stages[place_in_ring(step)], b, scales, step);
  end_batch();
}

// Lane 4g + t quantises group t of row g. Groups 2 and 3 start with their last two words.
void quantise_band(Shared &shared, u32 place, u32 band) {
  const u32 lane = threadIdx.x % 32, g = lane / 4, t = lane % 4;
  u32 pairs[16];
  #pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    const uint4 word = shared.stages[place].a[band][t / 2][g][(t % 2 * 4 ^ t / 2 * 2 ^ g % 2) ^ i];
    pairs[4 * i] = word.x, pairs[4 * i + 1] = word.y;
    pairs[4 * i + 2] = word.z, pairs[4 * i + 3] = word.w;
  }
  quantise(pairs);
  __syncwarp();
  // The transposing store puts K in B's order for nothing: each lane names where one value of one
  // group goes, for all eight rows.
  const u32 group = lane % 8 / 2, value = lane / 8 * 2 + lane % 2, pair = value % 4;
  const u32 half = value / 4 ^ (SWAP && pair % 2 == 0);
  const u32 first = shared_address(shared.stages[0].a[band]), offset = place * sizeof(Stage);
  #pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    const u32 line = pair % 2 * 8 + ((pair / 2 * 4 + group / 2 * 2) ^ i);
    const u32 to = once(first + line * 128 + (2 * group + half) * 16) + offset;
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], { %1, %2, %3, %4 };"
                 :: "r"(to), "r"(pairs[4 * i]), "r"(pairs[4 * i + 1]),
                    "r"(pairs[4 * i + 2]), "r"(pairs[4 * i + 3]) : "memory");
  }
}

// Step 0 has been asked for already.
void feed(Shared &shared, const u8 *a, const u8 *b, const u8 *scales) {
  meet_after_set_up();
  // Memory serves all blocks in one queue. This pause lets every first step go ahead of the rest.
  for (const u32 start = clock(); u32(clock()) - start < 900;) {}
  #pragma unroll
  for (u32 step = 1; step < AHEAD; ++step) fetch(shared, a, b, scales, step);
  #pragma unroll UNROLLED
  for (u32 step = 0; step < STEPS; ++step) {
    wait_for_all_but<2 * AHEAD - 1>();
    for_my_bands([&](u32 band) { quantise_band(shared, place_in_ring(step), band); });
    wait_for_all_but<2 * AHEAD - 2>();
    if (is_elected()) shared.filled[place_in_ring(step)].arrive();
    const u32 next = step + AHEAD;
    if (RING < STEPS && next >= RING && next < STEPS)
      shared.multiplied[next % RING].wait(next / RING - 1);
    fetch(shared, a, b, scales, next);
  }
}
"""


HOPPER_WGMMA = HOPPER_RING + r"""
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

// For many rows or a long K. Each warp after the feeders decodes one tile of B from the ring into
// its registers, and four of those together multiply by the ring's A with wgmma.
constexpr u32 THREADS = 32 * (QUANT_WARPS + TILES);
// A lane decodes a whole group of each row before it multiplies, if it has the registers.
constexpr u32 REGISTERS = 512 / (THREADS / 128) / 8 * 8;
constexpr u32 WORDS = BLOCK_M / 2 + 64 <= REGISTERS ? 4 : 1;

// Lane 4g + t takes group t of two neighbouring rows. For its neighbour in g they are in the
// tile's other half, and so in other banks.
u32 my_row_pair() { return threadIdx.x / 4 % 2 * 4 + threadIdx.x / 8 % 4; }

// With FOLD it gives up on a large scale. The four warps of a wgmma must run the same code, so each
// looks at the scales of all.
template <bool FOLD>
bool multiply_stage(Shared &shared, u32 step, u32 tile, float4 (&sums)[BANDS]) {
  shared.filled[place_in_ring(step)].wait(RING == STEPS ? 0 : step / RING);
  const Stage &stage = shared.stages[place_in_ring(step)];
  const u32 group = STEPS % 2 ? first_group(step) : step * 4;  // right modulo 8
  const uint4 ours = ((const uint4 *)stage.exponents)[tile / 4 * 32 + threadIdx.x % 32];
  const u32 t = threadIdx.x % 4, line = 2 * t + my_row_pair() / 4;
  const u32 my_byte = group / 4 % 2 * 2 + tile % 2;
  u32 words[4 / WORDS][2][WORDS], exponents[2];
  #pragma unroll
  for (u32 i = 0; i < 2; ++i) {
    const u32 row = 2 * my_row_pair() + i;
    exponents[i] = stage.exponents[tile / 2][t * 64 + row * 4 + my_byte];
    if (!is_in_k(first_group(step) + t)) exponents[i] = 0;  // the padding may be NaN
    const uint4 codes = stage.codes[tile][line][row % 8 ^ line];
    const u32 four[] = {codes.x, codes.y, codes.z, codes.w};
    #pragma unroll
    for (u32 word = 0; word < 4; ++word) words[word / WORDS][i][word % WORDS] = four[word];
  }
  // This lets wgmma see the feeders' stores. In their warps it would wait for every copy under way.
  fence_for_async();
  if (FOLD && has_large_scale(ours.x | ours.y | ours.z | ours.w, group)) return false;
  // The odd pair lies 1024 bytes on, and the next band 2048.
  const u64 a = descriptor(&shared.stages[0].a, 1024, 2048, false)
                + place_in_ring(step) * (sizeof(Stage) / 16);
  #pragma unroll
  for (u32 first = 0; first < 4; first += WORDS) {
    wait_for_products();
    u32 weights[2 * WORDS][4];
    decode<FOLD, SWAP>(words[first / WORDS], exponents, weights);
    #pragma unroll
    for (u32(&w)[4] : weights) pin(w);  // or the decoding would move in among the wgmmas
    begin_products();
    #pragma unroll
    for (u32 i = 0; i < 2 * WORDS; ++i)
      Wgmma<BANDS, true, true>::run(sums, weights[i],
                                    a + (i % 2 * 4 + first + i / 2) * sizeof(Line) / 16);
    commit_products();
  }
  if (RING < STEPS && step + RING < STEPS) {
    wait_for_products();
    if (is_elected()) shared.multiplied[step % RING].arrive();
  }
  return true;
}

u32 owner_of(u32 tile, u32 band) {
  return (band + (TAKE_TURNS ? slice() : tile * BANDS)) % SPLIT_K;
}
bool is_mine(u32 tile, u32 band) {
  return TAKE_TURNS ? band % SPLIT_K == 0 : owner_of(tile, band) == slice();
}

// Each warp sums with the warps that have its tile in the other blocks, and waits for no other.
void sum_and_store(Inbox &inbox, u32 *c, u32 tile, float4 (&sums)[BANDS]) {
  const u32 lane = threadIdx.x % 32;
  const auto share = [&](u32 band, u32 part) -> float4 & {
    return inbox.shares[(tile * BANDS + band) / SPLIT_K * (SPLIT_K - 1) + part][lane];
  };
  #pragma unroll
  for (u32 band = 0; band < BANDS; ++band) {
    if (is_mine(tile, band)) continue;
    const u32 owner = owner_of(tile, band), part = SPLIT_K == 2 ? 0 : slice() - (slice() > owner);
    inbox.deliveries[tile].send(owner, share(band, part), sums[band]);
  }
  const u32 row = first_row_of(0) + lane % 4 * 2;
  c += u64(row) * (N / 2) + (first_tile() + tile) * 8 + my_row_pair();
  if (SPLIT_K > 1) inbox.deliveries[tile].wait();
  #pragma unroll
  for (u32 band = 0; band < BANDS; ++band) {
    if (!is_mine(tile, band) || !is_in_n(first_tile() + tile)) continue;
    float4 sum = sums[band];
    #pragma unroll
    for (u32 part = 0; part + 1 < SPLIT_K; ++part) sum = sum + share(band, part);
    store(c + u64(band) * 8 * (N / 2), row + band * 8, sum);
  }
}

void set_up_barriers(Shared &shared, u32 tile) {
  u32 owned = 0;
  #pragma unroll
  for (u32 band = 0; band < BANDS; ++band) owned += is_mine(tile, band);
  if (SPLIT_K > 1) shared.inbox.deliveries[tile].expect(owned * (SPLIT_K - 1));
  #pragma unroll
  for (u32 first = 0; first < RING; first += TILES) {
    if (first + tile >= RING) break;
    shared.filled[first + tile].set_up(QUANT_WARPS);
    if (RING < STEPS) shared.multiplied[first + tile].set_up(TILES);
  }
}

void multiply_tile(Shared &shared, u32 *c, u32 tile) {
  if (is_elected()) set_up_barriers(shared, tile);
  __syncwarp();
  meet_after_set_up();
  wait_for_peers();
  float4 sums[BANDS] = {};
  pin(sums);
  u32 step = 0;
  #pragma unroll UNROLLED
  for (; step < STEPS; ++step)
    if (!multiply_stage<true>(shared, step, tile, sums)) break;
  #pragma unroll 1
  for (; step < STEPS; ++step) multiply_stage<false>(shared, step, tile, sums);
  wait_for_products();
  pin(sums);
  sum_and_store(shared.inbox, c, tile, sums);
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) CLUSTERED
hopper_wgmma(const u8 *a, const u8 *b, const u8 *scales, u32 *c) {
  Shared &shared = checked_shared_memory<Shared>();
  // The first copies go before all else: cold code runs at half speed, and a far jump is a miss.
  if (threadIdx.x < 32 * QUANT_WARPS) fetch(shared, a, b, scales, 0);
  const u32 warp = uniform(threadIdx.x / 32);
  if (warp >= QUANT_WARPS) multiply_tile(shared, c, (warp - QUANT_WARPS) % 16);
  else feed(shared, a, b, scales);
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


HOPPER_KERNELS = {"mma": HOPPER_MMA, "wgmma": HOPPER_WGMMA}


@cache
def build_hopper(kernel, **constants):
    """Compile one kernel for one shape."""
    module = build_cuda(HOPPER_FORMATS + HOPPER_SUMS + HOPPER_KERNELS[kernel], constants)
    return cuda_kernel(module, f"hopper_{kernel}", constants["shared_bytes"])


def hopper(data, *, kernel, **settings):
    a, _, _, b_shuffle, b_scales = data
    (m, k), n = a.shape, b_shuffle.shape[0]
    c = torch.empty(m, n, dtype=torch.bfloat16, device=a.device)
    function = build_hopper(kernel, m=m, n=n, k=k, **settings)
    block_m, block_n = settings["block_m"], settings["block_n"]
    grid = (math.ceil(m / block_m) * math.ceil(n / block_n), settings["split_k"], 1)
    if kernel == "mma":
        warps = min(settings["k_warps"] + settings["sum_warps"], 32)
    if kernel == "wgmma":
        warps = settings["quant_warps"] + block_n // 16
    tensors = (a.contiguous(), b_shuffle, b_scales, c)
    pointers = tuple(tensor.data_ptr() for tensor in tensors), (ctypes.c_void_p,) * len(tensors)
    stream = torch.cuda.current_stream().cuda_stream
    launch = (*grid, 32 * warps, 1, 1, settings["shared_bytes"], stream)
    cuda_result(*driver.cuLaunchKernel(function, *launch, pointers, 0))
    return c


# What most shapes use. A row of the table states only what differs.
COMMON = partial(hopper, kernel="mma", split_k=1)  # fmt: skip

# Settings by (m, n, k).
SETTINGS = {
    (8, 2112, 7168): partial(
        COMMON, block_m=8, block_n=144, split_k=8, k_warps=14, sum_warps=3, shared_bytes=72720,
    ),
    (16, 3072, 1536): partial(
        COMMON, block_m=16, block_n=32, k_warps=8, sum_warps=0, shared_bytes=18448,
    ),
    (64, 3072, 1536): partial(
        COMMON, kernel="wgmma", block_m=64, block_n=128, split_k=2, quant_warps=8, stages=8,
        prefetch=2, shared_bytes=221376,
    ),
    (256, 2880, 512): partial(
        COMMON, kernel="wgmma", block_m=64, block_n=128, quant_warps=8, stages=8, prefetch=2,
        shared_bytes=205504,
    ),
    (4, 2880, 512): partial(
        COMMON, block_m=8, block_n=16, k_warps=8, sum_warps=0, shared_bytes=4624,
    ),
    (16, 2112, 7168): partial(
        COMMON, block_m=16, block_n=144, split_k=8, k_warps=14, sum_warps=3, shared_bytes=141328,
    ),
    (32, 4096, 512): partial(
        COMMON, block_m=16, block_n=32, k_warps=8, sum_warps=0, shared_bytes=18448,
    ),
    (32, 2880, 512): partial(
        COMMON, block_m=16, block_n=48, k_warps=8, sum_warps=0, shared_bytes=27664,
    ),
    (64, 7168, 2048): partial(
        COMMON, kernel="wgmma", block_m=64, block_n=128, split_k=2, quant_warps=8, stages=8,
        prefetch=2, shared_bytes=221376,
    ),
    (256, 3072, 1536): partial(
        COMMON, kernel="wgmma", block_m=64, block_n=192, split_k=2, quant_warps=8, stages=6,
        prefetch=2, shared_bytes=206016,
    ),
}  # fmt: skip


def settings_for(m, n, k):
    if (m, n, k) in SETTINGS:
        return SETTINGS[(m, n, k)]
    if m <= 8 and k >= 7168:
        return partial(
            COMMON, block_m=8, block_n=144, split_k=8, k_warps=14, sum_warps=3, shared_bytes=72720,
        )  # fmt: skip
    if m <= 8:
        return partial(
            COMMON, block_m=8, block_n=16, k_warps=8, sum_warps=0, shared_bytes=4624,
        )  # fmt: skip
    if m <= 16 and k >= 7168:
        return partial(
            COMMON, block_m=16, block_n=144, split_k=8, k_warps=14, sum_warps=3,
            shared_bytes=141328,
        )  # fmt: skip
    if m <= 16:
        return partial(
            COMMON, block_m=16, block_n=32, k_warps=8, sum_warps=0, shared_bytes=18448,
        )  # fmt: skip
    if m == 32 and k == 512:
        return partial(
            COMMON, block_m=16, block_n=32, k_warps=8, sum_warps=0, shared_bytes=18448,
        )  # fmt: skip
    if m >= 256 and k >= 1024:
        return partial(
            COMMON, kernel="wgmma", block_m=64, block_n=192, split_k=2, quant_warps=8, stages=6,
            prefetch=2, shared_bytes=206016,
        )  # fmt: skip
    if m >= 33 and k >= 1024:
        return partial(
            COMMON, kernel="wgmma", block_m=64, block_n=128, split_k=2, quant_warps=8, stages=8,
            prefetch=2, shared_bytes=221376,
        )  # fmt: skip
    if m >= 33:
        return partial(
            COMMON, kernel="wgmma", block_m=64, block_n=128, quant_warps=8, stages=8, prefetch=2,
            shared_bytes=205504,
        )  # fmt: skip
    return partial(
        COMMON, block_m=32, block_n=32, k_warps=8, sum_warps=0, shared_bytes=36880,
    )  # fmt: skip


def custom_kernel(data):
    m, k = data[0].shape
    n = data[1].shape[0]
    run = settings_for(m, n, k)
    return run(data)
