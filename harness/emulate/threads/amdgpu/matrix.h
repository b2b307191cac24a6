// gfx950's scaled FP4 matrix instructions and its fp4 conversions, after AMD's CDNA4 ISA guide.
#pragma once
#include "intrinsics.h"

namespace kettle::amdgcn {

// Only a scale's exponent counts.
inline double scale_of(u32 exponent) {
    return exponent == 0xFF ? NAN : power_of_two(int(exponent) - 127);
}
inline double scale_of(float scale) {
    return scale_of(__builtin_bit_cast(u32, scale) >> 23 & 0xFF);
}

// Lane l holds row l % SIZE of A and column l % SIZE of B: the 32 codes from k = l / SIZE * 32 on,
// low nibble first, and their scale. It gets results in column l % SIZE, four rows at a time.
template <u32 SIZE>
void multiply_fp4(float* out, const u8* a, const u8* b, const float* c, u32 a_format, u32 b_format,
                  u8 a_scale, u8 b_scale) {
    constexpr u32 FP4 = 4, GROUPS = 64 / SIZE;
    struct Operand {
        u8 codes[16], scale;
    };
    struct Operands {
        Operand sides[2];
    } operands = {{{{}, a_scale}, {{}, b_scale}}};
    memcpy(operands.sides[0].codes, a, 16), memcpy(operands.sides[1].codes, b, 16);
    const Site site = kettle_site;
    const Collective& met = meet(operands);
    // The instruction also reads the registers of lanes that are switched off.
    if (a_format != FP4 || b_format != FP4 || ~met.lanes) kettle_stop(UNMODELLED, site);

    // The lanes go on in order, so the first can unpack for all.
    static short doubled[2][64][32];
    static double scales[2][64];
    const u32 lane = kettle_position.lane;
    for (u32 index = 0; lane == 0 && index < 128; ++index) {
        static constexpr short DOUBLED[] = {0, 1,  2,  3,  4,  6,  8,  12,
                                            0, -1, -2, -3, -4, -6, -8, -12};
        const u32 side = index / 64, source = index % 64;
        const Operand& operand = met.operand<Operands>(source).sides[side];
        scales[side][source] = scale_of(u32(operand.scale)) / 2;
        for (u32 k = 0; k < 32; ++k)
            doubled[side][source][k] = DOUBLED[operand.codes[k / 2] >> k % 2 * 4 & 15];
    }
    for (u32 index = 0; index < SIZE / GROUPS; ++index) {
        const u32 row = index / 4 * 4 * GROUPS + lane / SIZE * 4 + index % 4;
        double sum = c[index];
        for (u32 group = 0; group < GROUPS; ++group) {
            const u32 of_a = group * SIZE + row, of_b = group * SIZE + lane % SIZE;
            int product = 0;
            for (u32 k = 0; k < 32; ++k) product += doubled[0][of_a][k] * doubled[1][of_b][k];
            sum += product * scales[0][of_a] * scales[1][of_b];
        }
        out[index] = sum;
    }
}

#define SCALED_MFMA(shape, SIZE)                                                           \
    INTRINSIC(mfma_scale_f32_##shape##_f8f6f4, float* out, const u8* a, const u8* b,       \
              const float* c, const u32& a_format, const u32& b_format, const u32& a_byte, \
              const u8* a_scales, const u32& b_byte, const u8* b_scales) {                 \
        multiply_fp4<SIZE>(out, a, b, c, a_format, b_format, a_scales[a_byte % 4],         \
                           b_scales[b_byte % 4]);                                          \
    }
SCALED_MFMA(32x32x64, 32)
SCALED_MFMA(16x16x128, 16)

inline u32 with_fp4_pair(u32 old, float low, float high, float scale, u32 byte) {
    const auto code = [=](float value) {
        return E2M1::encode(value / scale_of(scale), NEAREST, true);
    };
    const u32 shift = byte % 4 * 8;
    return (old & ~(0xFFu << shift)) | (code(low) | code(high) << 4) << shift;
}
INTRINSIC(cvt_scalef32_pk_fp4_f32, u32& out, const u32& old, const float& low, const float& high,
          const float& scale, const u32& byte) {
    out = with_fp4_pair(old, low, high, scale, byte);
}

inline double fp4_value(u32 codes, float scale, u32 byte, u32 half) {
    return E2M1::decode(codes >> (byte % 4 * 8 + half * 4)) * scale_of(scale);
}
INTRINSIC(cvt_scalef32_pk_f32_fp4, float* out, const u32& codes, const float& scale,
          const u32& byte) {
    for (u32 half : {0, 1}) out[half] = fp4_value(codes, scale, byte, half);
}

#define FP4_CONVERSIONS(name, Format)                                                            \
    INTRINSIC(cvt_scalef32_pk_fp4_##name, u32& out, const u32& old, const u16* pair,             \
              const float& scale, const u32& byte) {                                             \
        out = with_fp4_pair(old, Format::decode(pair[0]), Format::decode(pair[1]), scale, byte); \
    }                                                                                            \
    INTRINSIC(cvt_scalef32_pk_##name##_fp4, u16* out, const u32& codes, const float& scale,      \
              const u32& byte) {                                                                 \
        for (u32 half : {0, 1}) out[half] = Format::encode(fp4_value(codes, scale, byte, half)); \
    }
FP4_CONVERSIONS(f16, Half)
FP4_CONVERSIONS(bf16, BFloat16)

}  // namespace kettle::amdgcn
