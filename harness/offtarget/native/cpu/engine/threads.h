// The threads of the running block, and the clock by which their accesses are ordered.
#pragma once
#include <vector>

#include "fibers.h"

namespace kettle {

enum class State : u8 { UNSTARTED, READY, POLLING, AT_MEETING, AT_BARRIER, DONE };
using Time = u32;

struct Thread {
    State state;
    bool has_acquired, vote;
    Time met_at, fenced_at;
    u32 id[3];
    Site site;
    u32 offered_bytes, polls;
    Rank rank;
    u64 mask, polled;
    Fiber* fiber;
};

struct BlockTimes {
    Time started, fenced;
};

inline Thread threads[1024];
inline u32 thread_count, warp_shift;

// The clock ticks at each event that orders accesses. An access bears the time of the last tick.
inline Time now, launch_started, block_started, last_barrier;
inline std::vector<BlockTimes> block_times;
inline bool block_has_acquired;

inline Thread& running() { return threads[thread_index]; }

inline void wait_as(State state, Site site) {
    running().state = state;
    running().site = site;
    pause_fiber();
}

}  // namespace kettle
