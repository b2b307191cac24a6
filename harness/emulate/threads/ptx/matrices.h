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

extern "C" {
// `registers` holds A, B and C, and gets D at its start.
void kettle_multiply_in_warp(const WarpProduct& product, u32* registers, u32 count, Site site);
void kettle_load_matrices(u64 row, Dealing dealing, u32* registers, u32 count, Site site);
void kettle_store_matrices(u64 row, Dealing dealing, u32* registers, u32 count, Site site);
void kettle_transpose_matrices(u32* registers, u32 count, Site site);
void kettle_load_fragment(WarpFragment fragment, StoredMatrix matrix, u32* registers, Site site);
void kettle_store_fragment(WarpFragment fragment, StoredMatrix matrix, u32* registers, Site site);
}
