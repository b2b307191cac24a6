// Floating-point formats narrower than float, to and from their bits.
#pragma once
#include "kernel.h"

// Inlined at each of its uses, such a function makes a kernel five times as slow to compile.
#define OUT_OF_LINE [[gnu::noinline, gnu::const]]

enum Rounding { NEAREST, TOWARD_ZERO, DOWN, UP };
enum class Specials { IEEE, ONE_NAN, NONE };

inline double power_of_two(int exponent) {
    return __builtin_bit_cast(double, u64(exponent + 1023) << 52);
}

template <int EXPONENT_BITS, int FRACTION_BITS, Specials SPECIALS = Specials::IEEE>
struct SmallFloat {
    static constexpr int EXPONENT = EXPONENT_BITS, FRACTION = FRACTION_BITS;
    static constexpr int BIAS = (1 << (EXPONENT_BITS - 1)) - 1;
    static constexpr u32 SIGN = 1 << (EXPONENT_BITS + FRACTION_BITS), ONE = 1 << FRACTION_BITS;
    static constexpr u32 LARGEST = SPECIALS == Specials::IEEE      ? SIGN - ONE - 1
                                   : SPECIALS == Specials::ONE_NAN ? SIGN - 2
                                                                   : SIGN - 1;

    OUT_OF_LINE static float decode(u64 bits) {
        const u32 code = bits & (SIGN - 1);
        const int exponent = code >> FRACTION_BITS;
        const u32 digits = exponent ? ONE | (code & (ONE - 1)) : code;
        float size = digits * power_of_two((exponent ? exponent : 1) - BIAS - FRACTION_BITS);
        if (code > LARGEST)
            size = SPECIALS == Specials::IEEE && code == LARGEST + 1 ? __builtin_inff()
                                                                     : __builtin_nanf("");
        return bits & SIGN ? -size : size;
    }

    OUT_OF_LINE static u32 encode(double value, Rounding rounding = NEAREST,
                                  bool saturates = false) {
        if (value != value) return SIGN - 1;
        const u64 bits = __builtin_bit_cast(u64, value);
        const u32 sign = bits >> 63 ? SIGN : 0;
        const bool grows = rounding == (sign ? DOWN : UP);
        int exponent = int(bits >> 52 & 0x7FF) - 1023;
        if (exponent == 1024) return sign | (saturates ? LARGEST : LARGEST + 1);
        exponent = exponent < 1 - BIAS ? 1 - BIAS : exponent > 200 ? 200 : exponent;
        const double exact =
            __builtin_fmin(__builtin_fabs(value) * power_of_two(FRACTION_BITS - exponent), 2 * ONE);
        u32 digits = exact;
        const double rest = exact - digits;
        digits +=
            rounding == NEAREST ? rest > 0.5 || (rest == 0.5 && digits & 1) : grows && rest > 0;
        const u32 code = ((exponent + BIAS - 1) << FRACTION_BITS) + digits;
        if (code <= LARGEST) return sign | code;
        return sign | (saturates || (rounding != NEAREST && !grows) ? LARGEST : LARGEST + 1);
    }
};

using Half = SmallFloat<5, 10>;
using BFloat16 = SmallFloat<8, 7>;
using TensorFloat32 = SmallFloat<8, 10>;
using E5M2 = SmallFloat<5, 2>;
using E4M3 = SmallFloat<4, 3, Specials::ONE_NAN>;
using E3M2 = SmallFloat<3, 2, Specials::NONE>;
using E2M3 = SmallFloat<2, 3, Specials::NONE>;
using E2M1 = SmallFloat<2, 1, Specials::NONE>;
