// PTX's integer types and addresses, and the instructions on them that take more than an
// expression.
#pragma once
#include "../engine/async_kernel.h"

namespace ptx {

// `get` gives the value that a register holds in this type, and `put` the register for a value.
template <class T>
struct Integer {
    static constexpr u32 BITS = sizeof(T) * 8;
    static constexpr bool IS_SIGNED = T(-1) < 0;
    static constexpr T MOST = T(~0ul >> (64 - BITS + IS_SIGNED)), LEAST = T(IS_SIGNED ? ~MOST : 0);

    static T get(u64 bits) { return T(bits); }
    static u64 put(u64 value) { return T(value); }
    static u64 clamp(__int128 value) {
        return put(value < LEAST ? LEAST : value > MOST ? MOST : value);
    }
    static u64 from_float(double value, bool is_from_f64) {
        return value != value           ? put(u64(is_from_f64 || BITS == 64) << (BITS - 1))
               : value <= double(LEAST) ? put(LEAST)
               : value >= double(MOST)  ? put(MOST)
                                        : put(T(value));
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

template <class T>
T relu(T x) {
    return x <= 0 ? 0 : x;
}
template <class T>
T minimum(T a, T b) {
    return b < a ? b : a;
}
template <class T>
T maximum(T a, T b) {
    return b > a ? b : a;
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

// Only the 32-bit forms of these two ignore the high bits of the start and the width.
template <class Type>
u64 extract(u64 value, u32 start, u32 width) {
    if (Type::BITS == 32) start &= 0xFF, width &= 0xFF;
    const u64 field = shift_right(Type::get(value), start);
    const bool is_negative = Type::IS_SIGNED && width && field >> minimum(width - 1, 63u) & 1;
    return is_negative ? field | ~low_bits(width) : field & low_bits(width);
}

template <class Type>
u64 insert(u64 field, u64 base, u32 start, u32 width) {
    if (Type::BITS == 32) start &= 0xFF, width &= 0xFF;
    const u64 mask = shift_left(low_bits(width), start);
    return (base & ~mask) | (shift_left(field, start) & mask);
}

template <class Type>
long product_of_24(u64 a, u64 b) {
    return extract<Type>(a, 0, 24) * extract<Type>(b, 0, 24);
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
u32 dot(u64 a, u64 b, u32 sum) {
    for (u32 index = 0; index < 32 / A::BITS; ++index)
        sum += A::get(a >> index * A::BITS) * B::get(b >> index * 8);
    return sum;
}

inline u64 in_shared(u64 address) { return SHARED_WINDOW | u32(address); }
inline bool is_shared(u64 address) { return address >> 32 == SHARED_WINDOW >> 32; }
inline u64 in_own_block(u32 address) { return address | kettle_position.rank << RANK_SHIFT; }

// A function's local memory.
struct Frame {
    u64 start, bytes;
    bool holds(u64 address) const { return address - start < bytes; }
};

template <class T>
T read(const void* place, u32 index) {
    T value;
    __builtin_memcpy(&value, static_cast<const T*>(place) + index, sizeof value);
    return value;
}

// Sets a field of a tensor map. No field crosses a multiple of 64 bits.
inline void replace_bits(u64 map, u32 start, u32 width, u64 value, Site site) {
    const u64 address = map + start / 64 * 8, old = read<u64>(kettle_load_8(address, site), 0);
    const u64 word = insert<U64>(value, old, start % 64, width);
    kettle_store_8(address, &word, site);
}

}  // namespace ptx
