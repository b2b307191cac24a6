// Runs one block. Each thread runs until it must wait, and each warp until all its threads do.
#pragma once
#include <algorithm>
#include <cstring>

#include "threads.h"

namespace kettle {

inline u8 offers[1024][MOST_OFFERED];
inline Meeting meeting;
inline Votes votes;

void finish_copies();

inline void switch_to(u32 index) {
    thread_index = index;
    memcpy(kettle_position.thread, threads[index].id, sizeof kettle_position.thread);
    kettle_position.lane = index & (launch.warp_size - 1);
    kettle_position.warp = index >> warp_shift;
}

// A thread that ends hands its fiber to the next, so a kernel that never waits never switches.
inline void run_threads() {
    for (;;) {
        running().fiber = fiber;
        launch.entry(launch.arguments);
        finish_copies();
        running().state = State::DONE;
        const u32 next = thread_index + 1;
        if (next == thread_count || threads[next].state != State::UNSTARTED) return;
        switch_to(next);
    }
}

template <class Visit>
void for_each_lane(u64 lanes, Visit visit) {
    for (; lanes; lanes &= lanes - 1) visit(u32(__builtin_ctzl(lanes)));
}

struct Warp {
    u32 first, size;

    Thread& operator[](u32 lane) const { return threads[first + lane]; }

    template <class Test>
    u64 lanes_where(Test test) const {
        u64 lanes = 0;
        for (u32 lane = 0; lane < size; ++lane) lanes |= u64(test((*this)[lane])) << lane;
        return lanes;
    }

    u64 lanes_in(State state) const {
        return lanes_where([=](const Thread& thread) { return thread.state == state; });
    }

    void run() const {
        do {
            for (u32 lane = 0; lane < size; ++lane) resume(lane);
        } while (hold_meeting());
        if (!lanes_in(State::POLLING)) check_divergence();
    }

private:
    void resume(u32 lane) const {
        const Thread& thread = (*this)[lane];
        if (thread.state != State::UNSTARTED && thread.state != State::READY) return;
        const bool is_new = thread.state == State::UNSTARTED;
        switch_to(first + lane);
        fiber = is_new ? take_idle_fiber() : thread.fiber;
        enter(is_new ? fiber->start : fiber->paused);
    }

    // Lets the lanes go on that are furthest behind, of those whose masks are complete.
    bool hold_meeting() const {
        const u64 waiting = lanes_in(State::AT_MEETING);
        for (u64 untried = waiting; untried;) {
            const Thread* behind = nullptr;
            for_each_lane(untried, [&](u32 lane) {
                if (!behind || (*this)[lane].rank < behind->rank) behind = &(*this)[lane];
            });
            u64 lanes = 0, named = 0;
            for_each_lane(waiting, [&](u32 lane) {
                const Thread& thread = (*this)[lane];
                const bool is_expected = behind->mask >> lane & 1 && thread.mask == behind->mask;
                if (thread.rank != behind->rank && !is_expected) return;
                lanes |= 1ul << lane;
                named |= thread.mask;
            });
            const u64 missing = named & ~lanes;
            if (!missing || !(missing & lanes_where(is_alive))) return release(lanes), true;
            untried &= ~lanes;
        }
        return false;
    }

    static bool is_alive(const Thread& thread) { return thread.state != State::DONE; }

    void release(u64 lanes) const {
        meeting.lanes = lanes;
        ++now;
        for_each_lane(lanes, [&](u32 lane) {
            Thread& thread = (*this)[lane];
            if (thread.offered_bytes)
                memcpy(meeting.offers[lane], offers[first + lane], MOST_OFFERED);
            thread.state = State::READY;
            thread.met_at = now;
        });
        // In lockstep, the lanes that have branched ahead are done with all before this too.
        if (!(*this)[__builtin_ctzl(lanes)].mask)
            for (u32 lane = 0; lane < size; ++lane) (*this)[lane].met_at = now;
    }

    // Warps may wait at different barriers, as on a GPU. The lanes of one warp may not.
    void check_divergence() const {
        const u64 stuck = lanes_in(State::AT_MEETING), alive = lanes_where(is_alive);
        if (!alive) return;
        const u32 lane = __builtin_ctzl(stuck ? stuck : alive);
        const Site site = (*this)[lane].site;
        const u64 apart = alive & lanes_where([=](const Thread& it) { return it.site != site; });
        if (!stuck && !apart) return;
        thread_index = first + lane;
        Fault fault = fault_here(stuck ? DIVERGENT_LANES : DIVERGENT_BARRIER, site);
        fault.other_thread = first + __builtin_ctzl(apart ? apart : alive);
        fault.other_site = threads[fault.other_thread].site;
        stop(fault);
    }
};

inline bool wake(State state) {
    votes = {};
    for (u32 index = 0; index < thread_count; ++index) {
        if (threads[index].state != state) continue;
        threads[index].state = State::READY;
        ++votes.threads;
        votes.yes += threads[index].vote;
    }
    return votes.threads;
}

// Threads that have ended count as having come to each barrier, as on a GPU.
inline void run_block() {
    for (u32 index = 0; index < thread_count; ++index) {
        threads[index].state = State::UNSTARTED;
        threads[index].has_acquired = false;
        threads[index].polls = 0;
    }
    for (;;) {
        for (u32 first = 0; first < thread_count; first += launch.warp_size)
            Warp{first, std::min<u32>(launch.warp_size, thread_count - first)}.run();
        if (wake(State::POLLING)) continue;
        if (!wake(State::AT_BARRIER)) return;
        last_barrier = ++now;
    }
}

}  // namespace kettle

extern "C" const Meeting& kettle_meet(Rank rank, u64 mask, const void* offer, u32 bytes,
                                      Site site) {
    using namespace kettle;
    Thread& thread = running();
    thread.rank = rank, thread.mask = mask, thread.offered_bytes = bytes;
    if (bytes) memcpy(offers[thread_index], offer, bytes);
    wait_as(State::AT_MEETING, site);
    return meeting;
}

extern "C" Votes kettle_barrier(bool vote, Site site) {
    using namespace kettle;
    running().vote = vote;
    wait_as(State::AT_BARRIER, site);
    return votes;
}

extern "C" u32 kettle_absent_lane(Site site) {
    using namespace kettle;
    if (!launch.is_trusted) note(fault_here(ABSENT_LANE, site));
    return launch.garbage * 0x01010101;
}

extern "C" void kettle_stop(FaultKind kind, Site site) {
    kettle::stop(kettle::fault_here(kind, site));
}
