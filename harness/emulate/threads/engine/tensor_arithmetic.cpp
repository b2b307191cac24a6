// The tensor cores' arithmetic. It is compiled apart, for this CPU's vector instructions.
//
// A step aligns some exact products and the accumulator to their largest exponent, cuts each toward
// zero, and adds them up exactly. A vector holds eight columns of one row of D.
#include "tensor_shortcut.h"

namespace kettle::tensor {
namespace {

constexpr u32 LONGEST_STEP = 64, GROUP = 16, GROUPS = LONGEST_STEP / GROUP;

struct Rule {
    u32 length;         // how many products a step takes
    int fraction_bits;  // that each keeps, below the largest exponent
    int result_bits;    // of a float's fraction
    int lowest_exponent;
};

Rule rule_of(const MatrixProduct& it) {
    if (it.d_type == Element::S32) return {min(it.k, LONGEST_STEP)};
    if (it.a.type == Element::E2M1_PAIRS) return {LONGEST_STEP, 35, 23, -139};
    const u32 bits = format_of(it.a.type).bits, is_wide = it.core >= TensorCore::HOPPER;
    const u32 length = min(it.k, (128u << is_wide) / bits);
    const int kept = 24 + is_wide, lowest = (it.d_type == Element::F16 ? 4 : -108) - kept;
    if (bits == 8 && it.core != TensorCore::BLACKWELL) return {length, 13, 13, lowest};
    return {length, kept, 23, lowest};
}

// One step's part of eight rows of a factor, with a row in each lane.
struct Panel {
    Floats values[LONGEST_STEP];
    Ints exponent_pairs[LONGEST_STEP / 2];  // two shorts, of neighbours along k
    Decoded scales[GROUPS];
    Ints nonzero[GROUPS];  // a bit for each element of the group
    bool is_moderate;      // its values are finite, and floats can hold their scaled products
};

Panel panels_of_b[MatrixProduct::MOST_COLUMNS / LANES];
WholePanel whole_panels_of_b[MatrixProduct::MOST_COLUMNS / LANES];

struct Step {
    const MatrixProduct it;
    const Rule rule;
    const u32 start;

    const u8* elements(const Factor& factor, u32 row) const {
        return factor.rows + u64(row) * factor.stride + start * format_of(factor.type).bits / 8;
    }

    VECTOR_INLINE Decoded scales(const Factor& factor, u32 row, u32 group) const {
        const u32 block = (start + group * GROUP) / it.scale_block;
        const u8* first = factor.scales + u64(row) * factor.scale_stride + block;
        return decode_scales(gather<u8>(first, factor.scale_stride), it.scale_type);
    }

    u32* place(u32 row, u32 column) const { return it.d + u64(row) * it.d_stride + column; }

    VECTOR_INLINE Ints old_words(u32 row, u32 column) const {
        return it.accumulates || start ? read<Ints>(place(row, column)) : Ints(0);
    }

    VECTOR_INLINE void put(u32 row, u32 column, Ints words) const {
        __builtin_memcpy(place(row, column), &words, sizeof words);
    }

    VECTOR_INLINE Decoded accumulators(u32 row, u32 column) const {
        const Ints words = old_words(row, column), size = words & 0x7FFFFFFF;
        Decoded old{as<Floats>(words), max(size >> 23, Ints(1)) - 127};
        if (it.d_type == Element::F16) old = decode(words, format_of(Element::F16));
        old.exponents = old.values == 0 ? Ints(rule.lowest_exponent) : old.exponents;
        return old;
    }

    // `units` is the sum of the products, each cut at the step's last bit.
    VECTOR_INLINE void finish(u32 row, u32 column, Doubles units, Floats old, Ints largest) const {
        units += truncated(to<Doubles>(old) * two_to(rule.fraction_bits - largest));
        const Doubles sum = units * two_to(largest - rule.fraction_bits);
        const bool is_half = it.d_type == Element::F16;
        put(row, column, is_half ? round_to_half(sum) : cut_to_float(sum, rule.result_bits));
    }

