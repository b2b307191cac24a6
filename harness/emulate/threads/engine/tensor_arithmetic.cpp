// The tensor cores' arithmetic. It is compiled apart for this CPU, once for each width of vector.
//
// A step aligns some exact products and the accumulator to their largest exponent, cuts each toward
// zero, and adds them up exactly. A vector holds some columns of one row of D.
#if VECTOR_LANES == 8 || defined(__AVX512BW__)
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

// One step's part of some rows of a factor, with a row in each lane.
struct Panel {
    Floats values[LONGEST_STEP];
    Ints exponent_pairs[LONGEST_STEP / 2];  // two shorts, of neighbours along k
    Decoded scales[GROUPS];
    Ints nonzero[GROUPS];  // a bit for each element of the group
    bool is_moderate;      // it has no scales left, and floats can hold its values' products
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

    VECTOR_INLINE void unpack_as(Element type, const Factor& factor, u32 row, Panel& panel) const {
        const Format format = format_of(type);
        const u32 in_a_word = 32 / format.bits, unused = type == Element::TF32 ? 13 : 0;
        const u8* first = elements(factor, row);
        for (u32 group = 0; group < GROUPS; ++group) {
            const bool has_scale = it.scale_block && group * GROUP < rule.length;
            panel.scales[group] = has_scale ? scales(factor, row, group) : Decoded{1, 0};
            panel.nonzero[group] = 0;
        }
        // With one scale a step, only its exponent counts, unless it is NaN. A moderate one goes
        // into the values.
        Floats sign = factor.is_negated ? -1 : 1;
        Ints is_extreme = 0, pair = 0, shift = 0;
        if (Decoded& scale = panel.scales[0]; format.bits == 8 && it.scale_block) {
            is_extreme = __builtin_elementwise_abs(scale.exponents) > 30;
            shift = is_extreme ? Ints(0) : scale.exponents, scale.exponents -= shift;
            sign = sign * as<Floats>((shift + 127) << 23) + scale.values * 0;
        }
        Ints all_words[LONGEST_STEP / 4];
        if (rule.length == 8 * in_a_word)
            gather_words<8>(first, factor.stride, all_words);
        else
            for (u32 index = 0; index < rule.length / in_a_word; ++index)
                all_words[index] = gather<int>(first + index * 4, factor.stride);
        for (u32 start = 0; start < rule.length; start += in_a_word) {
            Ints words = all_words[start / in_a_word] >> unused;
            for (u32 k = start; k < start + in_a_word; ++k, words >>= format.bits % 32) {
                if (type == Element::S8 || type == Element::U8) {
                    const Ints bytes = type == Element::S8 ? words << 24 >> 24 : words & 255;
                    panel.values[k] = to<Floats>(bytes);
                    continue;
                }
                const auto [values, exponents] = decode(words, format);
                const Floats size = __builtin_elementwise_abs(panel.values[k] = values * sign);
                is_extreme |= !(size < 0x1p59f) | (size > 0 & size < 0x1p-50f);
                panel.exponent_pairs[k / 2] = pair = pair << 16 | (exponents + shift & 0xFFFF);
                if (type == Element::E2M1_PAIRS)
                    panel.nonzero[k / GROUP] |= size > 0 & 1 << k % GROUP;
            }
        }
        panel.is_moderate = !any(is_extreme);
    }

