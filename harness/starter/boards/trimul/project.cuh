// The first pass: layer norm, the five projections, the mask and the gates.
//
// One warpgroup normalises slabs of x into shared memory. Two others each take a slab from there
// into their registers, and multiply it by all the weights, which one more thread loads.
#pragma once
#include "layout.cuh"

namespace project {

// Knobs: the variant's values take the place of these two.
constexpr u32 PREFETCH = 2;  // batches by which the requests to L2 run ahead
constexpr u32 WEIGHT_CLUSTER = 2;  // blocks that share their loads of weights

// A wider slab does not fit in registers. It stays in shared memory, where only one has room.
constexpr bool IN_REGISTERS = DIM <= 384;
constexpr u32 GROUPS = IN_REGISTERS ? 2 : 1, THREADS = 128 * (GROUPS + 2);
// A chunk is 128 sums a position: 64 channels of one side and their gates, or all output gates.
constexpr u32 CHUNKS = 5, STEPS = DIM / 64;

struct Normalised { Box<64> steps[STEPS]; };
struct Weights { Box<64> halves[2]; };
constexpr u32 ROOM =
    (SHARED_LIMIT - 2048 - GROUPS * (sizeof(Normalised) + 2 * sizeof(Box<64>))) / sizeof(Weights);
constexpr bool WEIGHTS_STAY = ROOM >= CHUNKS * STEPS;  // and are loaded only once
constexpr u32 CLUSTER = WEIGHTS_STAY ? 1 : WEIGHT_CLUSTER;

struct Shared {
  Box<64> outboxes[GROUPS][2];
  Ring<Normalised, GROUPS> slabs;
  Ring<Weights, least(ROOM, CHUNKS * STEPS), CLUSTER> weights;
};

struct Arguments {
  Shape shape;
  const float *x, *mask, *norm_weight, *norm_bias;
  Gates *gates;
  float scale;  // of both sides

