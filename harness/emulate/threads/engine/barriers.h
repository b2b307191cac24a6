// A block's numbered barriers, and its cluster's. As on a GPU, they count whole warps.
#pragma once
#include "ordering.h"
#include "waiting.h"

namespace kettle {

inline void pass(Warp& warp, const Barrier& barrier) {
    warp.ready |= std::exchange(warp.at_barrier, 0);
    warp.awaited = nullptr, warp.votes = barrier.votes;
    Block& block = *warp.block;
    Knowledge news = barrier.gathered;
    if (&barrier == &block.cluster->barrier) news.add({block.relaxed_past});
    if (!news.observed && !block.has_knowledge) return;
    block.has_knowledge = true;
    for_each_lane(warp.alive, [&](u32 lane) { warp.lanes[lane].knowledge.add(news); });
}

// Ends the barrier's phase if enough warps have arrived. Threads that have ended count only where
// no number of threads is given.
inline void open_if_complete(Barrier& barrier, Block& block) {
    Cluster& cluster = *block.cluster;
    if (!barrier.arrivals) return;
    const WarpSet living = barrier.members & cluster.alive;
    const bool has_all = (living & ~barrier.arrived).none();
    if (barrier.expected ? barrier.arrivals < barrier.expected : !has_all) return;
    ++now;
    if (!barrier.expected)
        (&barrier == &cluster.barrier ? cluster.last_barrier : block.last_barrier) = now;
    barrier.gathered = std::exchange(barrier.gathering, {});
    for (Warp* warp : cluster.warps)
        if (warp->awaited == &barrier) pass(*warp, barrier);
    barrier.arrived.reset(), barrier.arrivals = 0, barrier.votes = {}, ++barrier.phase;
}

inline void arrive(Warp& warp, Barrier& barrier, const Arrival& arrival) {
    Block& block = *warp.block;
    barrier.arrived[warp.index_in_cluster] = true;
    barrier.expected = arrival.threads;
    barrier.arrivals += settings.warp_size;
    barrier.votes.threads += __builtin_popcountl(warp.alive);
    for_each_lane(warp.alive,
                  [&](u32 lane) { barrier.votes.yes += warp.lanes[lane].arrival.vote; });
    warp.met = ++now;
    idleness.reads += warp.size;  // A loop that waits may take its whole block round with it.
    if (block.has_knowledge)
        for_each_lane(warp.alive, [&](u32 lane) {
            Knowledge& known = warp.lanes[lane].knowledge;
            if (arrival.releases) return barrier.gathering.add(known);
            // A relaxed arrival still passes on what a fence before it has released.
            const VectorClock fenced = joined(known.released[0], known.released[1]);
            barrier.gathering.add({fenced, fenced});
            block.relaxed_past = joined(block.relaxed_past, known.observed);
        });
    // An SM keeps its own accesses in order, even around a relaxed arrival.
    if (!arrival.releases) block.relaxed_past = joined(block.relaxed_past, past_of(warp, now));
    // The usual barrier, for the whole block, needs no clock: its time says it all.
    if (arrival.releases && (arrival.threads || arrival.barrier == CLUSTER_BARRIER)) {
        const VectorClock past = past_of(warp, now);
        barrier.gathering.add({past, past});
    }
}

inline void require_convergence(const Warp& warp) {
    const Thread& first = warp.lanes[__builtin_ctzl(warp.alive)];
    for_each_lane(warp.alive, [&](u32 lane) {
        const Thread& other = warp.lanes[lane];
        const bool must_match = first.arrival.is_aligned || other.arrival.is_aligned;
        if (other.arrival.barrier != first.arrival.barrier ||
            (must_match && other.site != first.site))
            stop({DIVERGENT_BARRIER, 0, party_of(first, first.site), party_of(other, other.site)});
    });
}

// Takes a warp whose living lanes have all come to a barrier. Returns whether it has to wait.
inline bool come_to_barrier(Warp& warp) {
    require_convergence(warp);
    Block& block = *warp.block;
    const Arrival arrival = warp.lanes[__builtin_ctzl(warp.alive)].arrival;
    const bool is_clusters = arrival.barrier == CLUSTER_BARRIER;
    Barrier& barrier = is_clusters ? block.cluster->barrier : block.barriers[arrival.barrier];
    if (!arrival.waits)
        warp.ready |= std::exchange(warp.at_barrier, 0);
    else if (arrival.arrives || warp.cluster_phase == barrier.phase)
        warp.awaited = &barrier;
    else
        pass(warp, barrier);
    if (arrival.arrives) {
        if (is_clusters) warp.cluster_phase = barrier.phase;
        arrive(warp, barrier, arrival);
        open_if_complete(barrier, block);
    }
    return arrival.waits;
}

}  // namespace kettle

extern "C" Votes kettle_barrier(Arrival arrival, Site site) {
    using namespace kettle;
    self->arrival = arrival;
    wait_among(&Warp::at_barrier, site);
    return self->warp->votes;
}
