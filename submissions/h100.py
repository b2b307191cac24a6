#!POPCORN leaderboard amd-mxfp4-mm
#!POPCORN gpu H100

# Rendered by Kettle, checksum 13d6d8b4ab72f4bd. Change the variant, not this file.
#
# One launch a call, tuned on an H100 with a cold cache.

import ctypes
import math
from functools import cache, partial

import torch
from cuda.bindings import driver, nvrtc

HOPPER_FORMATS = r"""
// Hopper has no FP4 matrix instruction, so both operands become bf16, which holds any MXFP4
// value exactly. The host defines the shape (M, N, K) and the settings as constants.
using u8 = unsigned char;
using u32 = unsigned;
using u64 = unsigned long long;

constexpr u32 ceil_div(u32 a, u32 b) { return (a + b - 1) / b; }
constexpr u32 least(u32 a, u32 b) { return a < b ? a : b; }
constexpr u32 GROUPS = K / 32;  // 32 values share a scale

// Arithmetic on two bf16 values in one register.
u32 multiply(u32 a, u32 b) { asm("mul.rn.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b)); return a; }
u32 larger(u32 a, u32 b) { asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b)); return a; }
u32 larger_size(u32 a, u32 b) {  // the sign of the result means nothing
  asm("max.xorsign.abs.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}
u32 multiply_add(u32 a, u32 b, u32 c) {
  asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
  return c;
}
u32 lows(u32 a, u32 b) { return __byte_perm(a, b, 0x5410); }
u32 highs(u32 a, u32 b) { return __byte_perm(a, b, 0x7632); }
constexpr u32 BOTH = 0x00010001, EXPONENTS = 0x7F80 * BOTH;
constexpr u32 SMALLEST_SCALE = 0x0040 * BOTH;  // 2^-127, a subnormal

// A product may take K in any order that both operands share. A word of B holds eight codes, and
// codes i and i + 4 lie 16 bits apart, so they are decoded together as "pair i". A is paired alike.

// ---- A: bf16 to the bf16 value that its MXFP4 code and scale stand for ----

u32 largest_size(uint4 x) { return larger_size(larger_size(x.x, x.y), larger_size(x.z, x.w)); }

// A quarter of the largest value's power of two, or half of it from a significand of 1.75 on.
u32 scale_for(u32 largest) {
  const u32 power = ((largest & 0x7FFF * BOTH) + 0x0020 * BOTH) & EXPONENTS;
  return larger(multiply(power, 0x3E80 * BOTH), SMALLEST_SCALE);
}

// e2m1 steps by half of a value's power of two, and never by less than half of the scale. Near 96
// times that power, bf16 has the same step. So adding and subtracting it rounds, ties to even.
// The sum overflows for values of 2^122 or more.
u32 round_pair(u32 x, u32 scale) {
  constexpr u32 PLUS_96 = 0x42C0 * BOTH, MINUS_96 = 0xC2C0 * BOTH;
  const u32 power = larger(x & EXPONENTS, scale);
  return multiply_add(power, MINUS_96, multiply_add(power, PLUS_96, x));
}

void quantise(uint4 eight_values, u32 scale, u32 (&pairs)[4]) {
  const auto [v01, v23, v45, v67] = eight_values;
  pairs[0] = round_pair(lows(v01, v45), scale);
  pairs[1] = round_pair(highs(v01, v45), scale);
  pairs[2] = round_pair(lows(v23, v67), scale);
  pairs[3] = round_pair(highs(v23, v67), scale);
}

// ---- B: codes and scales to bf16 ----
// B_shuffle is [N / 16 tiles][GROUPS][16 rows][16 bytes]. B_scale_sh is blocks of 256 bytes, each
// for two tiles and eight groups: [group % 4][16 rows][group / 4 % 2][tile % 2].

u64 scale_block_offset(u32 tile, u32 group) {
  return (u64(tile / 2) * ceil_div(GROUPS, 8) + group / 8) * 256;
}

u32 decode_scale(u32 four_scales, u32 tile, u32 group) {
  const u32 exponent = __byte_perm(four_scales, 0, 0x4440 + group / 4 % 2 * 2 + tile % 2);
  return max(exponent * (BOTH << 7), SMALLEST_SCALE);
}

// With its sign at bit 15 and its other bits at 8 to 6, a code reads as its value times 2^-126.
// That factor is undone on its own, because together with a scale over 2 it would overflow.
u32 scale_pair(u32 bits, u32 scale) {
  return multiply(multiply(bits & 0x81C0 * BOTH, 0x7E80 * BOTH), scale);
}

// Pairs 0 and 1 of a word (half 0), or pairs 2 and 3 (half 1).
void decode(u32 word, int half, u32 scale, u32 &first, u32 &second) {
  const u32 signs = half ? word : word << 8, sizes = half ? word >> 6 : word << 2;
  u32 bits;  // (signs & mask) | (sizes & ~mask): the second pair in place, the first 4 bits lower
  asm("lop3.b32 %0, %1, %2, %3, 0xCA;" : "=r"(bits) : "n"(0x8800 * BOTH), "r"(signs), "r"(sizes));
  first = scale_pair(bits << 4, scale);
  second = scale_pair(bits, scale);
}
"""


