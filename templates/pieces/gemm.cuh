// C = A B for each plane, in fp16, with one fp32 sum an element that runs along K.
//
// A block stays on its SM and takes tiles of 128 by 256. One thread loads A and B into a ring, and
// two warpgroups each multiply 64 rows. A cluster's blocks lie one below the other and share B.
#pragma once
#include "fragments.cuh"

namespace gemm {

// Knobs: the variant's values take the place of these three.
constexpr u32 GEMM_STAGES = 4;
constexpr u32 GEMM_CLUSTER = 2;
constexpr u32 GEMM_BAND = 8;  // rows of tiles that are worked on together, to share B in L2

constexpr u32 TILE_ROWS = 128 * GEMM_CLUSTER, TILE_COLUMNS = 256;  // of a cluster

struct Stage { Box<64> a[2], b[4]; };
struct Shared {
  Outbox<2> outboxes[8];
  Ring<Stage, GEMM_STAGES, GEMM_CLUSTER> ring;
};

struct Tiling {
  u32 planes, down, across, steps;

  __host__ __device__ u32 tiles() const { return planes * down * across; }
  // Of this block's part of a tile.
  __device__ Corner corner(u32 tile) const {
    const u32 plane = tile / (down * across), in_plane = tile % (down * across);
    const u32 top = in_plane / (GEMM_BAND * across) * GEMM_BAND, in_band = in_plane - top * across;
    const u32 height = min(GEMM_BAND, down - top);
    return {plane, (top + in_band % height) * TILE_ROWS + blockIdx.x % GEMM_CLUSTER * 128,
            in_band / height * TILE_COLUMNS};
  }
  template <class Work>
  __device__ void for_my_tiles(Work work) const {
    for (u32 tile = blockIdx.x / GEMM_CLUSTER; tile < tiles(); tile += gridDim.x / GEMM_CLUSTER)
      work(corner(tile));
  }
};

template <bool K_BY_N>
__device__ void load_tiles(Shared &shared, const CUtensorMap &a, const CUtensorMap &b,
                           Tiling tiling) {
  u32 turn = 0;
  tiling.for_my_tiles([&](Corner at) {
    for (u32 k = 0; k < 64 * tiling.steps; k += 64)
      shared.ring.load(turn++, [&](Stage &stage, Barrier &landed) {
        for (u32 i = 0; i < 2; ++i) load_box(stage.a[i], a, {at.plane, at.row + 64 * i, k}, landed);
        for (u32 part = 0; part < 4; part += GEMM_CLUSTER) {
          const u32 i = part + blockIdx.x % GEMM_CLUSTER, n = at.column + 64 * i;
          const Corner from = K_BY_N ? Corner{at.plane, k, n} : Corner{at.plane, n, k};
          load_box<GEMM_CLUSTER>(stage.b[i], b, from, landed);
        }
      });
  });
}

template <bool K_BY_N, bool IS_FIRST>
__device__ void start_step(Shared &shared, u32 turn, u32 group, float4 (&sums)[32]) {
  const Stage &stage = shared.ring.wait_until_filled(turn);
  begin_products();
  Wgmma<32, !IS_FIRST, K_BY_N>::run(sums, operand(stage.a + group, 0), operand<K_BY_N>(stage.b, 0));
  #pragma unroll
  for (u32 i = 1; i < 4; ++i)
    Wgmma<32, true, K_BY_N>::run(sums, operand(stage.a + group, i), operand<K_BY_N>(stage.b, i));
  commit_products();
  if (!IS_FIRST) wait_for_products<1>(), shared.ring.release(turn - 1);
}

// A tile's results stay in registers, and leave during the first four steps of the next tile.
template <bool K_BY_N>
__device__ void multiply_tiles(Shared &shared, const CUtensorMap &c, Tiling tiling, u32 warp) {
  float4 sums[32];
  Fragment results[16];
  Corner earlier = {};
  const auto store_quarter = [&](u32 i) {
    const Corner to = {earlier.plane, earlier.row + 16 * warp, earlier.column + 64 * i};
    shared.outboxes[warp].store(i, results + 4 * i, c, to);
  };
  u32 turn = 0;
  tiling.for_my_tiles([&](Corner at) {
    const bool has_earlier = turn > 0;
    start_step<K_BY_N, true>(shared, turn++, warp / 4, sums);
    #pragma unroll
    for (u32 i = 0; i < 4; ++i) {
      if (i > 0) start_step<K_BY_N, false>(shared, turn++, warp / 4, sums);
      if (has_earlier) store_quarter(i);
    }
    #pragma unroll 1
    for (u32 step = 4; step < tiling.steps; ++step)
      start_step<K_BY_N, false>(shared, turn++, warp / 4, sums);
    wait_for_products();
    pin(sums);
    shared.ring.release(turn - 1);
    pack(results, sums);
    earlier = at;
  });
  #pragma unroll
  for (u32 i = 0; i < 4; ++i) store_quarter(i);
  wait_for_stores();
}

template <bool K_BY_N>
__global__ void __launch_bounds__(384, 1) __cluster_dims__(GEMM_CLUSTER, 1, 1)
gemm_kernel(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
            const __grid_constant__ CUtensorMap c, Tiling tiling) {
  Shared &shared = shared_memory<Shared>();
  if (threadIdx.x == 0) shared.ring.set_up(1, 8);
  sync_blocks<GEMM_CLUSTER>();
  if (const u32 warp = uniform(threadIdx.x / 32); warp < 8) {
    take_registers<232>();
    multiply_tiles<K_BY_N>(shared, c, tiling, warp);
  } else {
    give_up_registers<40>();
    if (warp == 8 && is_elected()) load_tiles<K_BY_N>(shared, a, b, tiling);
  }
  sync_blocks<GEMM_CLUSTER>();
}

// B is K by N, or else it is stored transposed, as N by K.
template <bool K_BY_N>
void multiply(Planes a, Planes b, Planes c) {
  const u32 steps = ceil_div(a.columns, 64);  // any that are added multiply zeros
  const Tiling tiling = {u32(c.count), ceil_div(c.rows, TILE_ROWS),
                         ceil_div(c.columns, TILE_COLUMNS), steps < 4 ? 4 : steps};
  launch_persistent<Shared, gemm_kernel<K_BY_N>, GEMM_CLUSTER>(
      tiling.tiles(), 384, map_of(a, 1, 64), map_of(b, 1, 64), map_of(c, 1, 16), tiling);
}

}  // namespace gemm
