// The common part of ROCm's hip_fp16.h. Source that needs more is reported as not compiled.
#pragma once
#include <hip/hip_runtime.h>

#include "pair_of.h"

struct __half_raw {
    union {
        _Float16 data;
        unsigned short x;
    };
};

struct __half {
    _Float16 data;

    __half() = default;
    __host__ __device__ __half(const __half_raw& raw) : data(raw.data) {}
    __host__ __device__ operator __half_raw() const { return {{data}}; }
#ifndef __HIP_NO_HALF_CONVERSIONS__
    template <class T, class = std::enable_if_t<std::is_arithmetic<T>::value>>
    __host__ __device__ __half(T value) : data(value) {}
    __host__ __device__ operator float() const { return data; }
#endif
};
using half = __half;

KETTLE_BOTH __half __float2half(float value) { return __half_raw{{_Float16(value)}}; }
KETTLE_BOTH __half __float2half_rn(float value) { return __float2half(value); }
KETTLE_BOTH float __half2float(__half value) { return value.data; }
KETTLE_BOTH __half __ushort_as_half(unsigned short bits) { return __builtin_bit_cast(__half, bits); }
KETTLE_BOTH unsigned short __half_as_ushort(__half value) { return __builtin_bit_cast(unsigned short, value); }
KETTLE_BOTH __half __short_as_half(short bits) { return __ushort_as_half(bits); }
KETTLE_BOTH short __half_as_short(__half value) { return __half_as_ushort(value); }
__device__ inline __half __ldg(const __half* place) { return *place; }

KETTLE_PAIR_OF(__half, __half2, __half2float, __float2half)
using half2 = __half2;
KETTLE_BOTH __half2 __floats2half2_rn(float low, float high) { return {__float2half(low), __float2half(high)}; }
KETTLE_BOTH __half2 __float2half2_rn(float value) { return __floats2half2_rn(value, value); }
KETTLE_BOTH __half2 __float22half2_rn(float2 pair) { return __floats2half2_rn(pair.x, pair.y); }
KETTLE_BOTH __half2 __halves2half2(__half low, __half high) { return {low, high}; }
KETTLE_BOTH float2 __half22float2(__half2 pair) { return {__low2float(pair), __high2float(pair)}; }

#ifndef __HIP_NO_HALF_OPERATORS__
KETTLE_OPERATORS(__half)
#endif
