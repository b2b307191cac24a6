// Barriers in shared memory, which count arrivals and bytes. A waiting thread polls until woken.
#pragma once
#include "async_kernel.h"
#include "async_operations.h"

namespace kettle {

constexpr int MOST_IN_A_PHASE = (1 << 20) - 1;
// An mbarrier's own bytes hold this, so that it shows if they are overwritten.
constexpr u64 MBARRIER_MARK = 0xA5A5'5A5A'7FC1'7FC1;

// The run goes on with the state that it should have, to show whether all else is right.
[[gnu::cold, gnu::noinline]] inline void note_overwritten(const MBarrier& barrier) {
    Stamp last = barrier.set_up;
    const auto keep_latest = [&](const History& history, u64, u32) {
        if (history.write.time >= last.time && history.write != barrier.set_up)
            last = history.write;
    };
    if (Region* array = region_among(barrier.block->arrays, barrier.address, 8))
        array->for_each_history(barrier.address - array->address, 8, keep_latest);
    note({OVERWRITTEN_MBARRIER, barrier.address, party_of(last), party_of(barrier.set_up)});
}

inline MBarrier& mbarrier_at(u32 address, Site site) {
    Block& block = block_at(address, site);
    const u32 offset = offset_of(address);
    const auto found = block.mbarriers.find(offset);
    if (found == block.mbarriers.end())
        stop(fault_here(NO_MBARRIER, site, SHARED_WINDOW | address));
    MBarrier& barrier = found->second;
    if (memcmp(&block.shared_memory[offset], &MBARRIER_MARK, sizeof MBARRIER_MARK))
        note_overwritten(barrier);
    // A cluster's relaxed barrier orders no other access, but it is the usual wait for this one.
    if (barrier.set_up.time >= block.cluster->last_barrier && !follows(barrier.set_up, false))
        note({RACE, barrier.address, party_of(*self, site, UPDATE), party_of(barrier.set_up)});
    return barrier;
}

inline void wake_waiters(const MBarrier& barrier) {
    for (Warp& warp : barrier.block->warps) {
        u64 woken = 0;
        for_each_lane(warp.polling, [&](u32 lane) {
            woken |= u64(warp.lanes[lane].awaited == &barrier) << lane;
        });
        warp.polling ^= woken, warp.ready |= woken;
    }
}

// `past` is what those who wait for the phase learn by this signal.
inline void signal(MBarrier& barrier, Signal signal, const VectorClock& past, Site site) {
    static Joiner joiner;
    joiner.add(barrier.gathering, past);
    ++progress;
    barrier.bytes += signal.bytes;
    if (std::abs(barrier.bytes) > MOST_IN_A_PHASE)
        refuse(site, "makes an mbarrier count {:,} bytes, and it can count {:,}",
               std::abs(barrier.bytes), MOST_IN_A_PHASE);
    if (signal.arrivals > barrier.lacking)
        stop({EXTRA_ARRIVAL, barrier.address, party_of(*self, site), {}, {barrier.expected}});
    barrier.expected -= signal.drops ? signal.arrivals : 0;
    barrier.lacking -= signal.arrivals;
    if (barrier.lacking || barrier.bytes) return;
    ++barrier.phase, barrier.lacking = barrier.expected, barrier.gathered = barrier.gathering;
    wake_waiters(barrier);
}

// An operation's way to an mbarrier, which may be gone by the time that the operation ends.
struct Recipient {
    Block* block;
    u32 offset, number;

    static Recipient at(u32 address, Site site) {
        const MBarrier& barrier = mbarrier_at(address, site);
        return {barrier.block, offset_of(address), barrier.number};
    }

    u64 line() const { return address_in(*block, offset); }

