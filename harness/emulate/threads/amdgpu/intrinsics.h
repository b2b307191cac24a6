// AMD's intrinsics. `llvm.amdgcn.a.b` is `amdgcn_a_b` here, with its result and its arguments by
// reference, which spares both sides the host's rules for passing vectors.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstring>

#include "../engine/launch.h"
#include "../engine/small_floats.h"

#define INTRINSIC(name, ...) extern "C" void amdgcn_##name(__VA_ARGS__)

// The kernel sets this before an intrinsic that involves other lanes.
extern "C" {
Site kettle_site;
}

namespace kettle::amdgcn {

template <class T>
const Collective& meet(const T& operands) {
    return kettle_meet(0, &operands, sizeof operands, kettle_site);
}

// The two records from which a kernel reads the sizes of its launch.
struct Records {
    struct {
        u32 blocks[3];
        u16 block_size[3], remainder[3];
        u64 unused[2], offset[3];
        u16 dimensions;
    } implicit;
    struct {
        u16 header, dimensions, block_size[3];
        u32 threads[3];
    } dispatch;
};
extern "C" {
Records kettle_amdgcn_records;
extern const u64 kettle_amdgcn_record_bytes = sizeof(Records);
}

inline void describe_launch() {
    auto& [implicit, dispatch] = kettle_amdgcn_records;
    implicit.dimensions = dispatch.dimensions = 3;
    for (int axis = 0; axis < 3; ++axis) {
        implicit.blocks[axis] = settings.grid[axis];
        implicit.block_size[axis] = dispatch.block_size[axis] = settings.block[axis];
        dispatch.threads[axis] = settings.grid[axis] * settings.block[axis];
    }
}

INTRINSIC(implicitarg_ptr, void*& out) { out = &kettle_amdgcn_records.implicit; }
INTRINSIC(dispatch_ptr, void*& out) { out = &kettle_amdgcn_records.dispatch; }
INTRINSIC(workitem_id_x, u32& out) { out = kettle_position.thread[0]; }
INTRINSIC(workitem_id_y, u32& out) { out = kettle_position.thread[1]; }
INTRINSIC(workitem_id_z, u32& out) { out = kettle_position.thread[2]; }
INTRINSIC(workgroup_id_x, u32& out) { out = kettle_position.block[0]; }
INTRINSIC(workgroup_id_y, u32& out) { out = kettle_position.block[1]; }
INTRINSIC(workgroup_id_z, u32& out) { out = kettle_position.block[2]; }
INTRINSIC(is_shared, u8& out, const u64& address) { out = address >> 32 == 0; }

inline u64 lanes_below() { return (1ul << kettle_position.lane) - 1; }
INTRINSIC(mbcnt_lo, u32& out, const u32& mask, const u32& base) {
    out = base + __builtin_popcount(mask & lanes_below());
}
INTRINSIC(mbcnt_hi, u32& out, const u32& mask, const u32& base) {
    out = base + __builtin_popcount(mask & lanes_below() >> 32);
}

// Hints to the scheduler.
INTRINSIC(s_setprio) {}
INTRINSIC(s_sleep) {}
INTRINSIC(s_nop) {}
INTRINSIC(s_waitcnt) {}
INTRINSIC(sched_barrier) {}
INTRINSIC(sched_group_barrier) {}
INTRINSIC(iglp_opt) {}

INTRINSIC(s_barrier) { kettle_barrier({0, 0, true, true, true, true}, kettle_site); }
INTRINSIC(wave_barrier) { kettle_meet(0, nullptr, 0, kettle_site); }

// A lane that is switched off gives 0.
inline u32 from_lane(u32 value, u32 lane) {
    const Collective& met = meet(value);
    return met.has(lane) ? met.operand<u32>(lane) : 0;
}
INTRINSIC(ds_bpermute, u32& out, const u32& address, const u32& value) {
    out = from_lane(value, address / 4 % 64);
}
INTRINSIC(ds_swizzle, u32& out, const u32& value, const u32& pattern) {
    const u32 lane = kettle_position.lane;
    if (pattern >= 0xC000) kettle_stop(UNMODELLED, kettle_site);
    const u32 in_quad = (lane & ~3) | (pattern >> lane % 4 * 2 & 3);
    const u32 in_half = (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
    out = from_lane(value, pattern & 0x8000 ? in_quad : in_half);
}
INTRINSIC(ballot_i64, u64& out, const u8& vote) {
    const Collective& met = meet(vote);
    out = 0;
    for (u32 lane = 0; lane < 64; ++lane)
        out |= u64(met.has(lane) && met.operand<u8>(lane) & 1) << lane;
}
INTRINSIC(readfirstlane_i32, u32& out, const u32& value) {
    const Collective& met = meet(value);
    out = met.operand<u32>(__builtin_ctzl(met.lanes));
}
INTRINSIC(readlane_i32, u32& out, const u32& value, const u32& lane) {
    const Site site = kettle_site;
    const Collective& met = meet(value);
    if (!met.has(lane % 64)) kettle_stop(UNMODELLED, site);
    out = met.operand<u32>(lane % 64);
}

// The lane that a DPP control reads from, or -1 if that would be outside its row or wave.
inline int dpp_source(int lane, int control) {
    const int row = lane & ~15, column = lane & 15, amount = control & 15;
    if (control < 0x100) return (lane & ~3) | (control >> lane % 4 * 2 & 3);
    if (control < 0x110) return column + amount < 16 ? lane + amount : -1;
    if (control < 0x120) return column >= amount ? lane - amount : -1;
    if (control < 0x130) return row | ((column - amount) & 15);
    switch (control) {
        case 0x130: return lane < 63 ? lane + 1 : -1;
        case 0x134: return (lane + 1) & 63;
        case 0x138: return lane - 1;
        case 0x13C: return (lane - 1) & 63;
        case 0x140: return lane ^ 15;
        case 0x141: return lane ^ 7;
        case 0x142: return row - 1;
        case 0x143: return lane >= 32 ? 31 : -1;
    }
    kettle_stop(UNMODELLED, kettle_site);
}
INTRINSIC(update_dpp_i32, u32& out, const u32& old, const u32& value, const u32& control,
          const u32& rows, const u32& banks, const u8& gives_zero) {
    const int lane = kettle_position.lane, source = dpp_source(lane, control);
    const Collective& met = meet(value);
    const bool writes = rows >> lane / 16 & banks >> lane / 4 % 4 & 1;
    if (source >= 0 && met.has(source))
        out = writes ? met.operand<u32>(source) : old;
    else
        out = writes && gives_zero & 1 ? 0 : old;
}
extern "C" {
[[gnu::alias("amdgcn_readfirstlane_i32")]] void amdgcn_readfirstlane_f32();
[[gnu::alias("amdgcn_readlane_i32")]] void amdgcn_readlane_f32();
[[gnu::alias("amdgcn_update_dpp_i32")]] void amdgcn_update_dpp_f32();
}

// The GPU's own are off by up to one unit in the last place. These are exact.
INTRINSIC(rcp_f32, float& out, const float& x) { out = 1 / x; }
INTRINSIC(rcp_f64, double& out, const double& x) { out = 1 / x; }
INTRINSIC(rsq_f32, float& out, const float& x) { out = 1 / std::sqrt(double(x)); }
INTRINSIC(rsq_f64, double& out, const double& x) { out = 1 / std::sqrt(x); }
INTRINSIC(sqrt_f32, float& out, const float& x) { out = std::sqrt(x); }
INTRINSIC(exp2_f32, float& out, const float& x) { out = std::exp2(x); }
INTRINSIC(log_f32, float& out, const float& x) { out = std::log2(x); }
INTRINSIC(sin_f32, float& out, const float& turns) { out = std::sin(turns * 2 * M_PI); }
INTRINSIC(cos_f32, float& out, const float& turns) { out = std::cos(turns * 2 * M_PI); }
INTRINSIC(fmed3_f32, float& out, const float& a, const float& b, const float& c) {
    const bool has_nan = a != a || b != b || c != c;
    const float low = std::fmin(a, b), high = std::fmax(a, b);
    out = has_nan ? std::fmin(low, c) : std::fmax(low, std::fmin(high, c));
}
INTRINSIC(ubfe_i32, u32& out, const u32& value, const u32& start, const u32& width) {
    out = value >> start % 32 & ((1u << width % 32) - 1);
}
INTRINSIC(perm, u32& out, const u32& high, const u32& low, const u32& selectors) {
    const u64 bytes = u64(high) << 32 | low;
    out = 0;
    for (int shift = 0; shift < 32; shift += 8) {
        const u32 choice = selectors >> shift & 0xFF;
        const u8 byte = choice < 8    ? bytes >> choice * 8
                        : choice < 12 ? -(bytes >> ((choice - 8) * 16 + 15) & 1)
                                      : -(choice > 12);
        out |= u32(byte) << shift;
    }
}

}  // namespace kettle::amdgcn

// LLVM calls this for each bfloat that it rounds, and libgcc has it only from version 13. The
// result travels in the low half of a float's register.
extern "C" float __truncsfbf2(float value) {
    return __builtin_bit_cast(float, BFloat16::encode(value));
}
