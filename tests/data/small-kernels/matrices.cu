// Small kernels for the tensor cores, right and wrong. Each rounds x to a matrix A of 64 by 16
// small whole numbers, and means to add up A * A[:16]^T and A * A[16:32]^T.
#include <cuda_fp16.h>
#include <mma.h>

#include "cases.h"

using namespace nvcuda;
using u32 = unsigned;
using u64 = unsigned long long;

#define WARP (T / 32)
#define GROUP (T % 32 / 4)
#define PAIR (T % 4 * 2)
#define FOUR(letter, a) letter(a[0]), letter(a[1]), letter(a[2]), letter(a[3])

__device__ half element(const float* x, int row, int k) { return rintf(x[row * 16 + k] * 2); }

__device__ u32 pair(const float* x, int row, int k) {
    const half2 both{element(x, row, k), element(x, row, k + 1)};
    return *(const u32*)&both;
}

__device__ void fetch_a(const float* x, u32 (&a)[4]) {
    for (int i = 0; i < 4; ++i) a[i] = pair(x, WARP * 16 + GROUP + i % 2 * 8, PAIR + i / 2 * 8);
}

template <int STRIDE>
__device__ void fill(half (*tile)[STRIDE], const float* x) {
    for (int i = T; i < N; i += 128) tile[i / 16][i % 16] = element(x, i / 16, i % 16);
}

__device__ void store(float* out, const float (&d)[8]) {
    for (int i = 0; i < 8; ++i)
        out[(WARP * 16 + GROUP + i / 2 % 2 * 8) * 16 + i / 4 * 8 + PAIR + i % 2] = d[i];
}

__device__ u32 address_of(const void* place) { return __cvta_generic_to_shared(place); }

// mma.sync

__device__ void mma(float* d, const u32 (&a)[4], u32 b0, u32 b1) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32"
                 " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : FOUR("+f", d) : FOUR("r", a), "r"(b0), "r"(b1));
}

__device__ void multiply_registers(const float* x, float (&d)[8], bool swaps = false) {
    u32 a[4];
    fetch_a(x, a);
    const u32 given[] = {a[0], a[1 + swaps], a[2 - swaps], a[3]};
    for (int i = 0; i < 4; ++i)
        mma(d + i % 2 * 4, given, pair(x, i * 8 + GROUP, PAIR), pair(x, i * 8 + GROUP, PAIR + 8));
}

KERNEL(mma_from_registers, 1, 128) {
    float d[8] = {};
    multiply_registers(x, d);
    store(out, d);
}
KERNEL(mma_with_swapped_registers, 1, 128) {
    float d[8] = {};
    multiply_registers(x, d, true);
    store(out, d);
}
KERNEL(mma_after_lanes_have_left, 1, 128) {
    if (T >= 120) return;
    float d[8] = {};
    multiply_registers(x, d);
    store(out, d);
}
KERNEL(mma_with_stmatrix, 1, 128) {
    __shared__ alignas(16) half tile[64][16];
    float d[8] = {};
    multiply_registers(x, d);
    u32 pairs[4];
    for (int i = 0; i < 4; ++i) *(half2*)&pairs[i] = half2{d[2 * i], d[2 * i + 1]};
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1,%2,%3,%4};"
                 :: "r"(address_of(&tile[WARP * 16 + T % 16][T / 16 % 2 * 8])),
                    FOUR("r", pairs) : "memory");
    __syncthreads();
    for (int i = T; i < N; i += 128) out[i] = tile[i / 16][i % 16];
}

__device__ void ldmatrix(u32 (&to)[4], const half* row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : FOUR("=r", to) : "r"(address_of(row)) : "memory");
}

template <int STRIDE, bool HAS_BARRIER = true>
__device__ void by_ldmatrix(const float* x, float* out) {
    __shared__ alignas(16) half tile[64][STRIDE];
    fill(tile, x);
    if (HAS_BARRIER) __syncthreads();
    float d[8] = {};
    u32 a[4], b[4];
    ldmatrix(a, &tile[WARP * 16 + T % 16][T / 16 % 2 * 8]);
    for (int step = 0; step < 2; ++step) {
        ldmatrix(b, &tile[step * 16 + T % 16][T / 16 % 2 * 8]);
        mma(d, a, b[0], b[2]), mma(d + 4, a, b[1], b[3]);
    }
    store(out, d);
}

