// `mma.sync` and `wmma.mma`: products of matrices that lie in one warp's registers.
#pragma once
#include "fragments.h"
#include "small_floats.h"

namespace kettle {

inline TensorCore tensor_core() {
    using enum TensorCore;
    const u64 version = settings.capability;
    return version >= 100 ? BLACKWELL : version == 90 ? HOPPER : version == 89 ? ADA : AMPERE;
}

inline u32 element_bits(Element type) {
    using enum Element;
    if (type == S4 || type == U4) return 4;
    if (type == F16 || type == BF16) return 16;
    return type == F64 ? 64 : type == TF32 || type == F32 || type == S32 ? 32 : 8;
}

// Copies a matrix out of the lanes' registers, from the register `first` on. Returns the next.
template <class Run>
u32 collect(const WarpRegisters& all, u32 first, WarpFragment it, void* matrix) {
    for_each_run(it, [=](u32 lane, u32 index, u32 position) {
        memcpy(static_cast<u8*>(matrix) + position * it.element_bytes,
               all.of<u8>(lane) + first * 4 + index * it.element_bytes, sizeof(Run));
    });
    return first + registers_of(it);
}

template <class Run>
void distribute(const WarpRegisters& all, WarpFragment it, const void* matrix) {
    for_each_run(it, [=](u32 lane, u32 index, u32 position) {
        memcpy(all.of<u8>(lane) + index * it.element_bytes,
               static_cast<const u8*>(matrix) + position * it.element_bytes, sizeof(Run));
    });
}

// Copies C or D out of the registers, with one word for each element. Returns the next register.
inline u32 collect_sums(const WarpRegisters& all, u32 first, u32 m, u32 n, Element type,
                        u32* sums) {
    if (type != Element::F16) return collect<u64>(all, first, {WarpFragment::SUMS, m, n, 4}, sums);
    u16 halves[16 * MatrixProduct::MOST_COLUMNS];
    const u32 next = collect<u32>(all, first, {WarpFragment::SUMS, m, n, 2}, halves);
    std::copy_n(halves, m * n, sums);
    return next;
}

inline void distribute_sums(const WarpRegisters& all, u32 m, u32 n, Element type, const u32* sums) {
    if (type != Element::F16) return distribute<u64>(all, {WarpFragment::SUMS, m, n, 4}, sums);
    u16 halves[16 * MatrixProduct::MOST_COLUMNS];
    std::copy_n(sums, m * n, halves);
    distribute<u32>(all, {WarpFragment::SUMS, m, n, 2}, halves);
}

inline float as_float(u32 word, Element type) {
    return type == Element::F16 ? Half::decode(word) : __builtin_bit_cast(float, word);
}

inline u32 as_word(double value, Element type) {
    if (type == Element::F16) return Half::encode(value);
    return value != value ? 0x7FFFFFFF : __builtin_bit_cast(u32, float(value));
}

inline void multiply_doubles(const WarpProduct& it, const WarpRegisters& all) {
    static double a[16 * 16], b[8 * 16], sums[16 * 8];
    const WarpFragment of_sums{WarpFragment::SUMS, it.m, it.n, 8};
    u32 next = collect<double>(all, 0, {WarpFragment::LEFT, it.m, it.k, 8}, a);
    next = collect<double>(all, next, {WarpFragment::RIGHT, it.n, it.k, 8}, b);
    collect<double[2]>(all, next, of_sums, sums);
    for (u32 at = 0; at < it.m * it.n; ++at)
        for (u32 k = 0; k < it.k; ++k)
            sums[at] = __builtin_fma(a[at / it.n * it.k + k], b[at % it.n * it.k + k], sums[at]);
    distribute<double[2]>(all, of_sums, sums);
}

// One factor, row by row.
struct FactorRows {
    Element type;
    u32 count, row_bytes;
    u8 bytes[32 * 32];

