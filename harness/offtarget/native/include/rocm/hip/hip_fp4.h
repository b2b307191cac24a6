// The part of ROCm's hip_fp4.h that converts from and to fp32, by gfx950's own instructions.
#pragma once
#include <hip/hip_fp8.h>

enum __hip_fp4_interpretation_t { __HIP_E2M1 };
enum hipRoundMode { hipRoundNearest, hipRoundZero, hipRoundPosInf, hipRoundMinInf };
using __hip_fp4_storage_t = unsigned char;
using __hip_fp4x2_storage_t = unsigned char;
using __hip_fp4x4_storage_t = unsigned short;

// ROCm rounds to the nearest even code, whatever mode is asked for.
__device__ inline __hip_fp4x2_storage_t __hip_cvt_float2_to_fp4x2(
    float2 pair, __hip_fp4_interpretation_t, hipRoundMode) {
    return __builtin_amdgcn_cvt_scalef32_pk_fp4_f32(0, pair.x, pair.y, 1, 0);
}
__device__ inline __hip_fp4_storage_t __hip_cvt_float_to_fp4(
    float value, __hip_fp4_interpretation_t kind, hipRoundMode mode) {
    return __hip_cvt_float2_to_fp4x2({value, 0}, kind, mode);
}

struct __hip_fp4_e2m1 {
    __hip_fp4_storage_t __x;
    __hip_fp4_e2m1() = default;
    __device__ explicit __hip_fp4_e2m1(float value)
        : __x(__hip_cvt_float_to_fp4(value, __HIP_E2M1, hipRoundNearest)) {}
    __device__ operator float() const {
        return __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(__x, 1, 0)[0];
    }
};

struct __hip_fp4x2_e2m1 {
    __hip_fp4x2_storage_t __x;
    __hip_fp4x2_e2m1() = default;
    __device__ explicit __hip_fp4x2_e2m1(float2 pair)
        : __x(__hip_cvt_float2_to_fp4x2(pair, __HIP_E2M1, hipRoundNearest)) {}
    __device__ operator float2() const {
        const auto pair = __builtin_amdgcn_cvt_scalef32_pk_f32_fp4(__x, 1, 0);
        return {pair[0], pair[1]};
    }
};