  // All blocks make the same number of rounds, so the last slabs may lie past the end.
  __device__ u32 rounds() const { return ceil_div(shape.slabs(), gridDim.x * GROUPS); }
  __device__ u32 slab_in(u32 turn) const {
    return (turn / GROUPS * gridDim.x + blockIdx.x) * GROUPS + turn % GROUPS;
  }
};

__device__ inline void load_weights(Shared &shared, const CUtensorMap &map, u32 rounds) {
  for (u32 turn = 0; turn < (WEIGHTS_STAY ? 1 : rounds) * CHUNKS * STEPS; ++turn)
    shared.weights.load(turn, [&](Weights &stage, Barrier &landed) {
      const u32 chunk = turn / STEPS % CHUNKS, k = turn % STEPS * 64;
      for (u32 half = blockIdx.x % CLUSTER; half < 2; half += CLUSTER) {
        const Corner from = chunk < 4 ? Corner{half * LEFT_GATE + chunk / 2, chunk % 2 * 64, k}
                                      : Corner{OUT_GATE, half * 64, k};
        load_box<CLUSTER>(stage.halves[half], map, from, landed);
      }
    });
}

// LANES lanes share a position, with LOADS loads each. A lane loads for BATCH positions at once.
constexpr u32 LANES = DIM <= 256 ? 16 : 32, LOADS = DIM / 4 / LANES;
constexpr u32 BATCH = LOADS <= 3 ? 4 : LOADS == 4 ? 2 : 1, AT_ONCE = BATCH * 32 / LANES;

__device__ inline void normalise(float4 (&x)[LOADS]) {
  float sum = 0, squares = 0;
  #pragma unroll
  for (u32 i = 0; i < LOADS; ++i) sum += (x[i].x + x[i].y) + (x[i].z + x[i].w);
  const float mean = sum_of_lanes<LANES>(sum) * (1.0f / DIM);
  #pragma unroll
  for (float4 &v : x) {
    v = {v.x - mean, v.y - mean, v.z - mean, v.w - mean};
    squares = fmaf(v.x, v.x, fmaf(v.y, v.y, fmaf(v.z, v.z, fmaf(v.w, v.w, squares))));
  }
  const float factor = rsqrtf(sum_of_lanes<LANES>(squares) * (1.0f / DIM) + EPSILON);
  #pragma unroll
  for (float4 &v : x) v = {v.x * factor, v.y * factor, v.z * factor, v.w * factor};
}

__device__ inline void normalise_slabs(Shared &shared, const Arguments &in, u32 warp) {
  const u32 part = threadIdx.x % LANES, first_line = 16 * warp + threadIdx.x % 32 / LANES;
  float4 weight[LOADS], bias[LOADS];
  #pragma unroll
  for (u32 i = 0; i < LOADS; ++i) {
    weight[i] = reinterpret_cast<const float4 *>(in.norm_weight)[i * LANES + part];
    bias[i] = reinterpret_cast<const float4 *>(in.norm_bias)[i * LANES + part];
  }
  struct Positions { const float *start; u32 count; };  // those of a slab that exist
  const auto locate = [&](u32 turn) {
    const Slab at = in.shape.slab(in.slab_in(turn));
    return Positions{in.x + in.shape.position(at) * DIM,
                     at.square < in.shape.batch ? min(64, in.shape.n - at.column) : 0};
  };
  Positions next = locate(0);
  for (u32 turn = 0; turn < in.rounds() * GROUPS; ++turn) {
    const Positions now = next;
    next = locate(turn + 1);
    #pragma unroll 1
    for (u32 done = 0; done < 16; done += AT_ONCE) {
      const u32 ahead = done + least(PREFETCH * AT_ONCE, 16), wanted = 16 * warp + ahead % 16;
      const Positions later = ahead < 16 ? now : next;
      if (PREFETCH && wanted + AT_ONCE <= later.count && is_elected())
        prefetch_to_l2(later.start + wanted * DIM, AT_ONCE * DIM * sizeof(float));
      float4 x[BATCH][LOADS] = {};
      #pragma unroll
      for (u32 p = 0; p < BATCH; ++p) {
        const u32 line = first_line + done + p * 32 / LANES;
        const float4 *from = reinterpret_cast<const float4 *>(now.start + line * DIM) + part;
        #pragma unroll
        for (u32 i = 0; i < LOADS; ++i)
          if (line < now.count) x[p][i] = __ldcs(from + i * LANES);
      }
      #pragma unroll
      for (u32 p = 0; p < BATCH; ++p) normalise(x[p]);
      Normalised &slab = shared.slabs.wait_until_free(turn);
      #pragma unroll
      for (u32 p = 0; p < BATCH; ++p)
        #pragma unroll
        for (u32 i = 0; i < LOADS; ++i) {
          const float4 v = x[p][i], w = weight[i], b = bias[i];
          Box<64> &box = slab.steps[i * LANES / 16 + part / 16];
          uint4 &piece = box.at(first_line + done + p * 32 / LANES, part % 16 / 2);
          reinterpret_cast<uint2 *>(&piece)[part % 2] = {pack(v.x * w.x + b.x, v.y * w.y + b.y),
                                                         pack(v.z * w.z + b.z, v.w * w.w + b.w)};
        }
    }
    if (!IN_REGISTERS) fence_for_async();
    shared.slabs.filled[turn % GROUPS].arrive_as_warp();
  }
}

using Held = Fragment[IN_REGISTERS ? 4 * STEPS : 1];

__device__ inline void multiply_chunk(Shared &shared, u32 first_turn, const Held &held,
                                      const Normalised &slab, float4 (&sums)[16]) {
  #pragma unroll
  for (u32 step = 0; step < STEPS; ++step) {
    const Weights &stage = shared.weights.wait_until_filled(first_turn + step);
    begin_products();
    #pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      const auto multiply = [&](const auto &x) {
        if (step + i == 0) Wgmma<16, false>::run(sums, x, operand(stage.halves, i));
        else Wgmma<16>::run(sums, x, operand(stage.halves, i));
      };
      if constexpr (IN_REGISTERS) multiply(held[4 * step + i]);
      else multiply(operand(slab.steps + step, i));
    }
    commit_products();
    if (!WEIGHTS_STAY && step > 0)
      wait_for_products<1>(), shared.weights.release(first_turn + step - 1);
  }
  wait_for_products();
  pin(sums);
  if (!WEIGHTS_STAY) shared.weights.release(first_turn + STEPS - 1);
}

