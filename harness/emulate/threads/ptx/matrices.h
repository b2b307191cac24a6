// PTX's instructions on matrices that lie across a warp's registers.
#pragma once
#include "../engine/tensor_arithmetic.h"

// `mma.sync` or `wmma.mma`.
struct WarpProduct {
    u32 m, n, k;
    u32 step;  // how much of k one of the GPU's own instructions takes
    Element a, b, c, d;
    bool saturates;
};

// A lane's part of a matrix. A factor's rows run along k.
struct WarpFragment {
    enum Role : u32 { LEFT, RIGHT, SUMS };

    Role role;
    u32 rows, columns, element_bytes;
};

// Where `wmma` finds a fragment's matrix.
struct StoredMatrix {
    u64 address;
    u32 stride;  // in elements
    bool is_transposed;
    bool needs_whole_rows;  // the GPU reads it with `ldmatrix`, 16 aligned bytes at a time
};

// How `ldmatrix` and `stmatrix` deal rows of 16 bytes out to the lanes.
enum class Dealing : u32 { STRAIGHT, TRANSPOSED, BYTES_TRANSPOSED };

struct WarpgroupFactor {
    Element type;
    u64 descriptor;
    bool is_negated, is_transposed;
};

// `wgmma.mma_async`.
struct WarpgroupProduct {
    u32 n;
    WarpgroupFactor a, b;
    Element d;
    bool has_a_in_registers, accumulates, saturates;
};

// A register that a wgmma has set has this above its 32 bits, and the product's number in its warp.
constexpr u64 WGMMA_MARK = 0x7Bul << 56;

extern "C" {
// `registers` holds A, B and C, and gets D at its start.
void kettle_multiply_in_warp(const WarpProduct& product, u32* registers, u32 count, Site site);
void kettle_load_matrices(u64 row, Dealing dealing, u32* registers, u32 count, Site site);
void kettle_store_matrices(u64 row, Dealing dealing, u32* registers, u32 count, Site site);
void kettle_transpose_matrices(u32* registers, u32 count, Site site);
void kettle_load_fragment(WarpFragment fragment, StoredMatrix matrix, u32* registers, Site site);
void kettle_store_fragment(WarpFragment fragment, StoredMatrix matrix, u32* registers, Site site);

// `registers` holds D and then any A. Returns the upper half for the registers of D.
u64 kettle_start_wgmma(const WarpgroupProduct& product, u32* registers, u32 count, Site site);
void kettle_commit_wgmmas();
void kettle_await_wgmmas(u32 groups_left, Site site);
u32 kettle_use_sum(u64 marked, Site site);
}

// Comes before any use of a register that a wgmma may have set, but for a move or another wgmma.
inline void use_sum(u64& bits, Site site) {
    if (bits >> 56 == WGMMA_MARK >> 56) bits = kettle_use_sum(bits, site);
}
