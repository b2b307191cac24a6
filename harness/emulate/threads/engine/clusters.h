// Makes a cluster resident, and runs its threads until none of them can go on.
//
// Each thread runs until it must wait, and each warp until all of its threads do.
#pragma once
#include <random>
#include <span>

#include "barriers.h"
#include "collectives.h"
#include "tensor_memory.h"

namespace kettle {

// NVIDIA's driver keeps the start of shared memory, and clears it.
constexpr u64 RESERVED_BYTES = 1024;

inline std::minstd_rand chance;

inline void unflatten(u64 index, const u64 (&sizes)[3], u32 (&id)[3]) {
    id[0] = index % sizes[0], id[1] = index / sizes[0] % sizes[1],
    id[2] = index / sizes[0] / sizes[1];
}

inline void lay_out_shared_memory(Block& block) {
    constexpr u64 OFFSET = (1 << ARRAY_SHIFT) - 1;
    const std::span spans(settings.spans, settings.span_count);
    for (const Span& span : spans)
        if (span.space == Space::SHARED &&
            (span.address & OFFSET) + span.bytes > block.shared_memory.size())
            block.shared_memory.resize((span.address & OFFSET) + span.bytes);
    for (Span span : spans) {
        if (span.space != Space::SHARED) continue;
        u8* data = block.shared_memory.data() + (span.address & OFFSET);
        span.address += u64(block.rank) << RANK_SHIFT;
        block.arrays.push_back({span, data, 0, !settings.is_trusted});
    }
    std::ranges::sort(block.arrays, {}, &Region::address);
}

// Returns a cluster that any of the launch's can move into.
inline std::unique_ptr<Cluster> make_cluster() {
    auto cluster = std::make_unique<Cluster>();
    const u32 threads = volume(settings.block), warps = ((threads - 1) >> warp_shift) + 1;
    cluster->blocks.resize(volume(settings.cluster));
    for (Block& block : cluster->blocks) {
        block.cluster = cluster.get(), block.rank = &block - cluster->blocks.data();
        block.threads.resize(threads), block.warps.resize(warps);
        block.region_of_site.assign(settings.site_count, &nowhere);
        lay_out_shared_memory(block);
        for (u32 index = 0; index < threads; ++index) {
            Thread& thread = block.threads[index];
            thread.index = index, thread.lane = index % settings.warp_size;
            unflatten(index, settings.block, thread.id);
            Warp& warp = *(thread.warp = &block.warps[index >> warp_shift]);
            if (warp.size++) continue;
            warp.block = &block, warp.lanes = &thread, warp.index = index >> warp_shift;
            warp.index_in_cluster = cluster->warps.size();
            cluster->warps.push_back(&warp);
            cluster->barrier.members[warp.index_in_cluster] = true;
            for (Barrier& barrier : block.barriers) barrier.members[warp.index_in_cluster] = true;
        }
    }
    return cluster;
}

inline void order_warps(Cluster& cluster, bool descends) {
    if (std::exchange(cluster.descends, descends) != descends) std::ranges::reverse(cluster.warps);
}

inline void reset(Barrier& barrier) {
    if (barrier.arrivals || barrier.phase) barrier = {barrier.members};
}

inline void find_first_block(u64 cluster, u32 (&id)[3]) {
    u64 clusters[3];
    for (int axis = 0; axis < 3; ++axis)
        clusters[axis] = settings.grid[axis] / settings.cluster[axis];
    unflatten(cluster, clusters, id);
    for (int axis = 0; axis < 3; ++axis) id[axis] *= settings.cluster[axis];
}

inline void move_in(Cluster& cluster, u64 index) {
    u32 first[3];
    find_first_block(index, first);
    cluster.last_barrier = ++now, cluster.tensor_issuers.clear();
    cluster.alive = cluster.barrier.members;
    reset(cluster.barrier);
    order_warps(cluster, settings.order == Order::REVERSED);
    for (Block& block : cluster.blocks) {
        unflatten(block.rank, settings.cluster, block.id);
        for (int axis = 0; axis < 3; ++axis) block.id[axis] += first[axis];
        block.index =
            (block.id[2] * settings.grid[1] + block.id[1]) * settings.grid[0] + block.id[0];
        block.living_warps = block.warps.size(), block.last_barrier = now;
        if (std::exchange(block.has_knowledge, false))
            for (Thread& thread : block.threads) thread.knowledge = {};
        for (Barrier& barrier : block.barriers) reset(barrier);
        block.relaxed_past = {}, block.mbarriers.clear();
        if (TensorMemory& old = block.tensor_memory; old.since || old.has_given_up)
            old = {std::move(old.cells), std::move(old.histories)};
        std::ranges::fill(block.shared_memory, settings.garbage);
        if (!settings.is_amd && !block.arrays.empty())
            std::fill_n(block.shared_memory.begin(),
                        std::min(RESERVED_BYTES, block.shared_memory.size()), 0);
        for (Region& array : block.arrays) array.since = now;
        for (Warp& warp : block.warps) {
            warp.alive = warp.unstarted = warp.ready = ~0ul >> (64 - warp.size);
            warp.met = now, warp.cluster_phase = ~0u;
            if (warp.wgmmas.ends.size() || warp.wgmmas.groups.size()) warp.wgmmas = {};
            warp.stores.clear();
        }
    }
}

// Makes the warp's next ready lane the running thread. Returns whether it has yet to start.
inline bool take_next_lane(Warp& warp) {
    const u32 lane =
        own_block->cluster->descends ? 63 - __builtin_clzl(warp.ready) : __builtin_ctzl(warp.ready);
    self = &warp.lanes[lane];
    warp.ready ^= 1ul << lane;
    memcpy(kettle_position.thread, self->id, sizeof self->id);
    kettle_position.lane = lane, kettle_position.warp = warp.index;
    if (!(warp.unstarted >> lane & 1)) return false;
    warp.unstarted ^= 1ul << lane;
    // NaN, a large number and a large negative one: a sum, a maximum or a minimum shows one of
    // them.
    static constexpr u64 UNSET[] = {~0ul, 0x5A5A5A5A5A5A5A5A, 0xDADADADADADADADA, ~0ul};
    kettle_position.unset =
        UNSET[(self->index + own_block->index + (settings.garbage != 0xFF)) % 4];
    self->turns_given = self->last_strong_read = 0, self->awaited = nullptr;
    return true;
}

inline void end_thread() {
    if (!self->queues.empty()) own_block->cluster->ended_with_queues.push_back(self);
    self->warp->alive ^= 1ul << self->lane;
    self->stack->owner = nullptr;
    ++progress;
}

// A thread that ends hands its stack to the next, so a kernel that never waits seldom switches.
inline void run_threads() {
    for (;;) {
        settings.entry(settings.arguments);
        end_thread();
        Warp& warp = *self->warp;
        Stack* stack = self->stack;
        if (!warp.ready || warp.ready != warp.unstarted) leave_stack();
        take_next_lane(warp);
        stack->owner = self, self->stack = stack;
    }
}

// A block's shared memory goes with it, so it must outlast the other blocks' visits.
inline void check_visits(const Block& block) {
    for (u32 rank = 0; rank < block.cluster->blocks.size(); ++rank) {
        const Stamp visit = block.last_visits[rank];
        if (block.arrays.empty() || visit.time < block.arrays[0].since) continue;
        const auto knows = [&](const Thread& it) { return is_known(visit, it.knowledge.observed); };
        if (std::ranges::none_of(block.threads, knows))
            note({EARLY_EXIT, 0, party_of(visit), {0, block.index}});
    }
}

inline void end_warp(Warp& warp) {
    Block& block = *warp.block;
    block.cluster->alive[warp.index_in_cluster] = false;
    for (Barrier& barrier : block.barriers) open_if_complete(barrier, block);
    open_if_complete(block.cluster->barrier, block);
    if (--block.living_warps) return;
    if (block.cluster->blocks.size() > 1) check_visits(block);
    if (block.tensor_memory.since) check_all_columns_freed(block);
}

// Returns whether any of its lanes ran.
inline bool run(Warp& warp) {
    if (!warp.ready && !(warp.meeting && hold_collective(warp))) return false;
    switch_to(*warp.block);
    for (;;) {
        while (warp.ready) enter(take_next_lane(warp));
        if (warp.meeting && hold_collective(warp)) continue;
        if (!warp.alive) end_warp(warp);
        if (!warp.alive || warp.at_barrier != warp.alive) return true;
        // The other orders let the warps that waited for an arrival go first.
        if (come_to_barrier(warp) || !is_forward()) return true;
    }
}

// Lets those of some warps' threads take their next step that are furthest behind in the program.
inline bool take_step(Cluster& cluster, std::span<Warp*> warps) {
    const Thread* behind = nullptr;
    for (const Warp* warp : warps)
        for_each_lane(warp->stepping, [&](u32 lane) {
            const Thread& thread = warp->lanes[lane];
            if (!behind || rank_of(thread) < rank_of(*behind)) behind = &thread;
        });
    if (!behind) return false;
    // Blocks keep pace too: each has one step in global memory for its turn.
    const bool ends_turn = is_lucky() && settings.sites[behind->site].space == Space::GLOBAL;
    if (ends_turn && std::exchange(cluster.has_had_step, true)) return false;
    for (Warp* warp : warps)
        for_each_lane(warp->stepping, [&](u32 lane) {
            if (rank_of(warp->lanes[lane]) != rank_of(*behind)) return;
            warp->stepping ^= 1ul << lane, warp->ready |= 1ul << lane;
        });
    return true;
}

// Threads that are held back go on a warp at a time, so that the others stay behind.
inline bool let_one_warp_on(Cluster& cluster) {
    return std::ranges::any_of(cluster.warps,
                               [&](Warp*& warp) { return take_step(cluster, {&warp, 1}); });
}

inline bool has_lanes(const Cluster& cluster, u64 Warp::* lanes) {
    return std::ranges::any_of(cluster.warps, [=](Warp* warp) { return warp->*lanes; });
}

inline void wake_and_run(Cluster& cluster, u64 Warp::* lanes) {
    if (settings.order == Order::INTERLEAVED) std::ranges::shuffle(cluster.warps, chance);
    for (Warp* warp : cluster.warps) warp->ready |= std::exchange(warp->*lanes, 0);
    for (bool has_moved = true; has_moved && cluster.alive.any();) {
        has_moved = false;
        for (Warp* warp : cluster.warps) has_moved |= run(*warp);
        // Asynchronous work ends only when no thread can go on, but for those that are held back.
        has_moved = has_moved || (is_lucky() && take_step(cluster, cluster.warps)) ||
                    finish_one(cluster) || (holds_threads_back() && let_one_warp_on(cluster));
    }
}

// Says why the threads of a cluster, none of which polls, cannot go on.
[[noreturn]] inline void stop_stuck(const Cluster& cluster) {
    const auto waiter = [](const Warp& warp, u64 lanes) {
        const Thread& thread = warp.lanes[__builtin_ctzl(lanes)];
        return party_of(thread, thread.site);
    };
    const Warp *first = nullptr, *other = nullptr;
    for (const Warp* warp : cluster.warps) {
        if (warp->meeting) {
            const Party one = waiter(*warp, warp->meeting);
            u64 apart = 0;
            for_each_lane(warp->alive, [&](u32 lane) {
                apart |= u64(warp->lanes[lane].site != one.site) << lane;
            });
            stop({DIVERGENT_LANES, 0, one, waiter(*warp, apart ? apart : warp->alive)});
        }
        if (warp->alive && !first) first = warp;
        if (warp->alive && warp->awaited != first->awaited) other = warp;
    }
    const Barrier& barrier = *first->awaited;
    const u64 living = (barrier.members & cluster.alive).count() * settings.warp_size;
    const u64 number = first->lanes[__builtin_ctzl(first->alive)].arrival.barrier;
    stop({STUCK_AT_BARRIER,
          0,
          waiter(*first, first->alive),
          other ? waiter(*other, other->alive) : Party{},
          {number, barrier.arrivals, barrier.expected ? barrier.expected : living}});
}

enum class Outcome { ENDED, WAITS, GAVE_WAY };

inline Outcome run(Cluster& cluster) {
    // A loop that waits may also keep changing memory, so progress alone cannot extend a turn.
    constexpr u32 MOST_ROUNDS = 64;
    const bool gave_way = has_lanes(cluster, &Warp::giving_way);
    cluster.has_had_step = false;
    for (u32 round = 0; round < MOST_ROUNDS; ++round) {
        const u64 before = progress;
        wake_and_run(cluster, &Warp::polling);
        if (gave_way && !round) {
            if (settings.order == Order::OVERTAKING) order_warps(cluster, true);
            wake_and_run(cluster, &Warp::giving_way);
        }
        if (cluster.alive.none()) return finish_all(cluster), Outcome::ENDED;
        if (has_lanes(cluster, &Warp::giving_way) || has_lanes(cluster, &Warp::stepping))
            return ++progress, Outcome::GAVE_WAY;
        if (!has_lanes(cluster, &Warp::polling)) stop_stuck(cluster);
        if (progress == before) break;
    }
    return Outcome::WAITS;
}

}  // namespace kettle

extern "C" void kettle_exit() {
    kettle::end_thread();
    kettle::leave_stack();
}
