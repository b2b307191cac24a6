// The common part of ROCm's hip_fp8.h. Source that needs more is reported as not compiled.
#pragma once
#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>

enum __hip_fp8_interpretation_t { __HIP_E4M3, __HIP_E5M2, __HIP_E4M3_FNUZ, __HIP_E5M2_FNUZ };
enum __hip_saturation_t { __HIP_NOSAT, __HIP_SATFINITE };
using __hip_fp8_storage_t = unsigned char;
using __hip_fp8x2_storage_t = unsigned short;
using __hip_fp8x4_storage_t = unsigned;

// A GPU converts only its own pair of formats: FNUZ on gfx942, and OCP on gfx950.
#if defined(__gfx942__)
#define HIP_FP8_TYPE_FNUZ 1
#define HIP_FP8_TYPE_OCP 0
#elif defined(__gfx950__)
#define HIP_FP8_TYPE_FNUZ 0
#define HIP_FP8_TYPE_OCP 1
#else
#define HIP_FP8_TYPE_FNUZ 1
#define HIP_FP8_TYPE_OCP 1
#endif

namespace kettle {

__device__ void fp8_of_another_gpu()
    __attribute__((error("this GPU does not convert that __hip_fp8 format")));

struct Fp8 {
    bool is_fnuz, has_infinity;
    int fraction_bits, bias, largest;

    __host__ __device__ __attribute__((always_inline)) Fp8(__hip_fp8_interpretation_t kind)
        : is_fnuz(kind >= __HIP_E4M3_FNUZ),
          has_infinity(kind == __HIP_E5M2),
          fraction_bits(kind % 2 ? 2 : 3),
          bias((kind % 2 ? 15 : 7) + is_fnuz),
          largest(is_fnuz ? 0x7F : has_infinity ? 0x7B : 0x7E) {
#ifdef __HIP_DEVICE_COMPILE__
        if (__builtin_constant_p(kind) && is_fnuz != HIP_FP8_TYPE_FNUZ) fp8_of_another_gpu();
#endif
    }

    static __host__ __device__ float two_to(int power) {
        return __builtin_bit_cast(float, (127 + power) << 23);
    }

    __host__ __device__ float value_of(unsigned char code) const {
        const int size = code & 0x7F, field = size >> fraction_bits, power = field ? field : 1;
        float value = float(size - ((power - 1) << fraction_bits));
        value *= two_to(power - bias - fraction_bits);
        if (size > largest || (is_fnuz && code == 0x80))
            value = has_infinity && size == largest + 1 ? __builtin_inff() : __builtin_nanf("");
        return code & 0x80 ? -value : value;
    }

    // Rounds to the nearest even code. Saturation leaves infinity and NaN as they are.
    __host__ __device__ unsigned char code_of(float value, bool saturates) const {
        const unsigned bits = __builtin_bit_cast(unsigned, value), sign = bits >> 31 << 7;
        const int field = bits >> 23 & 0xFF, power = field - 127 > -bias ? field - 127 : 1 - bias;
        const int too_large = is_fnuz ? 0x80 : sign | largest + 1;
        if (field == 0xFF) return bits << 9 && !is_fnuz ? sign | 0x7F : too_large;
        const float steps = __builtin_fabsf(value) * two_to(fraction_bits - power);
        const int size = ((power + bias - 1) << fraction_bits) + int(__builtin_rintf(steps));
        if (size > largest) return saturates ? sign | largest : too_large;
        return size || !is_fnuz ? sign | size : 0;
    }
};

}  // namespace kettle

#define KETTLE_FP8_CALL __host__ __device__ inline __attribute__((always_inline))

KETTLE_FP8_CALL __hip_fp8_storage_t __hip_cvt_float_to_fp8(
    float value, __hip_saturation_t limit, __hip_fp8_interpretation_t kind) {
    return kettle::Fp8(kind).code_of(value, limit);
}
KETTLE_FP8_CALL __hip_fp8x2_storage_t __hip_cvt_float2_to_fp8x2(
    float2 pair, __hip_saturation_t limit, __hip_fp8_interpretation_t kind) {
    const kettle::Fp8 format(kind);
    return format.code_of(pair.x, limit) | format.code_of(pair.y, limit) << 8;
}
KETTLE_FP8_CALL __half_raw __hip_cvt_fp8_to_halfraw(
    __hip_fp8_storage_t code, __hip_fp8_interpretation_t kind) {
    return __float2half(kettle::Fp8(kind).value_of(code));
}

#define KETTLE_FP8_TYPES(name, kind)                                                       \
    struct __hip_fp8_##name {                                                              \
        __hip_fp8_storage_t __x;                                                           \
        __hip_fp8_##name() = default;                                                      \
        KETTLE_FP8_CALL __hip_fp8_##name(float value)                                      \
            : __x(__hip_cvt_float_to_fp8(value, __HIP_SATFINITE, kind)) {}                 \
        KETTLE_FP8_CALL operator float() const { return kettle::Fp8(kind).value_of(__x); } \
    };                                                                                     \
    struct __hip_fp8x2_##name {                                                            \
        __hip_fp8x2_storage_t __x;                                                         \
        __hip_fp8x2_##name() = default;                                                    \
        KETTLE_FP8_CALL __hip_fp8x2_##name(float2 pair)                                    \
            : __x(__hip_cvt_float2_to_fp8x2(pair, __HIP_SATFINITE, kind)) {}               \
        KETTLE_FP8_CALL operator float2() const {                                          \
            const kettle::Fp8 format(kind);                                                \
            return {format.value_of(__x), format.value_of(__x >> 8)};                      \
        }                                                                                  \
    };                                                                                     \
    struct __hip_fp8x4_##name {                                                            \
        __hip_fp8x4_storage_t __x;                                                         \
        __hip_fp8x4_##name() = default;                                                    \
        KETTLE_FP8_CALL __hip_fp8x4_##name(float4 four)                                    \
            : __x(__hip_fp8x2_##name(float2(four.x, four.y)).__x |                         \
                  __hip_fp8x2_##name(float2(four.z, four.w)).__x << 16) {}                 \
        KETTLE_FP8_CALL operator float4() const {                                          \
            const kettle::Fp8 format(kind);                                                \
            return {format.value_of(__x), format.value_of(__x >> 8),                       \
                    format.value_of(__x >> 16), format.value_of(__x >> 24)};               \
        }                                                                                  \
    };
KETTLE_FP8_TYPES(e4m3, __HIP_E4M3)
KETTLE_FP8_TYPES(e5m2, __HIP_E5M2)
KETTLE_FP8_TYPES(e4m3_fnuz, __HIP_E4M3_FNUZ)
KETTLE_FP8_TYPES(e5m2_fnuz, __HIP_E5M2_FNUZ)