    [[gnu::noinline]] void unpack(const Factor& factor, u32 row, Panel& panel) const {
        const Format format = format_of(factor.type);
        const u32 in_a_word = 32 / format.bits, unused = factor.type == Element::TF32 ? 13 : 0;
        const u8* first = elements(factor, row);
        for (u32 group = 0; group < GROUPS; ++group) {
            const bool has_scale = it.scale_block && group * GROUP < rule.length;
            panel.scales[group] = has_scale ? scales(factor, row, group) : Decoded{1, 0};
            panel.nonzero[group] = 0;
        }
        // With one scale a step, only its exponent counts, unless it is NaN.
        Floats sign = factor.is_negated ? -1 : 1;
        if (format.bits == 8) sign += panel.scales[0].values * 0;
        Ints is_extreme = 0, pair = 0;
        for (u32 k = 0; k < rule.length; first += 4) {
            Ints words = gather<int>(first, factor.stride) >> unused;
            for (u32 end = k + in_a_word; k < end; ++k, words >>= format.bits % 32) {
                if (it.d_type == Element::S32) {
                    const Ints bytes = factor.type == Element::S8 ? words << 24 >> 24 : words & 255;
                    panel.values[k] = to<Floats>(bytes);
                    continue;
                }
                const auto [values, exponents] = decode(words, format);
                const Floats size = __builtin_elementwise_abs(panel.values[k] = values * sign);
                is_extreme |= !(size < 0x1p60f) | (size > 0 & size < 0x1p-50f);
                panel.exponent_pairs[k / 2] = pair = pair << 16 | (exponents & 0xFFFF);
                panel.nonzero[k / GROUP] |= size > 0 & 1 << k % GROUP;
            }
        }
        panel.is_moderate = !any(is_extreme);
    }

    VECTOR_INLINE Floats exact_dot(const Panel& a, u32 lane, const Panel& b, u32 from) const {
        Floats sums[2] = {};
#pragma unroll
        for (u32 k = 0; k < GROUP; ++k)
            sums[k % 2] += at(a.values[from + k], lane) * b.values[from + k];
        return sums[0] + sums[1];
    }

    void add_integers(const Panel& a, u32 row, const Panel& b, u32 column) const {
        for (u32 lane = 0; lane < LANES; ++lane) {
            Floats sum = 0;
            for (u32 k = 0; k < rule.length; k += GROUP) sum += exact_dot(a, lane, b, k);
            const Ints old = old_words(row + lane, column), more = to<Ints>(sum);
            put(row + lane, column,
                it.saturates ? __builtin_elementwise_add_sat(old, more) : old + more);
        }
    }

    // Sums each 16 products exactly, and aligns those sums by their scales' exponents.
    void add_groups(const Panel& a, u32 row, const Panel& b, u32 column) const {
        for (u32 lane = 0; lane < LANES; ++lane) {
            auto [old, largest] = accumulators(row + lane, column);
            for (u32 group = 0; group < GROUPS; ++group) {
                const Ints sum = at(a.scales[group].exponents, lane) + b.scales[group].exponents;
                const Ints is_zero = (at(a.nonzero[group], lane) & b.nonzero[group]) == 0;
                largest = is_zero ? largest : max(largest, sum);
            }
            const Doubles to_units = two_to(rule.fraction_bits - largest);
            Doubles units = 0;
            for (u32 group = 0; group < GROUPS; ++group) {
                const Doubles scale = to<Doubles>(b.scales[group].values) *
                                      double(at(a.scales[group].values, lane)) * to_units;
                units += truncated(to<Doubles>(exact_dot(a, lane, b, group * GROUP)) * scale);
            }
            finish(row + lane, column, units, old, largest);
        }
    }

    // Takes the products in runs of `RUN`, whose sum an int can hold.
    template <u32 RUN>
    void add_products(const Panel& a, u32 row, const Panel& b, u32 column) const {
        Decoded old[LANES];
        Ints shifts[LANES];
        Doubles units[LANES];
        // Three loops in place of one, so that the CPU finds independent work close together.
        for (u32 lane = 0; lane < LANES; ++lane) {
            ShortPairs most = 2 * NO_EXPONENT;
            for (u32 from = 0; from < rule.length; from += RUN)
#pragma unroll
                for (u32 pair = 0; pair < RUN / 2; ++pair) {
                    const Ints own = at(a.exponent_pairs[from / 2 + pair], lane);
                    const Ints other = b.exponent_pairs[from / 2 + pair];
                    most = max(most, as<ShortPairs>(own) + as<ShortPairs>(other));
                }
            const Ints scale = at(a.scales[0].exponents, lane) + b.scales[0].exponents;
            const Ints products = max(as<Ints>(most), as<Ints>(most) << 16) >> 16;
            old[lane] = accumulators(row + lane, column);
            old[lane].exponents = max(old[lane].exponents, products + scale);
            shifts[lane] = rule.fraction_bits + scale - old[lane].exponents;
        }
        for (u32 lane = 0; lane < LANES; ++lane) {
            units[lane] = a.is_moderate && b.is_moderate
                              ? units_by_floats<RUN>(a, lane, b, shifts[lane])
                              : units_by_doubles(a, lane, b, shifts[lane]);
        }
        for (u32 lane = 0; lane < LANES; ++lane)
            finish(row + lane, column, units[lane], old[lane].values, old[lane].exponents);
    }

