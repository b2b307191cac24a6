// A step of block-scaled fp4 in whole numbers, which is several times as fast as the general way.
//
// It applies where the scales of a row lie close together and the accumulator is near the products.
// Then the alignment cuts nothing, and only the result is rounded.
#pragma once
#include "tensor_vectors.h"

namespace kettle::tensor {
namespace {

using Bytes = signed char __attribute__((ext_vector_type(4 * LANES)));

// 64 elements of some rows, with a row in each lane.
struct WholePanel {
    static constexpr int OFFSET = 12;  // makes A's elements unsigned, as the instruction wants

    Ints quads[4][4];  // each group's elements times two, four to a word
    Ints excess[4];    // of B: what A's offset adds to a group's two sums
    Ints scales[4];    // in units
    Floats unit, per_unit;
    int weight;  // bounds its share of a sum's size
};

#ifdef __AVX2__
constexpr bool HAS_SHORTCUT = true;

#if VECTOR_LANES == 16
#define X86(instruction) __builtin_ia32_##instruction##512
#else
#define X86(instruction) __builtin_ia32_##instruction##256
#endif

VECTOR_INLINE ShortPairs sums_of_two(Ints a, Ints b) {
    return X86(pmaddubsw)(as<Bytes>(a), as<Bytes>(b));
}
VECTOR_INLINE Ints sums_of_two(ShortPairs a, ShortPairs b) { return X86(pmaddwd)(a, b); }
VECTOR_INLINE Ints look_up(Bytes table, Ints indices) {
    return as<Ints>(X86(pshufb)(table, as<Bytes>(indices)));
}
#else
constexpr bool HAS_SHORTCUT = false;

ShortPairs sums_of_two(Ints a, Ints b);
Ints sums_of_two(ShortPairs a, ShortPairs b);
Ints look_up(Bytes table, Ints indices);
#endif

VECTOR_INLINE void unpack_whole(const Factor& factor, const u8* first, const Decoded (&scales)[4],
                                int scale_fraction_bits, bool is_a, WholePanel& panel) {
    constexpr signed char DOUBLED[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};
    Bytes table;
#pragma unroll
    for (u32 index = 0; index < sizeof table; ++index) table[index] = DOUBLED[index % 16];
    Ints all_words[8];
    gather_words<8>(first, factor.stride, all_words);
    table = (factor.is_negated ? -table : table) + Bytes(is_a * WholePanel::OFFSET);
    constexpr int FARTHEST = 40;  // from 1, so that no float overflows or becomes subnormal
    Ints lowest = FARTHEST;
    for (const Decoded& scale : scales)
        lowest = scale.values == 0 ? lowest : min(lowest, scale.exponents - scale_fraction_bits);
    Ints is_unfit = lowest < -FARTHEST, weights = 0;
    panel.unit = as<Floats>((lowest + 126) << 23), panel.per_unit = 1 / panel.unit;
    for (u32 group = 0; group < 4; ++group) {
        const Floats units = scales[group].values * panel.per_unit * 0.5f;
        is_unfit |= !(units < 0x1p15f);
        const Ints whole = to<Ints>(is_unfit ? Floats(0) : units);
        weights = is_a ? weights + whole : max(weights, whole);
        panel.scales[group] = is_a ? whole : whole * 0x10001;
        ShortPairs excess = 0;
        for (u32 quad = 0; quad < 4; quad += 2) {
            const Ints words = all_words[group * 2 + quad / 2];
            for (u32 half = 0; half < 2; ++half) {
                const Ints values = look_up(table, words >> 4 * half & 0x0F0F0F0F);
                excess += sums_of_two(Ints(WholePanel::OFFSET * 0x01010101), values);
                panel.quads[group][quad + half] = values;
            }
        }
        panel.excess[group] = as<Ints>(excess);
    }
    panel.weight = any(is_unfit) ? 1 << 30 : __builtin_reduce_max(weights) + 1;
}

// Adds to a square of floats. If it does not apply, it changes nothing and returns false.
VECTOR_INLINE bool add_whole(const WholePanel& a, const WholePanel& b, u32* d, u64 stride,
                             bool accumulates) {
    constexpr long LARGEST_GROUP = 16 * 12 * 12;
    if (long(a.weight) * b.weight > (1l << 31) / LARGEST_GROUP) return false;
    Floats results[LANES];
    Ints is_cut = 0;
    for (u32 lane = 0; lane < LANES; ++lane) {
        Ints units = 0;
#pragma unroll
        for (u32 group = 0; group < 4; ++group) {
            ShortPairs sums = -as<ShortPairs>(b.excess[group]);
#pragma unroll
            for (u32 quad = 0; quad < 4; ++quad)
                sums += sums_of_two(Ints(at(a.quads[group][quad], lane)), b.quads[group][quad]);
            units += sums_of_two(sums, as<ShortPairs>(b.scales[group])) * at(a.scales[group], lane);
        }
        // The largest scales come to under 2^22 units, so the step keeps 13 bits below one unit.
        const Floats old = accumulates ? read<Floats>(d + lane * stride) : Floats(0);
        const Floats fine = old * b.per_unit * (at(a.per_unit, lane) * 0x1p13f);
        is_cut |= !(__builtin_elementwise_abs(fine) < 0x1p48f) | (fine != truncated(fine));
        is_cut |= (fine == 0) & (old != 0);
        const Doubles sum = to<Doubles>(units) * 0x1p13 + to<Doubles>(fine);
        const Floats cut = to<Floats>(as<Doubles>(as<Longs>(sum) & ~0ul << 29));
        results[lane] = cut * b.unit * (at(a.unit, lane) * 0x1p-13f);
    }
    if (any(is_cut)) return false;
    for (u32 lane = 0; lane < LANES; ++lane)
        __builtin_memcpy(d + lane * stride, &results[lane], sizeof(Floats));
    return true;
}

}  // namespace
}  // namespace kettle::tensor
