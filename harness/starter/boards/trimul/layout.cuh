// What the passes hand each other. The build defines DIM, the width of the input.
#pragma once
#include "fragments.cuh"

// Knobs: the variant's values take the place of these two.
constexpr u32 GATE_BITS = 8;
constexpr bool ROWS_OUTERMOST = true;

constexpr u32 HIDDEN = 128;
constexpr float EPSILON = 1e-5f;  // of both layer norms

// The input is `batch` squares of n by n positions. A warpgroup takes a slab at a time: 64
// positions of one row, of which each of its warps has 16.
struct Slab { u32 square, row, column; };
struct Shape {
  u32 batch, n;

  __host__ __device__ u32 slabs_in_row() const { return ceil_div(n, 64); }
  __host__ __device__ u32 slabs() const { return batch * n * slabs_in_row(); }
  __device__ Slab slab(u32 index) const {
    const u32 row = index / slabs_in_row();
    return {row / n, row % n, index % slabs_in_row() * 64};
  }
  __device__ u64 position(Slab at) const { return (u64(at.square) * n + at.row) * n + at.column; }

  // A matrix for each square and channel, `copies` times over. Rows are padded to whole slabs.
  Planes channels(void *start, u32 copies = 1) const {
    const u64 count = copies * batch * HIDDEN, pitch = 64 * slabs_in_row();
    if (ROWS_OUTERMOST) return {start, count, n, n, pitch, count * pitch};
    return {start, count, n, n, n * pitch, pitch};
  }
};

// The fp16 weights: five projections to HIDDEN, each HIDDEN by DIM, and the one back to DIM.
enum Matrix : u32 { LEFT, RIGHT, LEFT_GATE, RIGHT_GATE, OUT_GATE, TO_OUT, MATRICES };

// A slab's output gates, in the order in which the threads of a warpgroup hold them.
// Eight bits count steps of 1/254, which is about as fine as bf16 is near 1.
constexpr u32 GATE_WORDS = 2 * GATE_BITS;  // of a thread
struct Gates { uint4 words[GATE_WORDS / 4][128]; };
constexpr float GATE_UNIT = GATE_BITS == 8 ? 256.0f / 254 : 1;  // a factor that `gate_pair` lacks

// A sigmoid is (1 + tanh(z / 2)) / 2, which takes the special function unit once instead of twice.
// The gates' weights are halved for that.
__device__ inline float fast_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}

__device__ inline void encode_gates(u32 (&words)[GATE_WORDS], u32 band, float4 halved) {
  const float t[] = {fast_tanh(halved.x), fast_tanh(halved.y), fast_tanh(halved.z),
                     fast_tanh(halved.w)};
  if constexpr (GATE_BITS == 8) {
    // Beside 2^23, a float's lowest byte is the rounded integer.
    const auto byte = [&](u32 i) { return __float_as_uint(fmaf(t[i], 127, 0x1p23f + 127)); };
    words[band] = __byte_perm(__byte_perm(byte(0), byte(1), 0x40),
                              __byte_perm(byte(2), byte(3), 0x40), 0x5410);
  } else {
    words[2 * band] = pack(0.5f + 0.5f * t[0], 0.5f + 0.5f * t[1]);
    words[2 * band + 1] = pack(0.5f + 0.5f * t[2], 0.5f + 0.5f * t[3]);
  }
}

__device__ inline half2 as_halves(u32 word) { return *reinterpret_cast<half2 *>(&word); }
__device__ inline u32 as_word(half2 halves) { return *reinterpret_cast<u32 *>(&halves); }

// The gates for one of a thread's 32 registers of fragments.
__device__ inline half2 gate_pair(const u32 (&words)[GATE_WORDS], u32 index) {
  if constexpr (GATE_BITS == 16) return as_halves(words[index]);
  // With 0x44 above it, a byte reads as 4 + byte / 256.
  const u32 both = __byte_perm(words[index / 2], 0x44, index % 2 ? 0x4342 : 0x4140);
  return __hsub2(as_halves(both), __float2half2_rn(4));
}

// The sum over each LANES neighbouring lanes.
template <u32 LANES>
__device__ float sum_of_lanes(float value) {
  #pragma unroll
  for (u32 other = LANES / 2; other > 0; other /= 2) value += __shfl_xor_sync(~0u, value, other);
  return value;
}
