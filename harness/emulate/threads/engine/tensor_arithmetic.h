// The arithmetic of NVIDIA's tensor cores, bit for bit. docs/tensor-cores.md states the rules.
#pragma once
#include "kernel.h"

// This file is mirrored in products.py.
//
// An element of up to 8 bits lies in the low bits of a byte of its own.
enum class Element : u32 {
    F16,
    BF16,
    TF32,
    E4M3,
    E5M2,
    E2M3,
    E3M2,
    E2M1,
    E2M1_PAIRS,  // two in a byte, the first in the low bits. It needs scales.
    S8,
    U8,
    F32,
    S32,
    UE4M3,
    UE8M0,
    // Only `mma.sync` has these, and kettle_multiply does not.
    S4,
    U4,
    F64,
};

enum class TensorCore : u32 { AMPERE, ADA, HOPPER, BLACKWELL };

// A or B. Each row holds the k elements of one row of A, or of one column of B.
struct Factor {
    Element type;
    const u8* rows;
    u32 stride;  // in bytes, as is the next
    const u8* scales;
    u32 scale_stride;
    bool is_negated;
};

// D = A * B, or D += A * B.
struct MatrixProduct {
    static constexpr u32 MOST_COLUMNS = 256;

    TensorCore core;
    u32 m, n, k;  // m and n are multiples of 8. A longer k than one step's takes several steps.
    Factor a, b;
    Element d_type;  // F32, F16 or S32
    u32* d;          // one word an element, with an F16 in the low bits
    u32 d_stride;    // in words
    bool accumulates, saturates;
    Element scale_type;
    u32 scale_block;  // how many elements share a scale, or 0 with no scales
};

extern "C" void kettle_multiply(const MatrixProduct& product);