    u32 collect_from(const WarpRegisters& all, u32 first, WarpFragment::Role role) {
        return collect<u32>(all, first, {role, count, row_bytes, 1}, bytes);
    }

    Factor from(u32 k) const { return {type, bytes + k * element_bits(type) / 8, row_bytes}; }

    void widen_nibbles() {
        for (u32 at = count * row_bytes * 2; at--;) {
            const u8 high = bytes[at / 2] << (at % 2 ? 0 : 4);
            bytes[at] = type == Element::S4 ? static_cast<signed char>(high) >> 4 : high >> 4;
        }
        type = Element::S8, row_bytes *= 2;
    }

    // The first two of each four elements go to the row's first half, and the others to its second.
    void widen_to_halves() {
        static const auto of_e4m3 = [] {
            std::array<u16, 256> halves;
            for (u32 code = 0; code < 256; ++code) halves[code] = Half::encode(E4M3::decode(code));
            return halves;
        }();
        u16 halves[16 * 32];
        for (u32 row = 0; row < count * row_bytes; row += row_bytes)
            for (u32 k = 0; k < row_bytes; ++k)
                halves[row + k / 4 * 2 + k % 2 + k / 2 % 2 * row_bytes / 2] =
                    type == Element::E4M3 ? of_e4m3[bytes[row + k]] : bytes[row + k] << 8;
        type = Element::F16, row_bytes *= 2;
        memcpy(bytes, halves, count * row_bytes);
    }
};

inline void multiply_in_steps(const WarpProduct& it, const FactorRows& a, const FactorRows& b,
                              Element type, u32* sums, u32 step) {
    for (u32 k = 0; k < it.k; k += step)
        kettle_multiply({tensor_core(), it.m, it.n, step, a.from(k), b.from(k), type, sums, it.n,
                         true, it.saturates});
}

inline void multiply_on_tensor_core(const WarpProduct& it, const WarpRegisters& all) {
    using enum Element;
    static FactorRows a, b;
    static u32 sums[16 * 16], products[16 * 8];
    const u32 count = it.m * it.n;
    a.type = it.a, a.count = it.m, b.type = it.b, b.count = it.n;
    a.row_bytes = b.row_bytes = it.k * element_bits(it.a) / 8;
    const u32 next =
        b.collect_from(all, a.collect_from(all, 0, WarpFragment::LEFT), WarpFragment::RIGHT);
    collect_sums(all, next, it.m, it.n, it.c, sums);
    // Where C and D differ in type, the product is summed in fp32.
    const Element type = it.c == it.d ? it.d : F32;
    const auto convert = [&](Element from, Element to) {
        for (u32 at = 0; from != to && at < count; ++at)
            sums[at] = as_word(as_float(sums[at], from), to);
    };

    convert(it.c, type);
    if (it.a == S4 || it.a == U4) a.widen_nibbles(), b.widen_nibbles();
    if ((it.a == E4M3 || it.a == E5M2) && tensor_core() != TensorCore::ADA) {
        // Only Ada has this instruction. For later GPUs ptxas writes two in fp16, and an addition.
        a.widen_to_halves(), b.widen_to_halves();
        std::fill_n(products, count, 0);
        multiply_in_steps(it, a, b, type, products, it.k / 2);
        for (u32 at = 0; at < count; ++at)
            sums[at] =
                as_word(double(as_float(sums[at], type)) + as_float(products[at], type), type);
    } else {
        multiply_in_steps(it, a, b, type, sums, it.step);
    }
    convert(type, it.d);
    distribute_sums(all, it.m, it.n, it.d, sums);
}

}  // namespace kettle

extern "C" void kettle_multiply_in_warp(const WarpProduct& product, u32* registers, u32 count,
                                        Site site) {
    using namespace kettle;
    const WarpRegisters all(registers, count, site);
    if (all.is_first)
        (product.d == Element::F64 ? multiply_doubles : multiply_on_tensor_core)(product, all);
    memcpy(registers, all.of(self->lane), count * 4);
}
