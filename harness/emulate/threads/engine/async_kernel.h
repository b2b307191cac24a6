// What a translated kernel may call for mbarriers, bulk copies and Blackwell's tensor cores.
//
// A 32-bit address is one in the cluster's shared memory, unless it is said to be in tensor memory.
#pragma once
#include "kernel.h"

// What a thread does to an mbarrier.
struct Signal {
    u32 arrivals;
    int bytes;   // that the phase now expects more, or fewer
    bool drops;  // later phases expect these arrivals no more
};

// Combines `bytes` of values into `place`. `type` is a tensor map's code.
using Reduction = void (*)(u32 type, u8* place, const u8* values, u32 bytes);

// A copy that goes on beside its thread. At least one of its ends is in shared memory.
struct BulkCopy {
    u64 to, from;  // generic addresses. With a rank, the global end is given by its tensor map.
    u32 bytes, rank;
    int coordinates[5];
    bool picks_rows;  // the last four coordinates each name a row
    u32 mbarrier;     // which learns when a copy to shared memory has landed
    bool is_multicast;
    u16 blocks;  // of a multicast, by rank
    bool may_signal_peer;
    Reduction reduction;
    const void* values;  // to copy in place of the memory at `from`
};

enum class MmaKind : u32 { TF32, F16, F8F6F4, I8, MXF8F6F4, MXF4, MXF4NVF4 };

// The operands of tcgen05.mma.
struct TensorMma {
    MmaKind kind;
    u32 blocks;  // 1, or 2 for a pair
    u32 d;       // this and the scales lie in tensor memory
    u64 a, b;    // descriptors of shared memory
    bool has_a_in_tensor_memory;
    u32 instruction;
    bool accumulates;
    u32 a_scales, b_scales, scale_block;
};

// How tcgen05.cp spreads the rows that it copies over the four quarters of the lanes.
enum class Spread : u32 { ONCE, TO_02_AND_13, TO_01_AND_23, TO_ALL };

// Which cells each lane of a warp moves in a tcgen05.ld or st.
struct Fragment {
    enum Shape : u32 { OF_32x32, OF_16x64, OF_16x128, OF_16x256, OF_16x32x2 } shape;
    u32 registers;
    bool packs;         // a register holds the low halves of two columns
    u32 second_column;  // where the upper lanes begin, in the last shape
};

extern "C" {
void kettle_init_mbarrier(u32 address, u32 arrivals, Site site);
void kettle_drop_mbarrier(u32 address, Site site);
// Returns the state before: the phase, and above it the arrivals that were lacking.
u64 kettle_signal_mbarrier(u32 address, Signal signal, Site site);
bool kettle_test_mbarrier(u32 address, u32 parity, Site site);
void kettle_arrive_after_copies(u32 address, bool counts_as_expected, Site site);

void kettle_copy_in_bulk(const BulkCopy& copy, Site site);
void kettle_fence_proxies();
// Takes a cluster that has not started. Returns its first block's coordinates and a 1, or 0.
u128 kettle_cancel_cluster();

void kettle_allocate_columns(u32 result, u32 columns, u32 blocks, Site site);
void kettle_free_columns(u32 address, u32 columns, u32 blocks, Site site);
void kettle_give_up_allocating();
void kettle_load_columns(u32* registers, u32 address, Fragment fragment, Site site);
void kettle_store_columns(const u32* registers, u32 address, Fragment fragment, Site site);
void kettle_copy_to_columns(u32 address, u64 descriptor, u32 row_bytes, Spread spread, u32 blocks,
                            Site site);
void kettle_start_mma(const TensorMma& mma, Site site);
// `blocks` has the ranks in which the mbarrier is signalled, or is 0 for the address's own.
void kettle_commit_mmas(u32 mbarrier, u16 blocks, Site site);
}
