// fp16 values on their way between boxes and wgmma's registers.
#pragma once
#include <cuda_fp16.h>
#define WGMMA_TYPE "f16"
#include "tma.cuh"
#include "wgmma.cuh"

// A warp's 16 rows by 16 columns, as wgmma takes them for A, and as two bands of sums give them.
using Fragment = u32[4];

__device__ inline u32 pack(float low, float high) {
  u32 both;
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
  return both;
}

template <u32 COUNT>
__device__ void pack(Fragment (&fragments)[COUNT], const float4 *sums) {
  #pragma unroll
  for (u32 band = 0; band < 2 * COUNT; ++band) {
    fragments[band / 2][band % 2 * 2] = pack(sums[band].x, sums[band].y);
    fragments[band / 2][band % 2 * 2 + 1] = pack(sums[band].z, sums[band].w);
  }
}

// The descriptor of 16 of K, in boxes whose lines run along K, or with TRANSPOSED, across it.
template <bool TRANSPOSED = false>
__device__ u64 operand(const Box<64> *boxes, u32 sixteenth) {
  return descriptor(boxes, TRANSPOSED ? sizeof(Box<64>) : 16, 1024, true)
         + sixteenth * (TRANSPOSED ? 128 : 2);
}

// This lane's address for the fragment at a row and a column. With TRANSPOSED, a line is a column.
template <bool TRANSPOSED, u32 LINES>
__device__ u32 fragment_address(Box<LINES> &box, u32 row, u32 column) {
  const u32 lane = threadIdx.x % 32;
  row += lane & 8, column += lane / 16 * 8;
  return shared_address(TRANSPOSED ? &box.at(column + lane % 8, row / 8)
                                   : &box.at(row + lane % 8, column / 8));
}

// Both move four fragments: 64 columns of the 16 rows from `row` on.
template <bool TRANSPOSED = false, u32 LINES>
__device__ void read_fragments(Fragment *fragments, Box<LINES> &box, u32 row) {
  #pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    const u32 from = fragment_address<TRANSPOSED>(box, row, 16 * i);
    Fragment &f = fragments[i];
    if constexpr (TRANSPOSED)
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 { %0, %1, %2, %3 }, [%4];"
                   : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3]) : "r"(from) : "memory");
    else
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 { %0, %1, %2, %3 }, [%4];"
                   : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3]) : "r"(from) : "memory");
  }
}
template <bool TRANSPOSED = false, u32 LINES>
__device__ void write_fragments(const Fragment *fragments, Box<LINES> &box, u32 row) {
  #pragma unroll
  for (u32 i = 0; i < 4; ++i) {
    const u32 to = fragment_address<TRANSPOSED>(box, row, 16 * i);
    const Fragment &f = fragments[i];
    if constexpr (TRANSPOSED)
      asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%4], { %0, %1, %2, %3 };"
                   :: "r"(f[0]), "r"(f[1]), "r"(f[2]), "r"(f[3]), "r"(to) : "memory");
    else
      asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], { %0, %1, %2, %3 };"
                   :: "r"(f[0]), "r"(f[1]), "r"(f[2]), "r"(f[3]), "r"(to) : "memory");
  }
}

// Where one warp's results wait for the copy engine. Its map has boxes of 16 rows.
template <u32 SIZE>
struct Outbox {
  Box<16> boxes[SIZE];

  __device__ void store(u32 turn, const Fragment *four, const CUtensorMap &map, Corner at) {
    if (threadIdx.x % 32 == 0) wait_for_stores<SIZE - 1>();
    __syncwarp();
    write_fragments(four, boxes[turn % SIZE], 0);
    fence_for_async();
    __syncwarp();
    if (threadIdx.x % 32 == 0) store_box(boxes[turn % SIZE], map, at);
  }
};
