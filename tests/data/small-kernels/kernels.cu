// Small CUDA kernels, right and wrong.
#include <cooperative_groups.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp8.h>
#include <cuda_pipeline.h>

#include "cases.h"

constexpr unsigned ALL = ~0u;

// Memory

KERNEL(copy, 4, 256) { out[I] = x[I]; }
KERNEL(ragged_copy, 11, 96) { if (I < N) out[I] = x[I]; }
KERNEL(write_past_end, 11, 96) { out[I] = x[I % N]; }
KERNEL(write_before_start, 4, 256) { out[I - 1] = x[I]; }
KERNEL(read_past_end, 4, 256) { out[I] = x[I] + x[I + 1]; }
KERNEL(read_far_away, 4, 256) { out[I] = x[I + (long(T == 7) << 38)]; }
KERNEL(vector_copy, 2, 128) { ((float4*)out)[I] = ((const float4*)x)[I]; }
KERNEL(misaligned_vector, 1, 128) { ((float4*)out)[I] = ((const float4*)(x + 1))[I]; }
KERNEL(two_dimensions, dim3(2, 4), dim3(16, 8)) {
    const int row = blockIdx.y * 8 + threadIdx.y, column = I;
    out[column * 32 + row] = x[row * 32 + column];
}
KERNEL(local_array, 1, 128) {
    float kept[8];
    for (int k = 0; k < 8; ++k) kept[(k + int(fabsf(x[0]) * 50)) % 8] = x[T * 8 + k];
    for (int k = 0; k < 8; ++k) out[T * 8 + k] = kept[(k + int(fabsf(x[0]) * 50)) % 8];
}

// Shared memory

KERNEL(reverse, 4, 256) {
    __shared__ float tile[256];
    tile[T] = x[I];
    __syncthreads();
    out[I] = tile[255 - T];
}
KERNEL(no_barrier, 4, 256) {
    __shared__ float tile[256];
    tile[T] = x[I];
    out[I] = tile[255 - T];
}
KERNEL(no_barrier_before_reuse, 1, 256) {
    __shared__ float tile[256];
    for (int start = 0; start < N; start += 256) {
        tile[T] = x[start + T];
        __syncthreads();
        out[start + T] = tile[255 - T];
    }
}
KERNEL(dynamic_reverse, 4, 256, 1024) {
    extern __shared__ float dynamic[];
    dynamic[T] = x[I];
    __syncthreads();
    out[I] = dynamic[255 - T];
}
KERNEL(dynamic_too_small, 4, 256, 256) {
    extern __shared__ float dynamic[];
    dynamic[T] = x[I];
    __syncthreads();
    out[I] = dynamic[255 - T];
}
KERNEL(shared_unset, 4, 256) {
    __shared__ float tile[256];
    if (T < 200) tile[T] = x[I];
    __syncthreads();
    out[I] = fmaxf(tile[255 - T], -9);
}
KERNEL(shared_counter, 1, 1024) {
    __shared__ int count;
    if (T == 0) count = 0;
    __syncthreads();
    if (x[T] > 0) atomicAdd(&count, 1);
    __syncthreads();
    out[T] = count;
}
KERNEL(shared_counter_without_atomic, 1, 1024) {
    __shared__ int count;
    if (T == 0) count = 0;
    __syncthreads();
    if (x[T] > 0) ++count;
    __syncthreads();
    out[T] = count;
}
KERNEL(all_write_one_value, 4, 256) {
    __shared__ float first;
    first = x[0];
    __syncthreads();
    out[I] = first;
}
KERNEL(neighbouring_bytes, 4, 256) {
    __shared__ signed char signs[256];
    signs[T] = x[I] > 0 ? 1 : -1;
    __syncthreads();
    out[I] = ((char4*)signs)[T / 4].x;
}
KERNEL(async_copy, 4, 256) {
    __shared__ float tile[256];
    __pipeline_memcpy_async(tile + T, x + I, 4);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    __syncthreads();
    out[I] = tile[255 - T];
}
KERNEL(async_copy_without_wait, 4, 256) {
    __shared__ float tile[256];
    __pipeline_memcpy_async(tile + T, x + I, 4);
    __pipeline_commit();
    __syncthreads();
    out[I] = tile[255 - T];
}