    template <u32 RUN>
    VECTOR_INLINE Doubles units_by_floats(const Panel& a, u32 lane, const Panel& b,
                                          Ints shift) const {
        // Where the limits apply, each product comes to no units anyway.
        const Floats scale = as<Floats>(max(min(shift + 127, Ints(254)), Ints(0)) << 23);
        Doubles units = 0;
        for (u32 from = 0; from < rule.length; from += RUN) {
            Ints sum = 0;
#pragma unroll
            for (u32 k = 0; k < RUN; ++k)
                sum += to<Ints>(at(a.values[from + k], lane) * b.values[from + k] * scale);
            units += to<Doubles>(sum);
        }
        return units;
    }

    VECTOR_INLINE Doubles units_by_doubles(const Panel& a, u32 lane, const Panel& b,
                                           Ints shift) const {
        const Doubles scale = two_to(shift);
        Doubles units = 0;
        for (u32 k = 0; k < rule.length; ++k)
            units += truncated(double(at(a.values[k], lane)) * to<Doubles>(b.values[k]) * scale);
        return units;
    }

    [[gnu::noinline]] void unpack(const Factor& factor, u32 row, WholePanel& panel) const {
        Decoded all[GROUPS];
        for (u32 group = 0; group < GROUPS; ++group) all[group] = scales(factor, row, group);
        const int fraction_bits = format_of(it.scale_type).fraction_bits;
        unpack_whole(factor, elements(factor, row), all, fraction_bits, &factor == &it.a, panel);
    }

    // Returns a bit for each panel of B that is still to do.
    [[gnu::noinline]] u32 try_shortcut(u32 row) const {
        WholePanel a;
        unpack(it.a, row, a);
        u32 left = 0;
        for (u32 index = 0; index < it.n / LANES; ++index) {
            const WholePanel& b = whole_panels_of_b[index];
            if (!row) unpack(it.b, index * LANES, whole_panels_of_b[index]);
            u32* d = place(row, index * LANES);
            left |= u32(!add_whole(a, b, d, it.d_stride, it.accumulates || start)) << index;
        }
        return left;
    }

    void add(const Panel& a, u32 row, const Panel& b, u32 column) const {
        if (it.d_type == Element::S32) return add_integers(a, row, b, column);
        if (it.a.type == Element::E2M1_PAIRS) return add_groups(a, row, b, column);
        rule.length % 8 ? add_products<4>(a, row, b, column) : add_products<8>(a, row, b, column);
    }

    void run() const {
        u32 unpacked = 0;
        for (u32 row = 0; row < it.m; row += LANES) {
            u32 left = (1ul << it.n / LANES) - 1;
            if constexpr (HAS_SHORTCUT)
                if (it.a.type == Element::E2M1_PAIRS && !(left = try_shortcut(row))) continue;
            Panel a;
            unpack(it.a, row, a);
            for (u32 rest = left; rest; rest &= rest - 1) {
                const u32 index = __builtin_ctz(rest);
                if (!(unpacked >> index & 1)) unpack(it.b, index * LANES, panels_of_b[index]);
                add(a, row, panels_of_b[index], index * LANES);
            }
            unpacked |= left;
        }
    }
};

}  // namespace
}  // namespace kettle::tensor

extern "C" void kettle_multiply(const MatrixProduct& product) {
    using namespace kettle::tensor;
    const Rule rule = rule_of(product);
    for (u32 start = 0; start < product.k; start += rule.length) Step{product, rule, start}.run();
}