// Gates 64 channels, and stores them with a line for each channel. `factors` are for the thread's
// two positions: half of the mask times the scale.
__device__ inline void store_side(Box<64> &outbox, float4 (&sums)[16], const float (&factors)[2],
                                  const CUtensorMap &sides, Corner to, u32 warp) {
  const auto gated = [](float half_value, float halved_gate) {
    return fmaf(half_value, fast_tanh(halved_gate), half_value);
  };
  float4 values[8];
  #pragma unroll
  for (u32 band = 0; band < 8; ++band) {
    const float4 v = sums[band], gate = sums[8 + band];
    values[band] = {gated(v.x * factors[0], gate.x), gated(v.y * factors[0], gate.y),
                    gated(v.z * factors[1], gate.z), gated(v.w * factors[1], gate.w)};
  }
  Fragment fragments[4];
  pack(fragments, values);
  write_fragments<true>(fragments, outbox, warp % 4 * 16);
  fence_for_async();
  if (threadIdx.x % 128 == 0) wait_for_stores();  // frees the other outbox for the next chunk
  sync_warpgroup(warp / 4);
  if (threadIdx.x % 128 == 0) store_box(outbox, sides, to);
}

__device__ inline void store_gates(Gates &gates, const float4 (&sums)[16]) {
  u32 words[GATE_WORDS];
  #pragma unroll
  for (u32 band = 0; band < 16; ++band) encode_gates(words, band, sums[band]);
  #pragma unroll
  for (u32 i = 0; i < GATE_WORDS; i += 4)
    gates.words[i / 4][threadIdx.x % 128] = {words[i], words[i + 1], words[i + 2], words[i + 3]};
}

__device__ inline void project_slabs(Shared &shared, const Arguments &in, const CUtensorMap &sides,
                                     u32 warp) {
  const Shape shape = in.shape;
  for (u32 round = 0; round < in.rounds(); ++round) {
    const u32 turn = round * GROUPS + warp / 4, index = in.slab_in(turn);
    const Slab at = shape.slab(index);
    const bool exists = at.square < shape.batch;
    float factors[2] = {};
    #pragma unroll
    for (u32 i = 0; i < 2; ++i)
      if (const u32 line = warp % 4 * 16 + threadIdx.x % 32 / 4 + 8 * i;
          exists && at.column + line < shape.n)
        factors[i] = in.mask[shape.position(at) + line] * (in.scale / 2);

    Normalised &slab = shared.slabs.wait_until_filled(turn);
    Held held;
    if constexpr (IN_REGISTERS) {
      #pragma unroll
      for (u32 i = 0; i < STEPS; ++i) read_fragments(held + 4 * i, slab.steps[i], warp % 4 * 16);
      shared.slabs.release(turn);
    }
    #pragma unroll 1
    for (u32 chunk = 0; chunk < CHUNKS; ++chunk) {
      float4 sums[16];
      const u32 chunks_before = (WEIGHTS_STAY ? 0 : round * CHUNKS) + chunk;
      multiply_chunk(shared, chunks_before * STEPS, held, slab, sums);
      if (!exists) continue;
      const u32 plane = (chunk / 2 * shape.batch + at.square) * HIDDEN + chunk % 2 * 64;
      if (chunk == 4) store_gates(in.gates[index], sums);
      else store_side(shared.outboxes[warp / 4][chunk % 2], sums, factors, sides,
                      {plane, at.row, at.column}, warp);
    }
    if (!IN_REGISTERS) shared.slabs.release(turn);
  }
  wait_for_stores();
}

__global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1)
project_kernel(const __grid_constant__ CUtensorMap weights,
               const __grid_constant__ CUtensorMap sides, const Arguments in) {
  Shared &shared = shared_memory<Shared>();
  if (threadIdx.x == 0) shared.slabs.set_up(4, 4), shared.weights.set_up(1, 4 * GROUPS);
  sync_blocks<CLUSTER>();
  if (const u32 warp = uniform(threadIdx.x / 32); warp < 4 * GROUPS) {
    take_registers<192>();
    project_slabs(shared, in, sides, warp);
  } else if (warp < 4 * GROUPS + 4) {
    give_up_registers<104>();
    normalise_slabs(shared, in, warp % 4);
  } else {
    give_up_registers<24>();
    if (warp % 4 == 0 && is_elected()) load_weights(shared, weights, in.rounds());
  }
  sync_blocks<CLUSTER>();
}

inline void launch(half *weights, half *sides, Arguments in) {
  const Planes matrices = {weights, TO_OUT, HIDDEN, DIM, HIDDEN * DIM, DIM};
  launch_persistent<Shared, project_kernel, CLUSTER>(
      ceil_div(in.shape.slabs(), GROUPS * CLUSTER), THREADS, map_of(matrices, 1, 64),
      map_of(in.shape.channels(sides, 2), 64, 1), in);
}

}  // namespace project