    // The usual types get code of their own.
    [[gnu::noinline]] void unpack(const Factor& factor, u32 row, Panel& panel) const {
        switch (factor.type) {
        case Element::F16: return unpack_as(Element::F16, factor, row, panel);
        case Element::BF16: return unpack_as(Element::BF16, factor, row, panel);
        default: return unpack_as(factor.type, factor, row, panel);
        }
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

    // Returns the largest exponent of some products.
    VECTOR_INLINE static Ints largest_of(const Panel& a, u32 lane, const Panel& b, u32 length) {
        ShortPairs most = 4 * NO_EXPONENT;
#pragma unroll 8
        for (u32 pair = 0; pair < length / 2; ++pair) {
            const Ints own = at(a.exponent_pairs[pair], lane);
            most = max(most, as<ShortPairs>(own) + as<ShortPairs>(b.exponent_pairs[pair]));
        }
        return max(as<Ints>(most), as<Ints>(most) << 16) >> 16;
    }

    // The general way, in doubles.
    [[gnu::noinline]] void add_products(const Panel& a, u32 row, const Panel& b, u32 column) const {
        for (u32 lane = 0; lane < LANES; ++lane) {
            const Ints scale = at(a.scales[0].exponents, lane) + b.scales[0].exponents;
            auto [old, largest] = accumulators(row + lane, column);
            largest = max(largest, largest_of(a, lane, b, rule.length) + scale);
            const Doubles to_units = two_to(rule.fraction_bits + scale - largest);
            Doubles units = 0;
            for (u32 k = 0; k < rule.length; ++k) {
                const Doubles product = double(at(a.values[k], lane)) * to<Doubles>(b.values[k]);
                units += truncated(product * to_units);
            }
            finish(row + lane, column, units, old, largest);
        }
    }

    // The same in floats and ints, for an fp32 sum that is neither tiny nor huge. If that does not
    // apply, it changes nothing and returns false.
    template <u32 LENGTH>
    [[gnu::noinline]] bool add_moderate(const Panel& a, u32 row, const Panel& b, u32 column) const {
        constexpr int LOWEST = 127 - 100, HIGHEST = 127 + 120;
        constexpr u32 RUN = LENGTH < 16 ? LENGTH : 16, TOGETHER = 4;  // an int holds a run's sum
        u32* const d = place(row, column);
        const u64 stride = it.d_stride;
        const int fraction_bits = rule.fraction_bits, kept = -1 << (23 - rule.result_bits);
        const Ints adds = it.accumulates || start ? -1 : 0;
        Floats to_units[LANES];
        Ints sums[LANES], is_unfit = 0, sizes = 0;
        for (u32 lane = 0; lane < LANES; ++lane) {
            __builtin_prefetch(d + lane * stride + LANES);
            const Ints old = read<Ints>(d + lane * stride) & adds, size = old & 0x7FFFFFFF;
            const Ints largest = max(size >> 23, largest_of(a, lane, b, LENGTH) + 127);
            is_unfit |= (HIGHEST - largest) | (size == 0 ? Ints(0) : largest - LOWEST);
            to_units[lane] = as<Floats>((254 + fraction_bits - max(largest, Ints(LOWEST))) << 23);
            sums[lane] = to<Ints>(as<Floats>(old) * to_units[lane]);
        }
        if (any(is_unfit)) return false;
#pragma nounroll
        for (u32 part = 0; part < LANES / TOGETHER * LENGTH / RUN; ++part) {
            const u32 first = part % (LANES / TOGETHER) * TOGETHER;
            const u32 from = part / (LANES / TOGETHER) * RUN;
            Ints runs[TOGETHER] = {};
#pragma unroll 2
            for (u32 k = from; k < from + RUN; ++k)
#pragma unroll
                for (u32 lane = 0; lane < TOGETHER; ++lane)
                    runs[lane] += to<Ints>(at(a.values[k], first + lane) * b.values[k] *
                                           to_units[first + lane]);
#pragma unroll
            for (u32 lane = 0; lane < TOGETHER; ++lane) {
                sizes = max(sizes, __builtin_elementwise_abs(runs[lane]));
                sums[first + lane] += runs[lane];
            }
        }
        if (any(sizes > int((15u << 27) / (LENGTH / RUN)))) return false;
        for (u32 lane = 0; lane < LANES; ++lane) {
            const Floats unit = as<Floats>((254 << 23) - as<Ints>(to_units[lane]));
            const Floats sum = as<Floats>(as<Ints>(toward_zero(sums[lane])) & kept) * unit;
            __builtin_memcpy(d + lane * stride, &sum, sizeof sum);
        }
        return true;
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
        const auto add_quickly = rule.length == 4    ? &Step::add_moderate<4>
                                 : rule.length == 8  ? &Step::add_moderate<8>
                                 : rule.length == 16 ? &Step::add_moderate<16>
                                                     : &Step::add_moderate<32>;
        const bool is_usual = it.d_type == Element::F32 && a.is_moderate && b.is_moderate;
        if (!is_usual || !(this->*add_quickly)(a, row, b, column)) add_products(a, row, b, column);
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

void multiply_in_16_lanes(const MatrixProduct& product);

#if VECTOR_LANES == 16
void multiply_in_16_lanes(const MatrixProduct& product) {
#else
extern "C" void kettle_multiply(const MatrixProduct& product) {
#ifdef __AVX512BW__
    if (product.m % 16 == 0 && product.n % 16 == 0) return multiply_in_16_lanes(product);
#endif
#endif
    using namespace kettle::tensor;
    const Rule rule = rule_of(product);
    for (u32 start = 0; start < product.k; start += rule.length) Step{product, rule, start}.run();
}
#endif