HOPPER_SUMS = r"""
// A block computes BLOCK_M by BLOCK_N of C. The SPLIT_K blocks of a cluster each take a slice of K.
constexpr u32 TILES = BLOCK_N / 16, BANDS = BLOCK_M / 8, BLOCKS_ALONG_N = ceil_div(N, BLOCK_N);

u32 first_row() { return M <= BLOCK_M ? 0 : blockIdx.x / BLOCKS_ALONG_N * BLOCK_M; }
u32 first_tile() { return (M <= BLOCK_M ? blockIdx.x : blockIdx.x % BLOCKS_ALONG_N) * TILES; }
u32 slice() { return SPLIT_K == 1 ? 0 : blockIdx.y; }
u32 shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

template <class Layout>
Layout &shared_memory() {
  static_assert(sizeof(Layout) <= SHARED_BYTES, "these settings need a larger shared_bytes");
  extern __shared__ __align__(1024) u8 bytes[];
  return *reinterpret_cast<Layout *>(bytes);
}

// B is the matrix unit's 16-row operand, so a small M wastes little. A fragment is the product of
// a band (8 rows of A) and a tile (16 rows of B), numbered band * TILES + tile. Lane 4g + t feeds
// in rows 2g and 2g + 1 of the tile and gets C's (x, z) at row 2t, columns 2g and 2g + 1, and
// (y, w) in the row below.
constexpr u32 FRAGMENTS = BANDS * TILES;

struct Fragment {
  float4 lanes[32];
  // The XOR spreads lanes with the same t over all banks, for `store_sums`.
  float4 &operator[](u32 lane) { return lanes[lane ^ lane / 8]; }
};

template <u32 PARTS, u32 COUNT>
float4 sum_of(Fragment (&parts)[PARTS][COUNT], u32 index, u32 lane) {
  float4 sum = parts[0][index][lane];
  #pragma unroll
  for (u32 part = 1; part < PARTS; ++part) {
    const float4 more = parts[part][index][lane];
    sum = {sum.x + more.x, sum.y + more.y, sum.z + more.z, sum.w + more.w};
  }
  return sum;
}

void store_pair(u32 *c, u32 row, u32 column, float left, float right) {
  u32 pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(right), "f"(left));
  if (M % BLOCK_M == 0 || row < M) c[u64(row) * (N / 2) + column / 2] = pair;
}

// Sum and store fragments `first` onwards. Neighbouring threads take neighbouring columns.
template <u32 THREADS, u32 PARTS, u32 COUNT>
void store_sums(u32 *c, Fragment (&parts)[PARTS][COUNT], u32 first) {
  #pragma unroll 1
  for (u32 item = threadIdx.x; item < COUNT * 32; item += THREADS) {
    const u32 g = item % 8, index = item / 8 % COUNT, t = item / 8 / COUNT;
    const u32 fragment = first + index, row = first_row() + fragment / TILES * 8 + 2 * t;
    const u32 column = (first_tile() + fragment % TILES) * 16 + 2 * g;
    if ((SPLIT_K > 1 && fragment >= FRAGMENTS) || (N % BLOCK_N && column >= N)) continue;
    const float4 sum = sum_of(parts, index, 4 * g + t);
    store_pair(c, row, column, sum.x, sum.z);
    store_pair(c, row + 1, column, sum.y, sum.w);
  }
}

// An mbarrier. Its phase ends once all arrivals, and all bytes that they announced, are in.
struct Barrier {
  u64 state;
  u32 address() { return shared_address(&state); }
  void set_up(u32 arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(address()), "r"(arrivals) : "memory");
  }
  void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(address()) : "memory");
  }
  void wait(u32 phase) {
    asm volatile("{ .reg .pred over; AGAIN: mbarrier.try_wait.parity.shared.b64 over, [%0], %1;"
                 "@!over bra AGAIN; }" :: "r"(address()), "r"(phase % 2) : "memory");
  }
};

// Each block of a cluster owns a run of fragments. The others write their fp32 shares of those
// straight into its shared memory, and it sums them in a fixed order: no atomics, no second launch.
struct Inbox {
  static constexpr u32 OWNED = ceil_div(FRAGMENTS, SPLIT_K);
  Fragment shares[SPLIT_K][OWNED];
  Barrier landed;

  // By one thread, before `announce`.
  void set_up() {
    if (SPLIT_K == 1) return;
    const u32 owned = min(OWNED, FRAGMENTS - min(FRAGMENTS, slice() * OWNED));
    const u32 bytes = owned * (SPLIT_K - 1) * sizeof(Fragment);
    landed.set_up(1);
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 "fence.mbarrier_init.release.cluster;"
                 :: "r"(landed.address()), "r"(bytes) : "memory");
  }
  // Every thread calls both, with the product in between, so the wait costs nothing.
  void announce() { if (SPLIT_K > 1) asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
  void wait_for_peers() { if (SPLIT_K > 1) asm volatile("barrier.cluster.wait;" ::: "memory"); }

  void send(u32 fragment, u32 lane, float4 share) {
    const u32 owner = fragment / OWNED;
    float4 &place = shares[slice()][fragment % OWNED][lane];
    if (SPLIT_K == 1 || owner == slice()) {
      place = share;
      return;
    }
    asm volatile(
        "{ .reg .b32 place, landed;"
        "mapa.shared::cluster.u32 place, %0, %2;"
        "mapa.shared::cluster.u32 landed, %1, %2;"
        "st.async.shared::cluster.mbarrier::complete_tx::bytes.v4.f32"
        "  [place], { %3, %4, %5, %6 }, [landed]; }"
        :: "r"(shared_address(&place)), "r"(landed.address()), "r"(owner),
           "f"(share.x), "f"(share.y), "f"(share.z), "f"(share.w) : "memory");
  }

  template <u32 THREADS>
  void store(u32 *c) {
    __syncthreads();
    if (SPLIT_K > 1)
      asm volatile("{ .reg .pred over; AGAIN:"
                   "mbarrier.try_wait.parity.acquire.cluster.shared.b64 over, [%0], 0;"
                   "@!over bra AGAIN; }" :: "r"(landed.address()) : "memory");
    store_sums<THREADS>(c, shares, slice() * OWNED);
  }
};

#if SPLIT_K > 1
#define CLUSTERED __cluster_dims__(1, SPLIT_K, 1)
#else
#define CLUSTERED
#endif
"""