// Warps and barriers

__device__ float warp_sum(float value) {
    for (int step = 16; step; step /= 2) value += __shfl_xor_sync(ALL, value, step);
    return value;
}
KERNEL(butterfly, 4, 256) { out[I] = warp_sum(x[I]); }
KERNEL(scan_by_eights, 4, 256) {
    float value = x[I];
    for (int step = 1; step < 8; step *= 2) {
        const float before = __shfl_up_sync(ALL, value, step, 8);
        if (T % 8 >= step) value += before;
    }
    out[I] = value;
}
KERNEL(votes, 4, 256) {
    const bool is_large = x[I] > 2;
    out[I] = __popc(__ballot_sync(ALL, x[I] > 0)) + 100 * __any_sync(ALL, is_large) +
             1000 * __all_sync(ALL, x[I] > -2) + 10000 * __syncthreads_count(is_large);
}
KERNEL(match_and_reduce, 4, 256) {
    const int sign = x[I] > 0;
    out[I] = __popc(__match_any_sync(ALL, sign)) + 100 * __reduce_add_sync(ALL, sign);
}
KERNEL(tiles_of_a_group, 4, 256) {
    auto tile = cooperative_groups::tiled_partition<16>(cooperative_groups::this_thread_block());
    out[I] = tile.shfl(x[I], 3);
}
KERNEL(shuffle_from_ended_lane, 1, 32) {
    if (T >= 20) return;
    const float sum = warp_sum(x[T]);
    if (T == 0) out[0] = sum;
}
KERNEL(volatile_tail, 16, 64) {
    __shared__ volatile float part[64];
    part[T] = x[I];
    __syncthreads();
    if (T < 32)
        for (int step = 32; step; step /= 2) part[T] += part[T + step];
    if (T == 0) out[blockIdx.x] = part[0];
}
KERNEL(warp_swap, 32, 32) {
    __shared__ float tile[32];
    tile[T] = x[I];
    __syncwarp();
    out[I] = tile[31 - T];
}
KERNEL(warp_swap_without_sync, 32, 32) {
    __shared__ float tile[32];
    tile[T] = x[I];
    out[I] = tile[31 - T];
}
KERNEL(return_before_barrier, 11, 96) {
    if (I >= N) return;
    __syncthreads();
    out[I] = x[I];
}
KERNEL(barrier_in_a_branch, 4, 256) {
    if (x[I] > 0) {
        out[I] = 1;
        __syncthreads();
    }
    __threadfence_block();
    __syncthreads();
    out[I] = x[I];
}

// Between blocks

KERNEL(atomic_sum, 4, 256) { atomicAdd(out, x[I]); }
KERNEL(sum_without_atomic, 32, 32) {
    const float sum = warp_sum(x[I]);
    if (T == 0) *out += sum;
}
KERNEL(first_block_clears, 4, 256) {
    if (I == 0) *out = 0;
    __syncthreads();
    atomicAdd(out, x[I]);
}
KERNEL(maximum_by_swapping, 4, 256) {
    int seen = *(int*)out, expected;
    do {
        expected = seen;
        seen = atomicCAS((int*)out, expected, __float_as_int(fmaxf(x[I], __int_as_float(expected))));
    } while (seen != expected);
}
__device__ unsigned arrived;
__device__ float partial[2][32];
template <bool FENCES>
__device__ void add_when_last(const float* x, float* out) {
    const float sum = warp_sum(x[I]);
    if (T) return;
    partial[FENCES][blockIdx.x] = sum;
    if (FENCES) __threadfence();
    if (atomicInc(&arrived, 31) < 31) return;
    for (int block = 0; block < 32; ++block) *out += ((volatile float*)partial[FENCES])[block];
}
KERNEL(last_block_adds, 32, 32) { add_when_last<true>(x, out); }
KERNEL(last_block_adds_without_fence, 32, 32) { add_when_last<false>(x, out); }
__device__ unsigned waiting;
KERNEL(grid_barrier, 4, 256) {
    if (T == 0)
        for (atomicAdd(&waiting, 1); *(volatile unsigned*)&waiting % 4;) {}
    __syncthreads();
    out[I] = x[I];
}

// Numbers

