// The common part of ROCm's hip_bf16.h. Source that needs more is reported as not compiled.
#pragma once
#include <hip/hip_runtime.h>

#include "pair_of.h"

struct __hip_bfloat16_raw {
    unsigned short x;
};

struct __hip_bfloat16 {
    __hip_bfloat16() = default;
    __host__ __device__ __hip_bfloat16(const __hip_bfloat16_raw& raw) : __x(raw.x) {}
    template <class T, class = std::enable_if_t<std::is_arithmetic<T>::value>>
    __host__ __device__ __hip_bfloat16(T value) : __x(__builtin_bit_cast(unsigned short, __bf16(float(value)))) {}
    __host__ __device__ operator __hip_bfloat16_raw() const { return {__x}; }
    __host__ __device__ operator float() const { return __builtin_bit_cast(float, unsigned(__x) << 16); }

protected:
    unsigned short __x;
};

KETTLE_BOTH float __bfloat162float(__hip_bfloat16 value) { return value; }
KETTLE_BOTH __hip_bfloat16 __float2bfloat16(float value) { return value; }
KETTLE_BOTH __hip_bfloat16 __ushort_as_bfloat16(unsigned short bits) { return __hip_bfloat16_raw{bits}; }
KETTLE_BOTH unsigned short __bfloat16_as_ushort(__hip_bfloat16 value) { return __hip_bfloat16_raw(value).x; }

KETTLE_PAIR_OF(__hip_bfloat16, __hip_bfloat162, __bfloat162float, __float2bfloat16)
KETTLE_BOTH __hip_bfloat162 __float22bfloat162_rn(float2 pair) { return {pair.x, pair.y}; }
KETTLE_BOTH float2 __bfloat1622float2(__hip_bfloat162 pair) { return {__low2float(pair), __high2float(pair)}; }
KETTLE_OPERATORS(__hip_bfloat16)
