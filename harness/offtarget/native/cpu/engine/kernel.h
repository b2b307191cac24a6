// What a translated kernel may call. It includes nothing, so that a kernel compiles quickly.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;

// A site numbers one instruction, for messages. A rank is its place in the program's order:
// lanes that wait at a lower rank run first, and so catch up with the rest of their warp.
using Site = u32;
using Rank = u64;

// As `Access` in engine.py.
enum Access : u32 {
    READ,
    WRITE,
    SAME_WRITE,  // it left the bytes as they were
    ATOMIC_READ,
    ATOMIC_UPDATE,
    ATOMIC_SETTLE,  // compare-and-swap, minimum or maximum: a plain read first is common and safe
    VOLATILE_READ,
    VOLATILE_WRITE,
};

// As `FaultKind` in engine.py.
enum FaultKind : u32 {
    NEAR_READ,
    FAR_READ,
    STRAY_WRITE,
    STRAY_LOCAL_WRITE,
    MISALIGNED,
    UNSET_READ,
    ABSENT_LANE,
    RACE,
    LOCKSTEP,
    DIVERGENT_BARRIER,
    DIVERGENT_LANES,
    WAITS_FOREVER,
    TRAP,
    UNMODELLED,
    NO_MEMORY,
};

struct Position {
    u32 thread[3], block[3], block_size[3], grid_size[3];
    u32 lane, warp, dynamic_shared;
};

constexpr u32 MOST_OFFERED = 48;

// The lanes that met at one instruction, and what each brought.
struct Meeting {
    u64 lanes;
    alignas(16) u8 offers[64][MOST_OFFERED];

    bool has(u32 lane) const { return lanes >> lane & 1; }
    template <class T>
    const T& offer(u32 lane) const {
        return *reinterpret_cast<const T*>(offers[lane]);
    }
};

// How many threads came to a barrier, and how many of them voted yes.
struct Votes {
    u32 threads, yes;
};

extern "C" {
extern Position kettle_position;

const void* kettle_load(u64 address, u32 bytes, Access access, Site site);
void kettle_store(u64 address, const void* value, u32 bytes, Access access, Site site);
void* kettle_atomic(u64 address, u32 bytes, Access access, Site site);
void kettle_fence(bool only_for_block = false);

void kettle_copy_later(u64 to, u64 from, u32 bytes, u32 bytes_read, Site site);
void kettle_commit_copies();
void kettle_await_copies(u32 groups_left);

// With a mask of 0 the lanes meet as in lockstep: whichever come to this instruction.
const Meeting& kettle_meet(Rank rank, u64 mask, const void* offer, u32 bytes, Site site);
Votes kettle_barrier(bool vote, Site site);
u32 kettle_absent_lane(Site site);
[[noreturn]] void kettle_stop(FaultKind kind, Site site);
}
