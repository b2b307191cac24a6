// The parts of floats.h that live in the engine, since they need the C library or a table.
#pragma once
#include <cfenv>
#include <cmath>

#include "../engine/small_floats.h"

namespace kettle {

template <class Compute>
double rounded_as(Rounding rounding, volatile double first, Compute compute) {
    static constexpr int MODES[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    fesetround(MODES[rounding]);
    volatile double result = compute(first);
    fesetround(FE_TONEAREST);
    return result;
}

}  // namespace kettle

extern "C" {

double kettle_fused(double a, double b, double c, Rounding rounding) {
    return kettle::rounded_as(rounding, a, [=](double a) { return std::fma(a, b, c); });
}

double kettle_ratio(double a, double b, Rounding rounding) {
    return kettle::rounded_as(rounding, a, [=](double a) { return a / b; });
}

double kettle_root(double a, Rounding rounding) {
    return kettle::rounded_as(rounding, a, [](double a) { return std::sqrt(a); });
}

// Python sets these to the table of checks/approximate.py, which has the same function for arrays.
const signed char* kettle_reciprocal_errors;
u32 kettle_reciprocal_shift;

float kettle_rough_reciprocal(float value) {
    const float exact = 1 / value;
    if (!std::isnormal(exact)) return std::fabs(exact) < 1 ? exact * 0 : exact;
    const u32 fraction = __builtin_bit_cast(u32, value) & 0x7FFFFF;
    const u32 index = fraction >> kettle_reciprocal_shift;
    const int error =
        index << kettle_reciprocal_shift == fraction ? kettle_reciprocal_errors[index] : 0;
    return __builtin_bit_cast(float, __builtin_bit_cast(u32, exact) + error);
}
}
