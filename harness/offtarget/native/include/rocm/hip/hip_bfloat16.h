// ROCm's older bf16 type, with its conversions and arithmetic.
#pragma once
#include <hip/hip_runtime.h>

#include "pair_of.h"

struct hip_bfloat16 {
    unsigned short data;

    hip_bfloat16() = default;
    explicit __host__ __device__ hip_bfloat16(float value) { *this = value; }
    __host__ __device__ hip_bfloat16& operator=(float value) {
        return data = __builtin_bit_cast(unsigned short, __bf16(value)), *this;
    }
    __host__ __device__ operator float() const { return __builtin_bit_cast(float, unsigned(data) << 16); }
    static __host__ __device__ hip_bfloat16 round_to_bfloat16(float value) { return hip_bfloat16(value); }
};

#define KETTLE_BFLOAT16_OPERATOR(sign)                                                             \
    KETTLE_BOTH hip_bfloat16 operator sign(hip_bfloat16 a, hip_bfloat16 b) {                       \
        return hip_bfloat16(float(a) sign float(b));                                               \
    }                                                                                              \
    KETTLE_BOTH hip_bfloat16& operator sign##=(hip_bfloat16 & a, hip_bfloat16 b) { return a = a sign b; }
KETTLE_BFLOAT16_OPERATOR(+)
KETTLE_BFLOAT16_OPERATOR(-)
KETTLE_BFLOAT16_OPERATOR(*)
KETTLE_BFLOAT16_OPERATOR(/)
