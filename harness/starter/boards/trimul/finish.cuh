// The last pass: layer norm over the channels, the output gate, and the projection back to DIM.
//
// One thread loads slabs of the product and their gates. Warpgroups take them in turn, work on them
// in registers, and multiply by weights that stay in shared memory.
#pragma once
#include "layout.cuh"

namespace finish {

// A knob: the variant's value takes the place of this one.
constexpr u32 FINISH_STAGES = 3;  // slabs under way for each warpgroup, if there is room

struct Stage {
  Box<64> channels[2];
  Gates gates;
};
constexpr u32 CHUNKS = DIM / 128;
struct Weights { Box<64> boxes[CHUNKS][2][2]; };  // [128 outputs][64 channels][64 outputs]

constexpr u32 FREE = SHARED_LIMIT - 2048 - sizeof(Weights);
constexpr u32 GROUPS = DIM <= 384 ? 2 : 1, OUTBOXES = DIM <= 512 ? 2 : 1;
constexpr u32 ROOM = (FREE / GROUPS - 4 * sizeof(Outbox<OUTBOXES>)) / sizeof(Stage);

struct Shared {
  Outbox<OUTBOXES> outboxes[4 * GROUPS];
  Ring<Weights, 1> weights;
  Ring<Stage, GROUPS * least(FINISH_STAGES, ROOM)> slabs;
};

struct Arguments {
  Shape shape;
  const Gates *gates;
  const float *norm_weight, *norm_bias;
  float epsilon;
};

__device__ inline void load(Shared &shared, const Arguments &in, const CUtensorMap &weights,
                            const CUtensorMap &product) {
  shared.weights.load(0, [&](Weights &stage, Barrier &landed) {
    for (u32 i = 0; i < 4 * CHUNKS; ++i)
      load_box(stage.boxes[i / 4][i / 2 % 2][i % 2], weights,
               {0, i / 4 * 128 + i % 2 * 64, i / 2 % 2 * 64}, landed);
  });
  for (u32 turn = 0, index = blockIdx.x; index < in.shape.slabs(); ++turn, index += gridDim.x)
    shared.slabs.load(turn, [&](Stage &stage, Barrier &landed) {
      const Slab at = in.shape.slab(index);
      for (u32 i = 0; i < 2; ++i)
        load_box(stage.channels[i], product, {at.square * HIDDEN + 64 * i, at.row, at.column},
                 landed);
      load_bytes(stage.gates, in.gates[index], landed);
    });
}

// Four lanes hold a position's channels. Register `row` of a fragment, and the next but one, are
// for the same position.
__device__ inline void normalise_and_gate(Fragment (&fragments)[8], u32 row,
                                          const u32 (&gates)[GATE_WORDS], const Arguments &in) {
  float2 values[16];
  float sum = 0, squares = 0;
  #pragma unroll
  for (u32 band = 0; band < 16; ++band) {
    values[band] = __half22float2(as_halves(fragments[band / 2][band % 2 * 2 + row]));
    sum += values[band].x + values[band].y;
  }
  const float mean = sum_of_lanes<4>(sum) / HIDDEN;
  #pragma unroll
  for (float2 &v : values) {
    v = {v.x - mean, v.y - mean};
    squares += v.x * v.x + v.y * v.y;
  }
  const float factor = rsqrtf(sum_of_lanes<4>(squares) / HIDDEN + in.epsilon);
  #pragma unroll
  for (u32 band = 0; band < 16; ++band) {
    const u32 pair = 4 * band + threadIdx.x % 4;
    const float2 v = values[band];
    const float2 w = __ldg(reinterpret_cast<const float2 *>(in.norm_weight) + pair);
    const float2 b = __ldg(reinterpret_cast<const float2 *>(in.norm_bias) + pair);
    const u32 normalised = pack(v.x * factor * w.x + b.x, v.y * factor * w.y + b.y);
    fragments[band / 2][band % 2 * 2 + row] =
        as_word(__hmul2(as_halves(normalised), gate_pair(gates, 2 * band + row)));
  }
}

__device__ inline void finish_slabs(Shared &shared, const Arguments &in, const CUtensorMap &out,
                                    u32 warp) {
  const Weights &weights = shared.weights.wait_until_filled(0);
  for (u32 turn = warp / 4; blockIdx.x + turn * gridDim.x < in.shape.slabs(); turn += GROUPS) {
    Stage &stage = shared.slabs.wait_until_filled(turn);
    Fragment fragments[8];
    u32 gates[GATE_WORDS];
    #pragma unroll
    for (u32 i = 0; i < 2; ++i)
      read_fragments<true>(fragments + 4 * i, stage.channels[i], warp % 4 * 16);
    #pragma unroll
    for (u32 i = 0; i < GATE_WORDS; i += 4) {
      const uint4 four = stage.gates.words[i / 4][threadIdx.x % 128];
      gates[i] = four.x, gates[i + 1] = four.y, gates[i + 2] = four.z, gates[i + 3] = four.w;
    }
    shared.slabs.release(turn);
    #pragma unroll
    for (u32 row = 0; row < 2; ++row) normalise_and_gate(fragments, row, gates, in);
    #pragma unroll
    for (Fragment &fragment : fragments) pin(fragment);

    const Slab at = in.shape.slab(blockIdx.x + turn * gridDim.x);
    #pragma unroll 1
    for (u32 chunk = 0; chunk < CHUNKS; ++chunk) {
      float4 sums[16];
      begin_products();
      Wgmma<16, false>::run(sums, fragments[0], operand(weights.boxes[chunk][0], 0));
      #pragma unroll
      for (u32 i = 1; i < 8; ++i)
        Wgmma<16>::run(sums, fragments[i], operand(weights.boxes[chunk][i / 4], i % 4));
      commit_products();
      wait_for_products();
      pin(sums);
      #pragma unroll
      for (u32 i = 0; i < 2; ++i) {
        Fragment results[4];
        pack(results, sums + 8 * i);
        const Corner to = {at.square * in.shape.n + at.row, at.column + warp % 4 * 16,
                           128 * chunk + 64 * i};
        shared.outboxes[warp].store(i, results, out, to);
      }
    }
  }
  wait_for_stores();
}

__global__ void __launch_bounds__(128 * GROUPS + 128, 1)
finish_kernel(const __grid_constant__ CUtensorMap weights,
              const __grid_constant__ CUtensorMap product, const __grid_constant__ CUtensorMap out,
              const Arguments in) {
  Shared &shared = shared_memory<Shared>();
  if (threadIdx.x == 0) shared.weights.set_up(1, 1), shared.slabs.set_up(1, 4);
  __syncthreads();
  if (const u32 warp = uniform(threadIdx.x / 32); warp < 4 * GROUPS) {
    if (GROUPS > 1) take_registers<232>();
    finish_slabs(shared, in, out, warp);
  } else {
    if (GROUPS > 1) give_up_registers<40>();
    if (warp % 4 == 0 && is_elected()) load(shared, in, weights, product);
  }
}

inline void launch(half *weights, half *product, half *out, Arguments in) {
  const u64 n = in.shape.n;
  const Planes to_out = {weights + TO_OUT * HIDDEN * DIM, 1, DIM, HIDDEN, DIM * HIDDEN, HIDDEN};
  const Planes rows = {out, in.shape.batch * n, n, DIM, n * DIM, DIM};
  launch_persistent<Shared, finish_kernel>(
      in.shape.slabs(), 128 * GROUPS + 128, map_of(to_out, 1, 64),
      map_of(in.shape.channels(product), 64, 1), map_of(rows, 1, 16), in);
}

}  // namespace finish
