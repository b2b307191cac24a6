// What Python says of a launch, and the faults that it gets back. Mirrored in records.py.
#pragma once
#include "kernel.h"

namespace kettle {

enum class Space : u64 { GENERIC, GLOBAL, SHARED, CONSTANT, HOST };
enum class Order : u64 { FORWARD, LATE, REVERSED, INTERLEAVED, OVERTAKING, IN_STEP };

// The addresses from the lowest that some accesses reached to the highest. With none, `end` is 0.
struct Extent {
    u64 start, end;

    void add(u64 address, u64 bytes) {
        if (address < start || !end) start = address;
        if (address + bytes > end) end = address + bytes;
    }
};

// Memory that the launch may reach. The engine fills in the last three fields.
struct Span {
    u64 address, bytes;
    Space space;
    Extent reads, writes;
    u64 was_unset;  // at the launch it held only what fills a new tensor
};

// What an atomic does with the value that it finds.
enum class Effect : u64 { COMPARES, COMBINES, REPLACES };

struct SiteFacts {
    u64 rank;  // its place in the program's order: lanes at a lower rank catch up with the rest
    Space space;
    u64 scope, acquires, releases, uses_result;
    u64 operation;        // two atomics with the same number do the same
    u64 is_in_pure_wait;  // it lies in a loop that only a change of memory can end
    u64 is_asynchronous;
    u64 is_held_back;  // it came first in a race, so now all other threads go before it
    u64 steers_loop;   // what it reads decides a branch of the loop around it, as a flag does
    u64 is_read_only;  // it loads through a cache that no acquire refreshes
    u64 is_loose;      // lanes only happen to meet here, which orders none of their plain accesses
    Effect effect;
};

struct Settings {
    void (*entry)(void* const* arguments);
    u64 capability;  // of an NVIDIA GPU, such as 90
    void* const* arguments;
    Span* spans;
    const SiteFacts* sites;
    u64 span_count, site_count, grid[3], block[3], cluster[3];
    u64 dynamic_shared, grid_workspace, resident_blocks, warp_size, far_bytes, garbage;
    Order order;
    u64 is_amd;      // waves run in lockstep, and accesses need no alignment
    u64 is_trusted;  // a library's kernel, whose accesses are only checked for bounds
    u64 prints, multiprocessors;
    u64 overlaps_last;  // it may start as soon as the engine's last launch lets it
    u64 is_late;        // each write is seen as late as its ordering allows
    u64 seed;
};

struct Party {
    u64 site, block, thread, access;
};

struct Fault {
    u64 kind, address;
    Party party, other;
    u64 figures[4];      // what these count depends on the kind
    const char* reason;  // for some kinds a Python format string, which takes the figures
};

inline Settings settings;

inline bool is_forward() {
    return settings.order == Order::FORWARD || settings.order == Order::LATE;
}
// Asynchronous work reads its sources at once, and spoils nothing: the luck that a GPU usually has.
inline bool is_lucky() { return settings.order == Order::IN_STEP; }
// A thread may step aside until no other, and no asynchronous work, can go on.
inline bool holds_threads_back() { return settings.order != Order::FORWARD && !is_lucky(); }

inline u64 volume(const u64 (&sizes)[3]) { return sizes[0] * sizes[1] * sizes[2]; }

}  // namespace kettle