KERNEL(mma_with_ldmatrix, 1, 128) { by_ldmatrix<24>(x, out); }
KERNEL(ldmatrix_misaligned, 1, 128) { by_ldmatrix<20>(x, out); }
KERNEL(ldmatrix_without_barrier, 1, 128) { by_ldmatrix<16, false>(x, out); }

// wmma

template <int STRIDE>
__device__ void by_wmma(const float* x, float* out, int rows_of_a_warp = 16) {
    __shared__ alignas(32) half tile[64][STRIDE];
    fill(tile, x);
    __syncthreads();
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::col_major> b;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> d;
    wmma::fill_fragment(d, 0);
    wmma::load_matrix_sync(a, tile[WARP * 16], STRIDE);
    for (int step = 0; step < 2; ++step) {
        wmma::load_matrix_sync(b, tile[step * 16], STRIDE);
        wmma::mma_sync(d, a, b, d);
    }
    wmma::store_matrix_sync(out + WARP * rows_of_a_warp * 16, d, 16, wmma::mem_row_major);
}

// PTX asks for rows that are 32 bytes apart, but a GPU needs only 16.
KERNEL(wmma_padded_by_eight, 1, 128) { by_wmma<24>(x, out); }
KERNEL(wmma_padded_by_four, 1, 128) { by_wmma<20>(x, out); }
KERNEL(wmma_store_past_end, 1, 128) { by_wmma<16>(x, out, 17); }

// wgmma

enum Mistake { NONE, NO_FENCE, EARLY_READ, NO_PROXY_FENCE, NO_BARRIER, EARLY_REUSE, NO_SWIZZLE };

// Both steps go through one stage, which one warp fills in the 32-byte swizzle.
template <Mistake MISTAKE>
__device__ void by_wgmma(const float* x, float* out) {
    __shared__ alignas(256) half stage[16][16];
    const u64 b = (address_of(stage) & 0x3FFFF) / 16 | 1 << 16 | 16ull << 32 | 3ull << 62;
    u32 a[4];
    fetch_a(x, a);
    float d[8] = {};
#pragma unroll
    for (int step = 0; step < 2; ++step) {
        for (int i = T; i < 256 && WARP == 0; i += 32)
            stage[i / 16][i % 16 ^ (MISTAKE == NO_SWIZZLE ? 0 : i / 64 % 2 * 8)] =
                element(x, step * 16 + i / 16, i % 16);
        if (MISTAKE != NO_PROXY_FENCE) asm volatile("fence.proxy.async;" ::: "memory");
        if (MISTAKE != NO_BARRIER) __syncthreads();
        if (MISTAKE != NO_FENCE) asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
        asm volatile("wgmma.mma_async.sync.aligned.m64n16k16.f32.f16.f16"
                     " {%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9,%10,%11}, %12, 1, 1, 1, 0;"
                     : FOUR("+f", d), FOUR("+f", (d + 4)) : FOUR("r", a), "l"(b) : "memory");
        asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
        if (MISTAKE == EARLY_REUSE && step == 0) __syncthreads();
        else if (MISTAKE != EARLY_READ || step == 0)
            asm volatile("wgmma.wait_group.sync.aligned 0;"
                         : FOUR("+f", d), FOUR("+f", (d + 4)) :: "memory");
    }
    store(out, d);
}

KERNEL(wgmma_product, 1, 128) { by_wgmma<NONE>(x, out); }
// ptxas mends these two.
KERNEL(wgmma_without_its_fence, 1, 128) { by_wgmma<NO_FENCE>(x, out); }
KERNEL(wgmma_sums_read_early, 1, 128) { by_wgmma<EARLY_READ>(x, out); }
KERNEL(wgmma_without_proxy_fence, 1, 128) { by_wgmma<NO_PROXY_FENCE>(x, out); }
KERNEL(wgmma_without_barrier, 1, 128) { by_wgmma<NO_BARRIER>(x, out); }
KERNEL(wgmma_stage_reused_early, 1, 128) { by_wgmma<EARLY_REUSE>(x, out); }
KERNEL(wgmma_without_swizzle, 1, 128) { by_wgmma<NO_SWIZZLE>(x, out); }
// These could hang a GPU.
KERNEL(wgmma_in_a_small_block, 1, 64) { by_wgmma<NONE>(x, out); }
KERNEL(wgmma_in_two_warps, 1, 128) { if (WARP < 2) by_wgmma<NONE>(x, out); }