    void tell(Signal news, const VectorClock& past, Site site) const {
        const auto found = block->mbarriers.find(offset);
        if (found != block->mbarriers.end()) signal(found->second, news, past, site);
    }
};

// Says who waits for which mbarrier, in a cluster that cannot go on.
[[noreturn]] inline void stop_at_mbarriers(const Cluster& cluster) {
    Fault last;
    for (const Warp* warp : cluster.warps)
        for_each_lane(warp->polling, [&](u32 lane) {
            const Thread& thread = warp->lanes[lane];
            const MBarrier& at = *thread.awaited;
            note(last = {STUCK_AT_MBARRIER,
                         at.address,
                         party_of(thread, thread.awaited_at),
                         {},
                         {at.phase, at.lacking, at.expected, u64(long(at.bytes))}});
        });
    stop(last);
}

}  // namespace kettle

extern "C" void kettle_init_mbarrier(u32 address, u32 arrivals, Site site) {
    using namespace kettle;
    if (!arrivals || arrivals > MOST_IN_A_PHASE)
        refuse(site, "sets up an mbarrier for {:,} arrivals, and it takes 1 to {:,}", arrivals,
               MOST_IN_A_PHASE);
    const u64 generic = SHARED_WINDOW | address;
    kettle_store_8(generic, &MBARRIER_MARK, site);
    if (!region_holding(generic, 8, WRITE, site)) return;
    Block& block = block_at(address, site);
    // Its number is its agent's, which has ten bits in a stamp.
    block.mbarriers[offset_of(address)] = {
        &block,   generic, offset_of(address) / 8 % 1021, stamp_here(WRITE, site),
        arrivals, arrivals};
}

extern "C" void kettle_drop_mbarrier(u32 address, Site site) {
    using namespace kettle;
    const u64 none = 0;
    kettle_store_8(SHARED_WINDOW | address, &none, site);
}

extern "C" u64 kettle_signal_mbarrier(u32 address, Signal news, Site site) {
    using namespace kettle;
    keep_in_step(site);
    if (address >> RANK_SHIFT != own_block->rank) look_up(SHARED_WINDOW | address, 8, UPDATE, site);
    MBarrier& barrier = mbarrier_at(address, site);
    const u64 state = u64(barrier.lacking) << 32 | barrier.phase;
    signal(barrier, news, past_of_self(++now), site);
    return state;
}

extern "C" bool kettle_test_mbarrier(u32 address, u32 parity, Site site) {
    using namespace kettle;
    keep_in_step(site);
    const MBarrier& barrier = mbarrier_at(address, site);
    if (const u32 phase = barrier.phase; phase % 2 == parity % 2) {
        // A first look may be only that, and the thread may have work to do before it waits.
        const bool is_pure = settings.sites[site].is_in_pure_wait;
        const bool repeats = self->awaited == &barrier && self->awaited_at == site;
        self->awaited = &barrier, self->awaited_at = site, ++idleness.reads;
        if (!is_pure && !repeats && ++self->strong_reads % 64) return false;
        poll(site, is_pure);
        if (barrier.phase == phase) return false;
    }
    static Joiner joiners[2];
    joiners[0].add(self->knowledge.observed, barrier.gathered);
    joiners[1].add(self->knowledge.acquired, barrier.gathered);
    own_block->has_knowledge = true, self->awaited = nullptr;
    return true;
}

extern "C" void kettle_arrive_after_copies(u32 address, bool counts_as_expected, Site site) {
    using namespace kettle;
    mbarrier_at(address, site).lacking += !counts_as_expected;
    const Recipient recipient = Recipient::at(address, site);
    if (self->queues.empty()) self->queues.resize(QUEUES);
    const u64 started = self->queues[COPIES].finished + self->queues[COPIES].pending.size();
    start_in_line(u64(self), [=] {
        OwnOperations& copies = self->queues[COPIES];
        const u64 count = started - std::min(started, copies.finished);
        for (u64 index = 0; index < count; ++index) copies.pending[index].finish();
        copies.pending.erase(copies.pending.begin(), copies.pending.begin() + count);
        copies.finished += count;
        recipient.tell({1}, past_of_self(++now), site);
    });
}