KERNEL(library_functions, 4, 256) {
    const float v = x[I];
    out[I] = expf(v) + logf(fabsf(v) + 1) + sinf(v) + tanhf(v) + rsqrtf(v * v + 1) + erff(v) + powf(2, v) + floorf(v) + float(exp(double(v)));
}
KERNEL(integers, 4, 256) {
    const int v = x[I] * 1000, divisor = T % 7 + 1;
    out[I] = v / divisor + v % divisor + (v >> 3) + abs(v) + __clz(T + 1) + __ffs(T) + (__brev(T) >> 24) +
             __byte_perm(T, v, 0x1114) + __mulhi(v, 1 << 30) + __dp4a(0x01FF0203, T % 128, 5);
}
KERNEL(half_pairs, 2, 256) {
    const half2 pair = __float22half2_rn(((const float2*)x)[I]);
    ((float2*)out)[I] = __half22float2(__hmax2(__hfma2(pair, pair, pair), __hneg2(pair)));
}
KERNEL(bfloat16, 4, 256) { out[I] = __bfloat162float(__hmul(__float2bfloat16(x[I]), __float2bfloat16(3))); }
KERNEL(fp8, 4, 256) { out[I] = float(__nv_fp8_e4m3(x[I] * 200)) + float(__nv_fp8_e5m2(x[I])); }
KERNEL(fp4, 4, 256) { out[I] = float(__nv_fp4_e2m1(x[I] * 3)); }
struct Line {
    float slope, offsets[3];
};
__device__ __noinline__ float apply(Line line, float value, int which) { return line.slope * value + line.offsets[which]; }
KERNEL(function_call, 4, 256) { out[I] = apply({2, {0, 1, 2}}, x[I], I % 3); }
KERNEL(failed_assertion, 4, 256) {
    assert(I != 700);
    out[I] = x[I];
}
KERNEL(asks_for_its_sm, 4, 256) {
    unsigned sm;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
    out[I] = x[I] + (sm > 999);
}

// Host code

__global__ void __launch_bounds__(128) bounded(const float* x, float* out) { out[I] = x[I]; }
HOST(within_launch_bounds) { bounded<<<8, 128>>>(x, out); }
HOST(past_launch_bounds) { bounded<<<4, 256>>>(x, out); }
HOST(block_too_large) { ragged_copy<<<1, 1025>>>(x, out); }
HOST(grid_too_tall) { copy<<<dim3(4, 65536), 256>>>(x, out); }
HOST(much_shared_unasked) { copy<<<4, 256, 64 << 10>>>(x, out); }
HOST(much_shared) {
    cudaFuncSetAttribute(dynamic_reverse, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10);
    dynamic_reverse<<<4, 256, 64 << 10>>>(x, out);
}
__constant__ float weight;
__global__ void weigh(const float* x, float* out) { out[I] = x[I] * weight; }
HOST(copies_and_constants) {
    float first, *scratch;
    cudaMemcpy(&first, x, 4, cudaMemcpyDeviceToHost);
    cudaMemcpyToSymbol(weight, &first, 4);
    cudaMalloc(&scratch, N * 4);
    weigh<<<4, 256>>>(x, scratch);
    cudaMemcpyAsync(out, scratch, N * 4, cudaMemcpyDeviceToDevice);
    cudaMemset(out, 0, 8);
    cudaFree(scratch);
}
HOST(asks_about_the_gpu) {
    cudaDeviceProp gpu;
    int lanes;
    cudaGetDeviceProperties(&gpu, 0);
    cudaDeviceGetAttribute(&lanes, cudaDevAttrWarpSize, 0);
    copy<<<gpu.maxThreadsPerBlock / lanes, lanes>>>(x, out);
}
HOST(unset_allocation) {
    float* scratch;
    cudaMalloc(&scratch, N * 4);
    copy<<<4, 256>>>(scratch, out);
    cudaFree(scratch);
}
HOST(memset_past_end) { cudaMemset(out, 0, N * 4 + 4); }
HOST(host_array) {
    float zeros[N] = {};
    copy<<<4, 256>>>(zeros, out);
    cudaDeviceSynchronize();
}
HOST(host_reads_gpu_memory) { copy<<<x[0] > 99 ? 1 : 4, 256>>>(x, out); }
