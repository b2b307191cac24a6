// Finds two accesses to one place that nothing orders, whichever order they came in here.
#pragma once
#include <algorithm>

#include "threads.h"

namespace kettle {

struct Stamp {
    Time time;
    u32 thread : 10, access : 3, site : 19;
};

// The last plain write to a few bytes, and two of their reads and atomics.
struct History {
    Stamp write, others[2];
};

inline u64 block_at(Time time) {
    const auto is_earlier = [](Time time, const BlockTimes& block) { return time < block.started; };
    const auto first = block_times.begin();
    return std::upper_bound(first, block_times.end(), time, is_earlier) - first - 1;
}

inline bool is_in_my_warp(Stamp stamp) {
    return stamp.time >= block_started && stamp.thread >> warp_shift == thread_index >> warp_shift;
}

// One access of the running thread. Stamps from before `since` belong to other launches or,
// in shared memory, to other blocks.
struct Accessor {
    u64 address;
    Access access;
    Site site;
    Time since;

    void record(History& history) const {
        const bool writes = access == WRITE || access == SAME_WRITE;
        if (history.write.time >= since && clashes(history.write)) check(history.write);
        for (Stamp other : history.others)
            if (other.time >= since && clashes(other)) check(other);
        const Stamp mine = {now, thread_index, access, site};
        if (writes)
            history.write = mine;
        else
            history.others[!follows(history.others[0])] = mine;
    }

    // Notes that this atomic sees what another thread has published.
    void acquire(const History& history) const {
        for (Stamp other : history.others) {
            if (other.time < since || other.access < ATOMIC_UPDATE) continue;
            running().has_acquired = true;
            block_has_acquired |= other.time < block_started;
        }
    }

private:
    bool clashes(Stamp earlier) const {
        constexpr u32 UPDATES = 1 << ATOMIC_UPDATE | 1 << ATOMIC_SETTLE;
        constexpr u32 WRITES = 1 << WRITE | 1 << SAME_WRITE;
        static constexpr u32 CLASHES[] = {
            /* READ */ 1 << WRITE | 1 << ATOMIC_UPDATE,
            /* WRITE */ ~0u,
            /* SAME_WRITE */ UPDATES,
            /* ATOMIC_READ */ 1 << WRITE,
            /* ATOMIC_UPDATE */ WRITES | 1 << READ,
            /* ATOMIC_SETTLE */ WRITES,
        };
        return CLASHES[access] >> earlier.access & 1;
    }

    // A plain write is published by a fence and an atomic. For the rest the atomic is enough.
    bool follows(Stamp earlier) const {
        if (earlier.time < since) return true;
        const bool needs_fence = earlier.access == WRITE || earlier.access == SAME_WRITE;
        if (earlier.time < block_started) {
            if (!block_has_acquired) return false;
            return !needs_fence || earlier.time < block_times[block_at(earlier.time)].fenced;
        }
        if (earlier.thread == thread_index || earlier.time < last_barrier) return true;
        const Thread &me = running(), &other = threads[earlier.thread];
        if (me.has_acquired && earlier.time < other.fenced_at) return true;
        return is_in_my_warp(earlier) && earlier.time < std::min(me.met_at, other.met_at);
    }

    void check(Stamp earlier) const {
        if (!follows(earlier)) report(earlier);
    }

    // A wave orders all but the lanes of one store. Here its lanes have not run in that order.
    [[gnu::cold]] void report(Stamp earlier) const {
        const bool in_lockstep = launch.is_amd && is_in_my_warp(earlier) && earlier.site != site;
        Fault fault = fault_here(in_lockstep ? LOCKSTEP : RACE, site, address, access);
        fault.other_site = earlier.site, fault.other_access = earlier.access;
        fault.other_block = block_at(earlier.time), fault.other_thread = earlier.thread;
        note(fault);
    }
};

}  // namespace kettle

extern "C" void kettle_fence(bool only_for_block) {
    using namespace kettle;
    running().fenced_at = ++now;
    if (!only_for_block) block_times.back().fenced = now;
}
