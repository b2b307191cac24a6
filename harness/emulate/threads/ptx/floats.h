// PTX's floating-point types and arithmetic, to the bit.
//
// An operation whose result must still be rounded gives a double that is "rounded to odd": if it is
// inexact, its last bit is set. Rounding that again is the same as rounding the exact result.
#pragma once
#include "../engine/small_floats.h"
#include "registers.h"

extern "C" {
// Double has no wider type, so its directed rounding takes the CPU's own modes. In ptx/rounding.h.
double kettle_fused(double a, double b, double c, Rounding rounding);
double kettle_ratio(double a, double b, Rounding rounding);
double kettle_root(double a, Rounding rounding);
float kettle_rough_reciprocal(float value);
}

namespace ptx {

template <class T, class Bits>
Bits bits_toward(long double exact, Rounding rounding) {
    const T nearest = exact;
    const Bits bits = __builtin_bit_cast(Bits, nearest);
    if (rounding == NEAREST || nearest == exact || exact != exact) return bits;
    const bool is_negative = exact < 0,
               is_too_large = is_negative ? nearest < exact : nearest > exact;
    const bool grows = rounding == (is_negative ? DOWN : UP);
    return bits + (grows ? !is_too_large : -is_too_large);
}

template <bool FLUSHES>
struct F32 {
    static u32 flushed(u32 bits) { return FLUSHES && !(bits & 0x7F800000) ? bits & 1 << 31 : bits; }
    static float get(u64 bits) { return __builtin_bit_cast(float, flushed(bits)); }
    static u64 put(float value) {
        return value != value ? 0x7FFFFFFF : flushed(__builtin_bit_cast(u32, value));
    }
    static u64 put(long double exact, Rounding rounding) {
        return put(__builtin_bit_cast(float, bits_toward<float, u32>(exact, rounding)));
    }
};

struct F64 {
    static double get(u64 bits) { return __builtin_bit_cast(double, bits); }
    static u64 put(double value) { return __builtin_bit_cast(u64, value); }
    static u64 put(long double exact, Rounding rounding) {
        return bits_toward<double, u64>(exact, rounding);
    }
};

// A value of a type narrower than float.
struct Small {
    double value;
    operator double() const { return value; }
};

template <class Format, bool FLUSHES, bool SATURATES>
struct Narrow {
    static u32 flushed(u32 bits) {
        return FLUSHES && (bits & (Format::SIGN - 1)) < Format::ONE ? bits & Format::SIGN : bits;
    }
    static Small get(u64 bits) { return {Format::decode(flushed(bits))}; }
    static u64 put(double value, Rounding rounding = NEAREST) {
        return flushed(Format::encode(value, rounding, SATURATES));
    }
};

template <class T>
T saturate(T x) {
    return x > 0 ? (x < 1 ? x : T{1}) : T{0};
}
inline Small relu(Small x) { return {relu(x.value)}; }

// For operands whose product a double holds exactly.
OUT_OF_LINE inline double fused_to_odd(double a, double b, double c, Rounding rounding) {
    const double product = a * b, sum = product + c;
    if (sum == 0) return rounding == DOWN ? -(-product - c) : sum;
    const double part = sum - product, error = (product - (sum - part)) + (c - part);
    const u64 bits = __builtin_bit_cast(u64, sum);
    if (!(error < 0 || error > 0) || bits & 1) return sum;
    return __builtin_bit_cast(double, (error > 0) == (sum > 0) ? bits + 1 : bits - 1);
}

template <Rounding R, class T>
auto fused(T a, T b, T c) {
    if constexpr (__is_same(T, double))
        return R == NEAREST ? __builtin_fma(a, b, c) : kettle_fused(a, b, c, R);
    else if constexpr (__is_same(T, float) && R == NEAREST)
        return __builtin_fmaf(a, b, c);
    else
        return fused_to_odd(a, b, c, R);
}

template <Rounding R, class T>
auto sum(T a, T b) {
    if constexpr (R == NEAREST)
        return a + b;
    else
        return fused<R>(a, T{1}, b);
}

template <Rounding R, class T>
auto difference(T a, T b) {
    if constexpr (R == NEAREST)
        return a - b;
    else
        return fused<R>(b, T{-1}, a);
}

template <Rounding R, class T>
auto product(T a, T b) {
    if constexpr (R == NEAREST)
        return a * b;
    else
        return fused<R>(a, b, T{R == DOWN ? 0.f : -0.f});
}

// A double has enough bits to show on which side of a float these two lie.
template <Rounding R, class T>
double ratio(T a, T b) {
    return R == NEAREST ? a / b : __is_same(T, float) ? double(a) / b : kettle_ratio(a, b, R);
}

template <Rounding R, class T>
double root(T a) {
    return R == NEAREST || __is_same(T, float) ? __builtin_sqrt(a) : kettle_root(a, R);
}

template <Rounding R, class T>
double reciprocal(T a) {
    return ratio<R>(T{1}, a);
}

// The special function unit takes no subnormal numbers, so ptxas scales both operands into range.
inline float rough_quotient(float a, float b, bool has_full_range) {
    const float size = __builtin_fabsf(b);
    const float scale = size < 0x1p-126f ? 0x1p24f : has_full_range && size > 0x1p126f ? 0.25f : 1;
    return a * scale * kettle_rough_reciprocal(b * scale);
}

// That unit sees only the upper word of a double, and flushes it.
inline double upper_word(double value) {
    const u64 bits = value != value ? ~0ul >> 1 : F64::put(value);
    return F64::get(bits & (bits << 1 >> 53 ? ~0ul << 32 : 1ul << 63));
}

template <class T>
T negative(T x) {
    return __is_same(T, double) && x != x ? x : T{-x};
}

template <class T>
T magnitude(T x) {
    return __builtin_signbit(double(x)) ? negative(x) : x;
}

// Here -0 is less than +0.
template <bool KEEPS_NAN, class T>
T pick(T a, T b, bool wants_least) {
    if (a != a || b != b) return (a != a) != KEEPS_NAN ? b : a;
    return (a == b ? !!__builtin_signbit(double(a)) : a < b) == wants_least ? a : b;
}

template <bool KEEPS_NAN, class T>
T min_of_floats(T a, T b) {
    return pick<KEEPS_NAN>(a, b, true);
}

template <bool KEEPS_NAN, class T>
T max_of_floats(T a, T b) {
    return pick<KEEPS_NAN>(a, b, false);
}

template <class T>
T with_both_signs(T size, T a, T b) {
    return !__builtin_signbit(double(a)) == !__builtin_signbit(double(b)) ? size : T{-size};
}

inline double to_odd(long double exact) {
    const u64 bits = bits_toward<double, u64>(exact, TOWARD_ZERO);
    return F64::get(bits | (F64::get(bits) != exact));
}

// Moves a NaN from one format to another, each given by its bits and those of its fraction.
inline u64 same_nan(u64 nan, u32 bits, u32 fraction, u32 new_bits, u32 new_fraction) {
    const u64 sign = nan >> (bits - 1) & 1, payload = nan << (64 - fraction) >> (64 - new_fraction);
    return sign << (new_bits - 1) | (low_bits(new_bits - 1) & ~low_bits(new_fraction - 1)) |
           payload;
}

inline u32 to_tf32_away(u32 bits, bool saturates) {
    const bool is_finite = (bits & 0x7F800000) != 0x7F800000;
    const u32 result = (bits + (is_finite ? 0x1000 : 0)) & ~0x1FFFu;
    return saturates && (result & 0x7F800000) == 0x7F800000 ? result - 0x2000 : result;
}

// ue8m0 is a power of two, with no sign and no zero.
inline double scale_of(u8 bits) {
    return bits == 0xFF ? __builtin_nan("") : power_of_two(bits - 127);
}

inline u64 to_scale(float value, Rounding rounding, bool saturates) {
    const u32 bits = __builtin_bit_cast(u32, value) << 1 >> 1;
    if (value != value) return 0xFF;
    const bool grows = rounding == UP && bits << 9 && bits > 0x400000;
    return minimum((bits >> 23) + grows, 0xFFu - saturates);
}

}  // namespace ptx
