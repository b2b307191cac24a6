// The part of ROCm's hip_bf16.h that quantisers use: the type and its conversions.
#pragma once
#include <hip/hip_runtime.h>

struct __hip_bfloat16 {
    unsigned short bits;

    __hip_bfloat16() = default;
    __host__ __device__ __hip_bfloat16(float value) {
        unsigned word;
        __builtin_memcpy(&word, &value, 4);
        bits = value != value ? 0x7FC0 : (word + 0x7FFF + (word >> 16 & 1)) >> 16;
    }
    __host__ __device__ operator float() const {
        const unsigned word = unsigned(bits) << 16;
        float value;
        __builtin_memcpy(&value, &word, 4);
        return value;
    }
};

__host__ __device__ inline float __bfloat162float(__hip_bfloat16 value) { return value; }
__host__ __device__ inline __hip_bfloat16 __float2bfloat16(float value) { return value; }
