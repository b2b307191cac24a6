// A vector of numbers at a time, to and from the formats of the tensor cores.
#pragma once
#include <utility>

#include "small_floats.h"
#include "tensor_arithmetic.h"

namespace kettle::tensor {
namespace {

constexpr u32 LANES = VECTOR_LANES;
using Ints = int __attribute__((ext_vector_type(LANES)));
using Words = u32 __attribute__((ext_vector_type(LANES)));
using Longs = u64 __attribute__((ext_vector_type(LANES)));
using Floats = float __attribute__((ext_vector_type(LANES)));
using Doubles = double __attribute__((ext_vector_type(LANES)));
using ShortPairs = short __attribute__((ext_vector_type(2 * LANES)));

#define VECTOR_INLINE [[gnu::always_inline]] inline

template <class To, class From>
VECTOR_INLINE To as(From bits) {
    return __builtin_bit_cast(To, bits);
}
template <class To, class From>
VECTOR_INLINE To to(From values) {
    return __builtin_convertvector(values, To);
}
template <class T>
VECTOR_INLINE T max(T a, T b) {
    return __builtin_elementwise_max(a, b);
}
template <class T>
VECTOR_INLINE T min(T a, T b) {
    return __builtin_elementwise_min(a, b);
}
template <class T>
VECTOR_INLINE T truncated(T values) {
    return __builtin_elementwise_trunc(values);
}
template <class T>
VECTOR_INLINE T read(const void* place) {
    T value;
    __builtin_memcpy(&value, place, sizeof value);
    return value;
}

// Unlike `vector[lane]`, this does not load the whole vector first.
template <class T>
VECTOR_INLINE auto at(const T& vector, u32 lane) {
    using Scalar = decltype(T{}[0] + 0);
    return reinterpret_cast<const Scalar*>(&vector)[lane];
}

VECTOR_INLINE bool any(Ints conditions) { return __builtin_reduce_or(conditions >> 31); }

VECTOR_INLINE Doubles two_to(Ints exponents) {
    return as<Doubles>(to<Longs>(as<Words>(exponents + 1023)) << 52);
}

// The same element of as many rows as there are lanes.
template <class T>
VECTOR_INLINE Ints gather(const u8* first, u64 stride) {
    Ints values;
#pragma unroll
    for (u32 lane = 0; lane < LANES; ++lane) values[lane] = read<T>(first + lane * stride);
    return values;
}

// The even or the odd lanes of two vectors.
template <u32 FIRST, u32... LANE>
VECTOR_INLINE Ints every_other(Ints a, Ints b, std::integer_sequence<u32, LANE...>) {
    return __builtin_shufflevector(a, b, (FIRST + 2 * LANE)...);
}

// Gathers the first words of those rows, each into a vector.
template <u32 WORDS>
VECTOR_INLINE void gather_words(const u8* first, u64 stride, Ints* words) {
    constexpr auto ALL = std::make_integer_sequence<u32, LANES>();
    if (stride == WORDS * 4) {
        __builtin_memcpy(words, first, WORDS * sizeof(Ints));
    } else {
        for (u32 row = 0; row < LANES; ++row)
            __builtin_memcpy(reinterpret_cast<u32*>(words) + row * WORDS, first + row * stride,
                             WORDS * 4);
    }
#pragma unroll
    for (u32 round = 1; round < WORDS; round *= 2) {
        Ints dealt[WORDS];
#pragma unroll
        for (u32 pair = 0; pair < WORDS / 2; ++pair) {
            dealt[pair] = every_other<0>(words[2 * pair], words[2 * pair + 1], ALL);
            dealt[WORDS / 2 + pair] = every_other<1>(words[2 * pair], words[2 * pair + 1], ALL);
        }
        __builtin_memcpy(words, dealt, sizeof dealt);
    }
}

struct Format {
    int bits;  // that an element takes in memory
    int exponent_bits, fraction_bits;
    int special_codes;  // how many of the highest magnitudes are infinity or NaN
};

template <class Small>
constexpr Format stored_in(int bits) {
    return {bits, Small::EXPONENT, Small::FRACTION, Small::SIGN - 1 - Small::LARGEST};
}

constexpr Format format_of(Element type) {
    switch (type) {
        case Element::F16: return stored_in<Half>(16);
        case Element::BF16: return stored_in<BFloat16>(16);
        case Element::TF32: return stored_in<TensorFloat32>(32);
        case Element::E4M3:
        case Element::UE4M3: return stored_in<E4M3>(8);
        case Element::E5M2: return stored_in<E5M2>(8);
        case Element::E2M3: return stored_in<E2M3>(8);
        case Element::E3M2: return stored_in<E3M2>(8);
        case Element::E2M1: return stored_in<E2M1>(8);
        case Element::E2M1_PAIRS: return stored_in<E2M1>(4);
        default: return {8};
    }
}

// The exponent of a zero. It is never the largest, and four of them still fit a short.
constexpr int NO_EXPONENT = -4096;

// A subnormal number has the exponent of the smallest normal one.
struct Decoded {
    Floats values;
    Ints exponents;
};

// Bits above a code's own are ignored.
VECTOR_INLINE Decoded decode(Ints codes, Format format) {
    const int width = format.exponent_bits + format.fraction_bits;
    const int bias = (1 << (format.exponent_bits - 1)) - 1;
    const int first_special = (1 << width) - format.special_codes;
    const Ints size = codes & ((1 << width) - 1), field = size >> format.fraction_bits;
    const Ints normal = (size << (23 - format.fraction_bits)) + ((127 - bias) << 23);
    const Floats small = as<Floats>(normal + (1 << 23)) - as<float>((128 - bias) << 23);
    const Ints infinity = 0x7F800000, nan = 0x7FC00000;
    const Ints special = size == (format.special_codes > 1 ? first_special : -1) ? infinity : nan;
    const Ints bits = size >= first_special ? special : field == 0 ? as<Ints>(small) : normal;
    return {as<Floats>(bits | as<Ints>(as<Words>(codes) >> width << 31)),
            size == 0 ? Ints(NO_EXPONENT) : max(field, Ints(1)) - bias};
}

VECTOR_INLINE Decoded decode_scales(Ints codes, Element type) {
    if (type == Element::UE4M3) return decode(codes & 0x7F, format_of(type));
    const Ints bits = codes == 0xFF ? Ints(0x7FC00000) : max(codes << 23, Ints(1 << 22));
    return {as<Floats>(bits), codes - 127};
}

// The values must not be so large that the nearest float is 2^31.
VECTOR_INLINE Floats toward_zero(Ints values) {
    const Floats nearest = to<Floats>(values);
    const Ints size = __builtin_elementwise_abs(values);
    return as<Floats>(as<Ints>(nearest) + (__builtin_elementwise_abs(to<Ints>(nearest)) > size));
}

// Cuts toward zero, to a float with this many fraction bits.
VECTOR_INLINE Ints cut_to_float(Doubles values, int fraction_bits) {
    const double smallest = as<double>(u64(1023 - 126 - fraction_bits) << 52);
    const Doubles kept = as<Doubles>(as<Longs>(values) & (~0ul << (52 - fraction_bits)));
    const Floats result = to<Floats>(truncated(kept * (1 / smallest)) * smallest) + 0.0f;
    return result != result ? Ints(0x7FFFFFFF) : as<Ints>(result);
}

// Rounds to the nearest half, and to the even one of two.
VECTOR_INLINE Ints round_to_half(Doubles values) {
    // Adding this pushes all but a half's bits out of the double.
    const Longs power = max(as<Longs>(values) & 0x7FFul << 52, Longs(u64(1023 - 14) << 52));
    const Doubles pusher = as<Doubles>(min(power, Longs(u64(1023 + 16) << 52))) * 0x1.8p42;
    const Floats rounded = to<Floats>(values + pusher - pusher);
    const Ints bits = as<Ints>(rounded * 0x1p-112f);
    const Ints half = min((bits & 0x7FFFFFFF) >> 13, Ints(0x7C00)) | (bits >> 16 & 0x8000);
    return rounded != rounded ? Ints(0x7FFF) : half;
}

}  // namespace
}  // namespace kettle::tensor
