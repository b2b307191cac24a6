// Small HIP kernels.
#include <hip/hip_bf16.h>
#include <hip/hip_fp4.h>
#include <hip/hip_fp8.h>
#include <hip/hip_runtime.h>

#include "cases.h"

KERNEL(ragged_copy, 11, 96) { if (I < N) out[I] = x[I]; }
KERNEL(read_past_end, 4, 256) { out[I] = x[I] + x[I + 1]; }
KERNEL(vector_copy, 2, 128) { ((float4*)out)[I] = ((const float4*)x)[I]; }
KERNEL(local_array, 1, 128) {
    float kept[8];
    for (int k = 0; k < 8; ++k) kept[(k + int(fabsf(x[0]) * 50)) % 8] = x[T * 8 + k];
    for (int k = 0; k < 8; ++k) out[T * 8 + k] = kept[(k + int(fabsf(x[0]) * 50)) % 8];
}
KERNEL(atomic_sum, 4, 256) { atomicAdd(out, x[I]); }
KERNEL(sum_without_atomic, 16, 64) { *out += x[I]; }
__device__ unsigned arrived;
__device__ float partial[16];
__device__ float wave_sum(float value) {
    for (int step = 32; step; step /= 2) value += __shfl_xor(value, step);
    return value;
}
KERNEL(last_block_adds, 16, 64) {
    const float sum = wave_sum(x[I]);
    if (T) return;
    partial[blockIdx.x] = sum;
    __threadfence();
    if (atomicInc(&arrived, 15) < 15) return;
    __threadfence();
    for (int block = 0; block < 16; ++block) *out += partial[block];
}

KERNEL(wave_butterfly, 4, 256) { out[I] = wave_sum(x[I]); }
KERNEL(wave_votes, 4, 256) { out[I] = __popcll(__ballot(x[I] > 0)); }
KERNEL(lanes_meet_after_a_branch, 4, 256) {
    int count = 0;
#pragma nounroll
    for (int round = 0; round < int(gridDim.x) / 2; ++round) {
        count += __popcll(__ballot(true));
        if (x[I] > 0) count += __popcll(__ballot(true));
    }
    out[I] = count;
}
KERNEL(row_shift, 4, 256) {
    out[I] = __int_as_float(__builtin_amdgcn_update_dpp(0, __float_as_int(x[I]), 0x111, 15, 15, true));
}
KERNEL(wave_swap_without_barrier, 16, 64) {
    __shared__ float tile[64];
    tile[T] = x[I];
    out[I] = tile[63 - T];
}

KERNEL(library_functions, 4, 256) {
    const float v = x[I];
    out[I] = expf(v) + logf(fabsf(v) + 1) + sinf(v) + tanhf(v) + rsqrtf(v * v + 1) + erff(v) + powf(2, v) + floorf(v) + float(exp(double(v)));
}
KERNEL(bfloat16, 4, 256) { out[I] = __bfloat162float(__hmul(__float2bfloat16(x[I]), __float2bfloat16(3))); }
KERNEL(assembly, 4, 256) { asm("v_add_f32 %0, %1, 0" : "=v"(out[I]) : "v"(x[I])); }

template <class Element, int COUNT>
using Vector = Element __attribute__((ext_vector_type(COUNT)));

KERNEL(fp4, 2, 256) {
    const unsigned codes = __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(0, x[2 * I] * 12, x[2 * I + 1] * 12, 4, 2);
    ((Vector<float, 2>*)out)[I] = __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(codes, 1, 2);
}

KERNEL(fp4_header, 2, 256) { ((float2*)out)[I] = __hip_fp4x2_e2m1(((float2*)x)[I] * 3); }
KERNEL(fp8, 4, 256) { out[I] = float(__hip_fp8_e4m3(x[I] * 200)) + float(__hip_fp8_e5m2(x[I])); }
// Only host code has all four formats. Each code must survive the way there and back.
HOST(fp8_codes) {
    float values[N];
    for (int at = 0; at < N; ++at) {
        const auto kind = __hip_fp8_interpretation_t(at / 256);
        const float value = __half2float(__hip_cvt_fp8_to_halfraw(at, kind));
        const bool is_kept = __hip_cvt_float_to_fp8(value, __HIP_NOSAT, kind) == at % 256;
        values[at] = value != value ? 3.3f : is_kept ? value * 1024 : 7.7f;
    }
    float* copy;
    hipMalloc(&copy, sizeof values);
    hipMemcpy(copy, values, sizeof values, hipMemcpyHostToDevice);
    vector_copy<<<2, 128>>>(copy, out);
}

__device__ Vector<int, 8> codes_of(const float* x, int start, int step) {
    Vector<int, 8> codes = {};
    for (int k = 0; k < 32; k += 2) {
        const float low = x[(start + k * step) % N], high = x[(start + (k + 1) * step) % N];
        codes[k / 8] |= __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(0, low * 3, high * 3, 1, 0) << k % 8 * 4;
    }
    return codes;
}
#define MULTIPLY(shape, SIZE, FORMAT)                                                          \
    const int row = T % SIZE, group = T / SIZE;                                                \
    const auto sums = __builtin_amdgcn_mfma_scale_f32_##shape##_f8f6f4(                        \
        codes_of(x, row * 64 + group * 32, 1), codes_of(x, row * 7 + group * 96, 3),           \
        Vector<float, SIZE * SIZE / 64>(1), FORMAT, FORMAT, 0, 127 + row % 3 + group, 1,       \
        (127 - row % 2) << 8)
KERNEL(fp4_product_32, 1, 64) {
    MULTIPLY(32x32x64, 32, 4);
    for (int i = 0; i < 16; ++i) out[(i / 4 * 8 + group * 4 + i % 4) * 32 + row] = sums[i];
}
KERNEL(fp4_product_16, 1, 64) {
    MULTIPLY(16x16x128, 16, 4);
    for (int i = 0; i < 4; ++i) out[(group * 4 + i) * 16 + row] = sums[i];
}
KERNEL(fp8_product, 1, 64) {
    MULTIPLY(16x16x128, 16, 0);
    out[T] = sums[0];
}

__constant__ float weight;
struct Pointers {
    const float* x;
    float* out;
};
__global__ void weigh(Pointers to) { to.out[I] = to.x[I] * weight; }
HOST(copies_and_constants) {
    float first, *scratch;
    (void)hipMemcpy(&first, x, 4, hipMemcpyDeviceToHost);
    (void)hipMemcpyToSymbol(HIP_SYMBOL(weight), &first, 4);
    (void)hipMalloc(&scratch, N * 4);
    hipLaunchKernelGGL(weigh, 4, 256, 0, 0, Pointers{x, scratch});
    (void)hipMemcpyAsync(out, scratch, N * 4, hipMemcpyDeviceToDevice);
    (void)hipMemset(out, 0, 8);
    (void)hipFree(scratch);
}
