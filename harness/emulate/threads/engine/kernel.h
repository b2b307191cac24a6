// What a translated kernel may call. It includes nothing, so that a kernel compiles quickly.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long;
using u128 = unsigned __int128;

// Numbers one instruction. The launch has a table of what each site does.
using Site = u32;

// The enums of this file are mirrored in records.py.
enum Access : u32 {
    READ,
    WRITE,
    SAME_WRITE,    // it left the bytes as they were
    STRONG_READ,   // atomic, volatile, or past the cache
    STRONG_WRITE,  // atomic or volatile
    REDUCE,        // an atomic whose result is not used, and whose order among its like cannot show
    UPDATE,        // any other atomic
};

enum Scope : u32 { BLOCK, CLUSTER, GPU };

// The operations that a thread commits in groups and waits for.
enum Queue : u32 { COPIES, BULK_READS, BULK_WRITES, TENSOR_STORES, QUEUES };

enum FaultKind : u32 {
    NEAR_READ,
    FAR_READ,
    NEAR_WRITE,
    FAR_WRITE,
    STRAY_LOCAL_WRITE,
    WRONG_SPACE,
    ENDED_BLOCK,
    MISALIGNED,
    UNSET_READ,
    ABSENT_LANE,
    OUTSIDE_MASK,
    RACE,
    TURNS,
    EARLY_EXIT,
    LOCKSTEP,
    DIVERGENT_BARRIER,
    DIVERGENT_LANES,
    PARTIAL_WARP,
    SUM_BEFORE_WAIT,
    STUCK_AT_BARRIER,
    WAITS_FOREVER,
    NO_MBARRIER,
    OVERWRITTEN_MBARRIER,
    EXTRA_ARRIVAL,
    STUCK_AT_MBARRIER,
    UNFENCED,
    OTHER_SWIZZLE,
    FOREIGN_COLUMNS,
    READ_BEFORE_WAIT,
    WRITE_BEFORE_WAIT,
    ILLEGAL,
    TRAP,
    UNMODELLED,
    NO_MEMORY,
};

// The running thread, as its special registers see it.
struct Position {
    u32 thread[3], lane, warp;
    u64 unset;  // what a register holds before it is set
    u32 block[3], rank;
    u32 block_size[3], grid_size[3], cluster_size[3], dynamic_shared;
    u64 grid_workspace;
    bool runs_in_step;
};

// The lanes that take part in a warp-wide instruction, and each one's operand.
struct Collective {
    u64 lanes;
    const u8* operands;
    u32 stride;

    bool has(u32 lane) const { return lanes >> lane & 1; }
    template <class T>
    const T& operand(u32 lane) const {
        return *reinterpret_cast<const T*>(operands + lane * stride);
    }
};

// How many threads came to a barrier, and how many of them voted yes.
struct Votes {
    u32 threads, yes;
};

constexpr u32 CLUSTER_BARRIER = 16;

// What a thread does at a barrier.
struct Arrival {
    u32 barrier;  // a block's are numbered from 0 to 15
    u32 threads;  // how many it waits for, or 0 for all that have not ended
    bool arrives, waits, releases;
    bool is_aligned;  // all lanes of the warp must come by the same instruction
    bool vote;
};

// A shared address has the offset in its low bits, as on a GPU. Above it come the number of its
// array, so that an overrun never reaches the next one, and then the block's rank in its cluster.
constexpr u32 ARRAY_SHIFT = 18, RANK_SHIFT = 24;
// Added to one of those, it gives an NVIDIA GPU's generic address. No process has memory there.
constexpr u64 SHARED_WINDOW = 1ul << 60;
// Faults give an address in tensor memory with this added.
constexpr u64 TENSOR_WINDOW = 1ul << 61;

extern "C" {
extern Position kettle_position;

const void* kettle_load(u64 address, u32 bytes, Access access, Site site);
void kettle_store(u64 address, const void* value, u32 bytes, Access access, Site site);
// The same for plain accesses of one size, but quicker.
#define KETTLE_SIZES(EACH) EACH(1) EACH(2) EACH(4) EACH(8) EACH(16) EACH(32)
#define KETTLE_DECLARE(bytes)                                \
    const void* kettle_load_##bytes(u64 address, Site site); \
    void kettle_store_##bytes(u64 address, const void* value, Site site);
KETTLE_SIZES(KETTLE_DECLARE)
// Between these two the kernel updates the place that the first returns. The second may put an
// older value in place of the result, if it is given one.
void* kettle_begin_atomic(u64 address, u32 bytes, Access access, Site site);
void kettle_end_atomic(void* result);
void kettle_fence(Scope scope, bool acquires, bool releases);
bool kettle_is_local(u64 address);

void kettle_copy_later(u64 to, u64 from, u32 bytes, u32 bytes_read, Site site);
void kettle_commit_operations(Queue queue);
void kettle_await_operations(Queue queue, u32 groups_left);
void kettle_let_dependents_start();
void kettle_wait_for_launches();

// With a mask of 0 the lanes meet as in lockstep: whichever come to this instruction.
const Collective& kettle_meet(u64 mask, const void* operand, u32 bytes, Site site);
Votes kettle_barrier(Arrival arrival, Site site);
u32 kettle_absent_lane(Site site);
u32 kettle_outside_mask(u32 value, Site site);
// Ends a round of a loop that only a change of memory can end.
void kettle_spin(Site site);
void kettle_keep_in_step(Site site);

u64 kettle_clock();
void kettle_print(u64 format, u64 arguments, Site site);
[[noreturn]] void kettle_exit();
[[noreturn]] void kettle_stop(FaultKind kind, Site site);
}