HOPPER_MMA = r"""
// For few rows, where waiting for memory is most of the time. Each warp takes the whole block of
// C over its own 64 of K. It asks for all its data at once, straight into registers, and meets
// the other warps only to sum.
constexpr u32 THREADS = 32 * K_WARPS, STEPS = K / 64, STRIDE = K_WARPS * SPLIT_K;

struct Shared {
  Fragment by_warp[K_WARPS][FRAGMENTS];
  Inbox inbox;
};

void mma(float4 &sum, const u32 (&b)[4], const u32 *a) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32"
      "{ %0, %1, %2, %3 }, { %4, %5, %6, %7 }, { %8, %9 }, { %0, %1, %2, %3 };"
      : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
      : "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "r"(a[0]), "r"(a[1]));
}

// Lane 4g + t takes 16 values of the step's 64, which is half of a group: from row g of each
// band, and from rows 2g and 2g + 1 of each tile.
void multiply_step(const uint4 *a, const uint2 *b, const u8 *scales, u32 step, bool is_first,
                   Fragment (&sums)[FRAGMENTS]) {
  const u32 lane = threadIdx.x % 32, g = lane / 4, t = lane % 4, group = 2 * step + t / 2;
  uint4 values[BANDS][2];
  #pragma unroll
  for (u32 band = 0; band < BANDS; ++band) {
    const u32 row = first_row() + band * 8 + g;
    const uint4 *from = a + u64(M % BLOCK_M ? min(row, M - 1) : row) * (K / 8) + step * 8 + t * 2;
    values[band][0] = __ldg(from);
    values[band][1] = __ldg(from + 1);
  }
  uint2 codes[TILES][2] = {}, exponents[TILES] = {};
  b += u64(first_tile()) * (GROUPS * 32) + (group * 32 + g * 4 + t % 2);
  scales += scale_block_offset(0, group) + group % 4 * 64 + g * 8;
  #pragma unroll
  for (u32 i = 0; i < TILES; ++i) {
    if (N % BLOCK_N && i >= N / 16 % TILES && first_tile() + TILES > N / 16) continue;  // past N
    codes[i][0] = __ldg(b + u64(i) * (GROUPS * 32));
    codes[i][1] = __ldg(b + u64(i) * (GROUPS * 32) + 2);
    exponents[i] = __ldg((uint2 *)(scales + scale_block_offset(first_tile() + i, 0)));
  }

  u32 pairs[BANDS][2][4];
  #pragma unroll
  for (u32 band = 0; band < BANDS; ++band) {
    u32 largest = larger_size(largest_size(values[band][0]), largest_size(values[band][1]));
    largest = larger_size(largest, __shfl_xor_sync(~0u, largest, 1));  // the group's other half
    const u32 scale = scale_for(larger_size(largest, __byte_perm(largest, 0, 0x1032)));
    quantise(values[band][0], scale, pairs[band][0]);
    quantise(values[band][1], scale, pairs[band][1]);
  }

  #pragma unroll
  for (u32 i = 0; i < TILES; ++i) {
    const u32 even_scale = decode_scale(exponents[i].x, first_tile() + i, group);
    const u32 odd_scale = decode_scale(exponents[i].y, first_tile() + i, group);
    u32 weights[4][4];
    #pragma unroll
    for (u32 j = 0; j < 4; ++j) {  // word j / 2, half j % 2
      const uint2 even = codes[i][0], odd = codes[i][1];
      decode(j / 2 ? even.y : even.x, j % 2, even_scale, weights[j][0], weights[j][2]);
      decode(j / 2 ? odd.y : odd.x, j % 2, odd_scale, weights[j][1], weights[j][3]);
    }
    #pragma unroll
    for (u32 band = 0; band < BANDS; ++band) {
      // The sums stay in shared memory, which leaves the registers to the loads.
      float4 sum = is_first ? float4{} : sums[band * TILES + i][lane];
      #pragma unroll
      for (u32 j = 0; j < 4; ++j) mma(sum, weights[j], &pairs[band][j / 2][j % 2 * 2]);
      sums[band * TILES + i][lane] = sum;
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) CLUSTERED
hopper_mma(const uint4 *a, const uint2 *b, const u8 *scales, u32 *c) {
  auto &[by_warp, inbox] = shared_memory<Shared>();
  const u32 warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  if (threadIdx.x == 0) inbox.set_up();
  inbox.announce();

  #pragma unroll 1
  for (u32 round = 0; round < ceil_div(STEPS, STRIDE); ++round) {
    const u32 step = round * STRIDE + slice() * K_WARPS + warp;
    if (STEPS % STRIDE == 0 || step < STEPS)
      multiply_step(a, b, scales, step, round == 0, by_warp[warp]);
    else if (round == 0)
      for (Fragment &fragment : by_warp[warp]) fragment[lane] = {};
  }
  __syncthreads();

  if constexpr (SPLIT_K == 1) {
    store_sums<THREADS>(c, by_warp, 0);
  } else {
    inbox.wait_for_peers();
    #pragma unroll 1
    for (u32 i = warp; i < FRAGMENTS; i += K_WARPS) inbox.send(i, lane, sum_of(by_warp, i, lane));
    inbox.store<THREADS>(c);
  }
}
"""


