// PTX's types, and the instructions that take more than an expression. Each register is a u64.
#pragma once
#include "kernel.h"
#include "small_floats.h"

namespace ptx {

// `get` gives the value that a register holds in this type, and `put` the register for a value.
template <class T>
struct Integer {
    using Value = T;
    static constexpr u32 BITS = sizeof(T) * 8;
    static constexpr bool IS_SIGNED = T(-1) < 0;
    static constexpr T MOST = T(~0ul >> (64 - BITS + IS_SIGNED)), LEAST = T(IS_SIGNED ? ~MOST : 0);

    static T get(u64 bits) { return T(bits); }
    static u64 put(u64 value) { return T(value); }
    static u64 clamp(__int128 value) {
        return put(value < LEAST ? LEAST : value > MOST ? MOST : value);
    }
    static u64 from_float(double value) {
        return value != value           ? 0
               : value <= double(LEAST) ? put(LEAST)
               : value >= double(MOST)  ? put(MOST)
                                        : put(T(value));
    }
};

template <class T, class Bits, bool FLUSHES = false>
struct Float {
    static T flushed(T value) {
        return FLUSHES && __builtin_fabsf(value) < 0x1p-126f ? value * 0 : value;
    }
    static T get(u64 bits) { return flushed(__builtin_bit_cast(T, Bits(bits))); }
    static u64 put(T value) { return __builtin_bit_cast(Bits, flushed(value)); }
    static u64 put(long double exact, Rounding rounding) {
        const T nearest = exact;
        const bool is_negative = exact < 0,
                   is_too_large = is_negative ? nearest < exact : nearest > exact;
        if (rounding == NEAREST || nearest == exact || exact != exact) return put(nearest);
        const bool grows = rounding == (is_negative ? DOWN : UP);
        return __builtin_bit_cast(Bits, nearest) + (grows ? !is_too_large : -is_too_large);
    }
};

template <class Format, bool SATURATES = false, u32 SHIFT = 0>
struct Narrow {
    static double get(u64 bits) { return Format::decode(bits >> SHIFT); }
    static u64 put(double value, Rounding rounding = NEAREST) {
        return Format::encode(value, rounding, SATURATES) << SHIFT;
    }
};

struct Pred {
    static bool get(u64 bits) { return bits & 1; }
    static u64 put(u64 value) { return value & 1; }
};

using U8 = Integer<u8>;
using U16 = Integer<u16>;
using U32 = Integer<u32>;
using U64 = Integer<u64>;
using S8 = Integer<signed char>;
using S16 = Integer<short>;
using S32 = Integer<int>;
using S64 = Integer<long>;
using F32 = Float<float, u32>;
using F32Flushed = Float<float, u32, true>;
using F64 = Float<double, u64>;

template <class T>
T saturate(T x) {
    return x > 0 ? (x < 1 ? x : 1) : 0;
}
template <class T>
T relu(T x) {
    return x < 0 ? 0 : x;
}
template <class T>
T minimum(T a, T b) {
    return a != a || b < a ? b : a;
}
template <class T>
T maximum(T a, T b) {
    return a != a || b > a ? b : a;
}

// A GPU does not trap on these, where a CPU would.
template <class T>
u64 quotient(T a, T b) {
    return !b ? ~0ul : T(-1) < 0 && b == T(-1) ? -u64(a) : u64(a / b);
}
template <class T>
u64 remainder(T a, T b) {
    return !b ? ~0ul : T(-1) < 0 && b == T(-1) ? 0 : u64(a % b);
}

template <class T>
u64 high_product(T a, T b) {
    return (unsigned __int128)a * (unsigned __int128)b >> sizeof(T) * 8;
}

inline u64 shift_left(u64 value, u32 by) { return by < 64 ? value << by : 0; }
template <class T>
u64 shift_right(T value, u32 by) {
    return by < sizeof(T) * 8 ? value >> by : -(value < 0);
}
inline u64 low_bits(u32 count) { return shift_left(1, count) - 1; }

template <class Type>
u64 extract(u64 value, u8 start, u8 width) {
    const u64 field = shift_right(Type::get(value), start);
    const bool is_negative = Type::IS_SIGNED && width && field >> minimum(width - 1, 63) & 1;
    return is_negative ? field | ~low_bits(width) : field & low_bits(width);
}

inline u64 insert(u64 field, u64 base, u8 start, u8 width) {
    const u64 mask = shift_left(low_bits(width), start);
    return (base & ~mask) | (shift_left(field, start) & mask);
}

template <class Type>
u32 highest_bit(u64 value, bool as_shift) {
    const u64 bits = Type::get(value) < 0 ? ~Type::put(value) : Type::put(value);
    if (!bits) return ~0u;
    return as_shift ? __builtin_clzl(bits) - (64 - Type::BITS) : 63 - __builtin_clzl(bits);
}

inline u32 permute(u32 low, u32 high, u32 selectors) {
    u32 result = 0;
    for (u32 index = 0; index < 4; ++index) {
        const u32 choice = selectors >> index * 4;
        const signed char byte = (u64(high) << 32 | low) >> (choice & 7) * 8;
        result |= u32(u8(choice & 8 ? byte >> 7 : byte)) << index * 8;
    }
    return result;
}

inline u32 look_up(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (u32 row = 0; row < 8; ++row)
        if (table >> row & 1)
            result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

template <class A, class B>
u32 dot_bytes(u64 a, u64 b, u32 sum) {
    for (u32 shift = 0; shift < 32; shift += 8) sum += A::get(a >> shift) * B::get(b >> shift);
    return sum;
}

// A function's local memory.
struct Frame {
    u64 start, bytes;
    bool holds(u64 address) const { return address - start < bytes; }
};

template <class T>
u64 read(const void* place, u32 index) {
    T value;
    __builtin_memcpy(&value, static_cast<const T*>(place) + index, sizeof value);
    return value;
}

}  // namespace ptx

#include "ptx_warp.h"
