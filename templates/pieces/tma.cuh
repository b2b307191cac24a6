// The tensor copy engine (TMA), which moves boxes of 16-bit values to and from shared memory.
#pragma once
#include <cuda.h>
#include "barriers.cuh"

constexpr u32 SHARED_LIMIT = 227 * 1024;  // bytes that a block may have

// Lines of 64 values. Their 16-byte pieces are swizzled, so that eight lines use different banks.
template <u32 LINES>
struct alignas(1024) Box {
  uint4 lines[LINES][8];
  __device__ uint4 &at(u32 line, u32 piece) { return lines[line][piece ^ line % 8]; }
};

// A stack of matrices in global memory. Its strides count values, and are multiples of 8.
struct Planes {
  void *start;
  u64 count, rows, columns, plane_stride, row_stride;
};
struct Corner { u32 plane, row, column; };

// Describes boxes whose lines come from this many planes and rows. Past an edge of the planes, a
// load gives zeros and a store does nothing.
inline CUtensorMap map_of(Planes planes, u32 box_planes, u32 box_rows) {
  static const auto encode = [] {
    void *function = nullptr;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault);
    return reinterpret_cast<decltype(&cuTensorMapEncodeTiled)>(function);
  }();
  const cuuint64_t sizes[] = {planes.columns, planes.rows, planes.count};
  const cuuint64_t strides[] = {2 * planes.row_stride, 2 * planes.plane_stride};
  const cuuint32_t box[] = {64, box_rows, box_planes}, steps[] = {1, 1, 1};
  CUtensorMap map{};
  encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT16, 3, planes.start, sizes, strides, box, steps,
         CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
         CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return map;
}

// Starts a load whose bytes `landed` counts. It goes to the same place in all BLOCKS of a cluster.
template <u32 BLOCKS = 1, u32 LINES>
__device__ void load_box(Box<LINES> &box, const CUtensorMap &map, Corner at, Barrier &landed) {
  if constexpr (BLOCKS == 1)
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, { %2, %3, %4 }], [%5];"
                 :: "r"(shared_address(&box)), "l"(&map), "r"(at.column), "r"(at.row),
                    "r"(at.plane), "r"(landed.address()) : "memory");
  else
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, { %2, %3, %4 }], [%5], %6;"
                 :: "r"(shared_address(&box)), "l"(&map), "r"(at.column), "r"(at.row),
                    "r"(at.plane), "r"(landed.address()), "h"(uint16_t((1 << BLOCKS) - 1))
                 : "memory");
}

template <class Bytes>
__device__ void load_bytes(Bytes &to, const Bytes &from, Barrier &landed) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes"
               " [%0], [%1], %2, [%3];"
               :: "r"(shared_address(&to)), "l"(&from), "n"(sizeof(Bytes)), "r"(landed.address())
               : "memory");
}

__device__ inline void prefetch_to_l2(const void *from, u32 bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" :: "l"(from), "r"(bytes));
}

// The threads that wrote the box call `fence_for_async` first.
template <u32 LINES>
__device__ void store_box(const Box<LINES> &box, const CUtensorMap &map, Corner at) {
  asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, { %2, %3, %4 }], [%0];"
               "cp.async.bulk.commit_group;"
               :: "r"(shared_address(&box)), "l"(&map), "r"(at.column), "r"(at.row), "r"(at.plane)
               : "memory");
}

// Waits until the boxes of this thread's stores have been read, but for the last few.
template <u32 STORES_LEFT = 0>
__device__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" :: "n"(STORES_LEFT) : "memory");
}

// Stages that some warps fill and others read, in turns that count from 0. With several BLOCKS,
// each loads a part of a stage for all of them, so a stage is free only when all have read it.
template <class Stage, u32 SIZE, u32 BLOCKS = 1>
struct Ring {
  Stage stages[SIZE];
  Barrier filled[SIZE], emptied[SIZE];

  // By one thread, before `sync_blocks`.
  __device__ void set_up(u32 fillers, u32 reading_warps) {
    for (u32 i = 0; i < SIZE; ++i)
      filled[i].set_up(fillers), emptied[i].set_up(reading_warps * BLOCKS);
    publish_barriers();
  }
  __device__ Stage &wait_until_free(u32 turn) {
    emptied[turn % SIZE].wait(turn / SIZE - 1);
    return stages[turn % SIZE];
  }
  // `start(stage, landed)` starts this block's loads.
  template <class Start>
  __device__ void load(u32 turn, Start start) {
    Stage &stage = wait_until_free(turn);
    filled[turn % SIZE].arrive_expecting(sizeof(Stage));
    start(stage, filled[turn % SIZE]);
  }
  __device__ Stage &wait_until_filled(u32 turn) {
    filled[turn % SIZE].wait(turn / SIZE);
    return stages[turn % SIZE];
  }
  // By each reading warp.
  __device__ void release(u32 turn) {
    if constexpr (BLOCKS == 1) return emptied[turn % SIZE].arrive_as_warp();
    __syncwarp();
    if (threadIdx.x % 32 < BLOCKS) emptied[turn % SIZE].arrive_in(threadIdx.x % 32);
  }
};

// Waits for all threads of the cluster. No block may end while another can still signal it.
template <u32 BLOCKS>
__device__ void sync_blocks() {
  if constexpr (BLOCKS == 1) __syncthreads();
  else asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// Launches up to one block on each SM, with `Shared` as its memory, and none that saves no round.
// It is static, or all builds in a process would share `clusters`, and set up only one kernel.
template <class Shared, auto KERNEL, u32 BLOCKS = 1, class... Arguments>
static void launch_persistent(u32 clusters_of_work, u32 threads, Arguments... arguments) {
  static_assert(sizeof(Shared) <= SHARED_LIMIT, "these knobs need too much shared memory");
  static const u32 clusters = [] {
    cudaFuncSetAttribute(KERNEL, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(Shared));
    int processors;
    cudaDeviceGetAttribute(&processors, cudaDevAttrMultiProcessorCount, 0);
    return processors / BLOCKS;
  }();
  const u32 rounds = ceil_div(clusters_of_work, clusters);
  KERNEL<<<ceil_div(clusters_of_work, rounds) * BLOCKS, threads, sizeof(Shared)>>>(arguments...);
}