HOPPER_WGMMA = r"""
// For many rows, where arithmetic counts. K goes by in steps of 128. The first QUANT_WARPS warps
// quantise A into a ring in shared memory. Each of the others decodes one tile of B into its
// registers, and four of those together multiply by the ring's stage with wgmma.
constexpr u32 THREADS = 32 * (QUANT_WARPS + TILES), STEPS = ceil_div(K, 128 * SPLIT_K);
constexpr u32 RING = least(STAGES, STEPS), AHEAD = least(PREFETCH, STEPS);

// wgmma's 128-byte swizzle: 16-byte piece p of row r lies at p ^ r % 8. Piece 2 * word + i of
// half h holds pair 2 * h + i of that word from each of the step's four groups.
struct StageOfA { uint4 pieces[2][BLOCK_M][8]; };
struct StageOfB { uint4 codes[4][16]; uint2 exponents[4][8]; };
struct Shared {
  StageOfA a[RING];
  StageOfB b[TILES][AHEAD];
  Inbox inbox;
  Barrier quantised[RING], multiplied[RING];
};

u32 first_group(u32 step) { return (slice() * STEPS + step) * 4; }
bool is_in_k(u32 group) { return STEPS * SPLIT_K * 4 == GROUPS || group < GROUPS; }

// Copies write zeros where not `inside`, so nothing past M or K is read, scale padding included.
// Eight neighbouring lanes must copy one 128-byte line to one row: scattered, it is far slower.
void copy(uint4 &to, const u8 *from, bool inside) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;"
               :: "r"(shared_address(&to)), "l"(from), "r"(inside ? 16 : 0) : "memory");
}
void copy(uint2 &to, const u8 *from, bool inside) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;"
               :: "r"(shared_address(&to)), "l"(from), "r"(inside ? 8 : 0) : "memory");
}
void end_batch() { asm volatile("cp.async.commit_group;" ::: "memory"); }
void wait_for_oldest_batch() {
  asm volatile("cp.async.wait_group %0;" :: "n"(AHEAD - 1) : "memory");
  __syncwarp();
}

// Both kinds of warp start their first copies before they wait for the barriers to be set up.
template <class Fetch>
void start(Shared &shared, Fetch fetch) {
  #pragma unroll 1
  for (u32 step = 0; step < AHEAD; ++step) {
    fetch(step);
    end_batch();
  }
  asm volatile("barrier.sync 0;" ::: "memory");
  shared.inbox.announce();
}

// ---- The warps that quantise A, a band at a time and in place ----

void quantise_band(StageOfA &stage, u32 band, u32 lane) {
  const u32 g = lane / 4, word = lane % 4, row = band * 8 + g;
  uint4 values[4];  // the same eight values of each group
  #pragma unroll
  for (u32 i = 0; i < 4; ++i) values[i] = stage.pieces[i / 2][row][(i % 2 ^ g % 2) * 4 + word];
  u32 pairs[4][4];
  #pragma unroll
  for (u32 i = 0; i < 4; i += 2) {  // two groups at once, one in each half of a register
    const u32 first = largest_size(values[i]), second = largest_size(values[i + 1]);
    u32 largest = larger_size(lows(first, second), highs(first, second));
    largest = larger_size(largest, __shfl_xor_sync(~0u, largest, 1));
    largest = larger_size(largest, __shfl_xor_sync(~0u, largest, 2));
    const u32 scales = scale_for(largest);
    quantise(values[i], lows(scales, scales), pairs[i]);
    quantise(values[i + 1], highs(scales, scales), pairs[i + 1]);
  }
  __syncwarp();
  #pragma unroll
  for (u32 i = 0; i < 4; ++i)
    stage.pieces[i / 2][row][(2 * word + i % 2) ^ g] = {
        pairs[0][i], pairs[1][i], pairs[2][i], pairs[3][i]};
}

void quantise_a(Shared &shared, const u8 *a, u32 warp, u32 lane) {
  // The blocks share out one early read of A, so that later steps find it in L2.
  constexpr u64 LINES = u64(M) * K / 64, BLOCKS = ceil_div(M, BLOCK_M) * BLOCKS_ALONG_N * SPLIT_K;
  const u64 line = threadIdx.x + (blockIdx.x * SPLIT_K + slice()) * (LINES / BLOCKS + 1);
  if (threadIdx.x <= LINES / BLOCKS && line < LINES)
    asm volatile("prefetch.global.L2 [%0];" :: "l"(a + line * 128));

  const auto for_my_bands = [&](auto work) {
    #pragma unroll
    for (u32 first = 0; first < BANDS; first += QUANT_WARPS)
      if (BANDS % QUANT_WARPS == 0 || first + warp < BANDS) work(first + warp);
  };
  const auto fetch = [&](u32 step) {
    for_my_bands([&](u32 band) {
      #pragma unroll
      for (u32 i = 0; i < 4; ++i) {
        const u32 odd = lane / 16, piece = lane % 16, row = band * 8 + 2 * i + odd;
        const u32 row_of_a = first_row() + row;
        copy(shared.a[step % RING].pieces[piece / 8][row][piece % 8 ^ odd * 4],
             a + u64(row_of_a) * (K * 2) + first_group(step) * 64 + piece * 16,
             (M % BLOCK_M == 0 || row_of_a < M) && is_in_k(first_group(step) + piece / 4));
      }
    });
  };
  start(shared, fetch);
  #pragma unroll 1
  for (u32 step = 0; step < STEPS; ++step) {
    wait_for_oldest_batch();
    for_my_bands([&](u32 band) { quantise_band(shared.a[step % RING], band, lane); });
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");  // lets wgmma see the stores
    __syncwarp();
    if (lane == 0) shared.quantised[step % RING].arrive();
    if (const u32 next = step + AHEAD; next < STEPS) {
      if (RING < STEPS && next >= RING) shared.multiplied[next % RING].wait(next / RING - 1);
      fetch(next);
    }
    end_batch();
  }
  shared.inbox.wait_for_peers();
}

// ---- The warps that decode B and multiply ----

void wgmma(float4 (&d)[8], const u32 (&b)[4], u64 a) {
  asm volatile(
      "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {"
      "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17,"
      "%18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
      "}, { %32, %33, %34, %35 }, %36, 1, 1, 1, 0;" :
      "+f"(d[0].x), "+f"(d[0].y), "+f"(d[0].z), "+f"(d[0].w),
      "+f"(d[1].x), "+f"(d[1].y), "+f"(d[1].z), "+f"(d[1].w),
      "+f"(d[2].x), "+f"(d[2].y), "+f"(d[2].z), "+f"(d[2].w),
      "+f"(d[3].x), "+f"(d[3].y), "+f"(d[3].z), "+f"(d[3].w),
      "+f"(d[4].x), "+f"(d[4].y), "+f"(d[4].z), "+f"(d[4].w),
      "+f"(d[5].x), "+f"(d[5].y), "+f"(d[5].z), "+f"(d[5].w),
      "+f"(d[6].x), "+f"(d[6].y), "+f"(d[6].z), "+f"(d[6].w),
      "+f"(d[7].x), "+f"(d[7].y), "+f"(d[7].z), "+f"(d[7].w) :
      "r"(b[0]), "r"(b[1]), "r"(b[2]), "r"(b[3]), "l"(a));
}

// Where wgmma finds A: the address in units of 16 bytes, 1024 bytes a band, the 128-byte swizzle.
u64 descriptor(const StageOfA &stage) {
  return (shared_address(&stage) & 0x3FFFF) / 16 | 1 << 16 | u64(1024 / 16) << 32 | u64(1) << 62;
}

// The XOR keeps the rows that eight neighbouring lanes read in different banks.
uint4 &codes_of(StageOfB &stage, u32 group, u32 row) {
  return stage.codes[group][row ^ group % 2 ^ group / 2 * 4];
}

// Lane 4g + t takes group t of each step, from rows 2g and 2g + 1 of the warp's tile.
void multiply_by_b(Shared &shared, const u8 *b, const u8 *scales, u32 my_tile, u32 lane) {
  const u32 g = lane / 4, t = lane % 4;
  // Past the edge of B, the last tile is read again. What comes of it is never stored.
  const u32 tile = min(first_tile() + my_tile, N / 16 - 1);
  const auto fetch = [&](u32 step) {
    StageOfB &stage = shared.b[my_tile][step % AHEAD];
    const u32 group = first_group(step);
    const u8 *from = b + u64(tile) * (GROUPS * 256) + group * 256 + lane * 16;
    copy(codes_of(stage, lane / 16, lane % 16), from, is_in_k(group));
    copy(codes_of(stage, lane / 16 + 2, lane % 16), from + 512, is_in_k(group + 2));
    copy(stage.exponents[lane / 8][lane % 8], scales + scale_block_offset(tile, group) + lane * 8,
         is_in_k(group + lane / 8));
  };
  start(shared, fetch);
  float4 sums[BANDS] = {};
  #pragma unroll 1
  for (u32 step = 0; step < STEPS; ++step) {
    wait_for_oldest_batch();
    StageOfB &stage = shared.b[my_tile][step % AHEAD];
    const uint4 even = codes_of(stage, t, 2 * g), odd = codes_of(stage, t, 2 * g + 1);
    const uint2 exponents = stage.exponents[t][g];
    const u32 even_scale = decode_scale(exponents.x, tile, first_group(step));
    const u32 odd_scale = decode_scale(exponents.y, tile, first_group(step));
    const u32 even_words[] = {even.x, even.y, even.z, even.w};
    const u32 odd_words[] = {odd.x, odd.y, odd.z, odd.w};
    const u64 a = descriptor(shared.a[step % RING]);
    #pragma unroll
    for (u32 half = 0; half < 2; ++half) {  // the second is decoded while the first multiplies
      u32 weights[4][4];
      #pragma unroll
      for (u32 word = 0; word < 4; ++word) {
        u32(&w)[4] = weights[word];
        decode(even_words[word], half, even_scale, w[0], w[2]);
        decode(odd_words[word], half, odd_scale, w[1], w[3]);
        // This keeps the compiler from moving the decoding in among the wgmmas.
        asm volatile("" : "+r"(w[0]), "+r"(w[1]), "+r"(w[2]), "+r"(w[3]) :: "memory");
      }
      if (half == 0) shared.quantised[step % RING].wait(step / RING);
      asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
      #pragma unroll
      for (u32 word = 0; word < 4; ++word)
        wgmma(sums, weights[word], a + half * BLOCK_M * 8 + word * 2);
      asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
    }
    __syncwarp();
    if (step + AHEAD < STEPS) fetch(step + AHEAD);
    end_batch();
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    if (RING < STEPS && lane == 0) shared.multiplied[step % RING].arrive();
  }
  shared.inbox.wait_for_peers();
  #pragma unroll
  for (u32 band = 0; band < BANDS; ++band) {
    float4 &sum = sums[band];  // not to be read before the last wait
    asm volatile("" : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w) :: "memory");
    shared.inbox.send(band * TILES + my_tile % TILES, lane, sum);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) CLUSTERED
hopper_wgmma(const u8 *a, const u8 *b, const u8 *scales, u32 *c) {
  Shared &shared = shared_memory<Shared>();
  // The shuffle tells the compiler that a whole warp takes the same branch.
  const u32 warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  if (threadIdx.x == THREADS - 32) {
    #pragma unroll
    for (u32 stage = 0; stage < RING; ++stage) {
      shared.quantised[stage].set_up(QUANT_WARPS);
      if (RING < STEPS) shared.multiplied[stage].set_up(TILES);
    }
    shared.inbox.set_up();
  }
  __syncwarp();
  if (warp < QUANT_WARPS) quantise_a(shared, a, warp, lane);
  else multiply_by_b(shared, b, scales, warp - QUANT_WARPS, lane);
  shared.inbox.store<THREADS>(c);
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
    warps = settings["k_warps"] if kernel == "mma" else settings["quant_warps"] + block_n // 16
    tensors = (a.contiguous(), b_shuffle, b_scales, c)
    pointers = tuple(tensor.data_ptr() for tensor in tensors), (ctypes.c_void_p,) * len(tensors)
    stream = torch.cuda.current_stream().cuda_stream
    launch = (*grid, 32 * warps, 1, 1, settings["shared_bytes"], stream)
    cuda_result(*driver.cuLaunchKernel(function, *launch, pointers, 0))
    return c


# Settings by (m, n, k).
SETTINGS = {
    (8, 2112, 7168): partial(
        hopper, kernel="mma", block_m=8, block_n=144, split_k=8, k_warps=14, shared_bytes=72720,
    ),
    (16, 3072, 1536): partial(
        hopper, kernel="mma", block_m=16, block_n=32, split_k=1, k_warps=8, shared_bytes=18448,
    ),
    (64, 3072, 1536): partial(
        hopper, kernel="wgmma", block_m=64, block_n=128, split_k=2, quant_warps=8, stages=8,
        prefetch=2, shared_bytes=184464,
    ),
    (256, 2880, 512): partial(
        hopper, kernel="wgmma", block_m=64, block_n=128, split_k=1, quant_warps=8, stages=8,
        prefetch=2, shared_bytes=184464,
    ),
    (4, 2880, 512): partial(
        hopper, kernel="mma", block_m=8, block_n=16, split_k=1, k_warps=8, shared_bytes=4624,
    ),
    (16, 2112, 7168): partial(
        hopper, kernel="mma", block_m=16, block_n=144, split_k=8, k_warps=14, shared_bytes=141328,
    ),
    (32, 4096, 512): partial(
        hopper, kernel="mma", block_m=32, block_n=32, split_k=1, k_warps=8, shared_bytes=36880,
    ),
    (32, 2880, 512): partial(
        hopper, kernel="mma", block_m=16, block_n=48, split_k=1, k_warps=8, shared_bytes=27664,
    ),
    (64, 7168, 2048): partial(
        hopper, kernel="wgmma", block_m=64, block_n=128, split_k=2, quant_warps=8, stages=8,
        prefetch=2, shared_bytes=184464,
    ),
    (256, 3072, 1536): partial(
        hopper, kernel="wgmma", block_m=64, block_n=192, split_k=2, quant_warps=8, stages=6,
        prefetch=2, shared_bytes=178288,
    ),
}  # fmt: skip


def settings_for(m, n, k):
    if (m, n, k) in SETTINGS:
        return SETTINGS[(m, n, k)]
    if m <= 8 and k >= 7168:
        return partial(
            hopper, kernel="mma", block_m=8, block_n=144, split_k=8, k_warps=14, shared_bytes=72720,
        )  # fmt: skip
    if m <= 8:
        return partial(
            hopper, kernel="mma", block_m=8, block_n=16, split_k=1, k_warps=8, shared_bytes=4624,
        )  # fmt: skip
    if m <= 16 and k >= 7168:
        return partial(
            hopper, kernel="mma", block_m=16, block_n=144, split_k=8, k_warps=14,
            shared_bytes=141328,
        )  # fmt: skip
    if m <= 16:
        return partial(
            hopper, kernel="mma", block_m=16, block_n=32, split_k=1, k_warps=8, shared_bytes=18448,
        )  # fmt: skip
    if m >= 256 and k >= 1024:
        return partial(
            hopper, kernel="wgmma", block_m=64, block_n=192, split_k=2, quant_warps=8, stages=6,
            prefetch=2, shared_bytes=178288,
        )  # fmt: skip
    if m >= 33 and k >= 1024:
        return partial(
            hopper, kernel="wgmma", block_m=64, block_n=128, split_k=2, quant_warps=8, stages=8,
            prefetch=2, shared_bytes=184464,
        )  # fmt: skip
    if m >= 33:
        return partial(
            hopper, kernel="wgmma", block_m=64, block_n=128, split_k=1, quant_warps=8, stages=8,
            prefetch=2, shared_bytes=184464,
        )  # fmt: skip
    return partial(
        hopper, kernel="mma", block_m=32, block_n=32, split_k=1, k_warps=8, shared_bytes=36880,
    )  # fmt: skip


def custom_kernel(data):
    m, k = data[0].shape
    n = data[1].shape[0]
    run = settings_for(m, n, k)
    return run(data)
