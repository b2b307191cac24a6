// Happens-before, after PTX's memory model.
//
// A fence notes all that its thread knows to be done. The thread's later strong writes record that
// at their addresses, and only a strong read of such an address learns of it.
#pragma once
#include <unordered_map>

#include "machine.h"

namespace kettle {

// A clock has an entry for a thread, for a whole warp, or for a whole block.
constexpr u64 FIRST_WARP = 1024, WHOLE_BLOCK = 2047;
inline u64 actor(u64 block, u64 part) { return block << 11 | part; }

inline bool is_in_my_warp(Stamp stamp) {
    return stamp.block == own_block->index && stamp.thread >> warp_shift == self->warp->index;
}

// Whether the running thread's block or warp has met since. That holds in every run.
inline bool has_met_since(Stamp earlier) {
    if (earlier.block != own_block->index) return false;
    if (earlier.thread == self->index || earlier.time < own_block->last_barrier) return true;
    if (!is_in_my_warp(earlier)) return false;
    const Warp& warp = *self->warp;
    return earlier.time < warp.met ||
           (!warp.pairs.empty() && earlier.time < warp.pairs[self->lane][earlier.thread % 32]);
}

// Returns the time before which a clock knows all of a thread's accesses.
inline Time known_until(u32 block, u32 thread, const VectorClock& clock) {
    const auto time = [&](u64 part) { return time_of(clock, actor(block, part)); };
    return std::max({time(WHOLE_BLOCK), time(FIRST_WARP + (thread >> warp_shift)), time(thread)});
}

inline bool is_known(Stamp earlier, const VectorClock& clock) {
    if (earlier.agent() != THREAD)
        return earlier.time < time_of(clock, actor(earlier.block, earlier.thread));
    for (u64 part : {WHOLE_BLOCK, FIRST_WARP + (earlier.thread >> warp_shift), u64(earlier.thread)})
        if (earlier.time < time_of(clock, actor(earlier.block, part))) return true;
    return false;
}

// Whether an access happens before the running thread's next. Another block's cache may be stale.
inline bool follows(Stamp earlier, bool through_cache) {
    if (has_met_since(earlier)) return true;
    if (!own_block->has_knowledge) return false;
    const Knowledge& known = self->knowledge;
    const bool needs_acquire = through_cache && earlier.block != own_block->index;
    return is_known(earlier, needs_acquire ? known.acquired : known.observed);
}

// Returns what all lanes of a warp know to be done, by its barriers and collectives.
inline VectorClock past_of(const Warp& warp, Time until) {
    const Block& block = *warp.block;
    const Time met = std::min(std::max(warp.met, warp.stepped), until);
    return joined(clock_of(actor(block.index, WHOLE_BLOCK), block.last_barrier),
                  clock_of(actor(block.index, FIRST_WARP + warp.index), met));
}

inline VectorClock past_of_self(Time until) {
    const Warp& warp = *self->warp;
    const auto lane_until = [&](u32 lane, Time time) {
        return clock_of(actor(own_block->index, warp.lanes[lane].index), std::min(time, until));
    };
    VectorClock past = joined(past_of(warp, until), lane_until(self->lane, until));
    for (u32 lane = 0; lane < warp.pairs.size() && lane < warp.size; ++lane)
        if (const Time heard = warp.pairs[self->lane][lane]; heard > warp.met)
            past = joined(past, lane_until(lane, heard));
    return joined(self->knowledge.observed, past);
}

inline void release(Scope scope) {
    self->fenced_for_block = ++now;
    if (scope == BLOCK) return;
    own_block->has_knowledge = true;
    self->knowledge.released_to(scope) = past_of_self(now);
}

// What has been released at one address, for a block, a cluster or the whole GPU.
struct Audience {
    const u8* place;
    u64 members;

    static Audience at(const u8* place, Scope scope) {
        const Block& first = scope == CLUSTER ? own_block->cluster->blocks[0] : *own_block;
        return {place, scope == GPU ? u64(GPU) : u64(first.index) << 2 | scope};
    }
    bool operator==(const Audience&) const = default;
    u64 operator()(const Audience& it) const {
        return u64(it.place) * 31 + it.members * 0x9E3779B9;
    }
};

struct Publication {
    VectorClock latest, before;  // a stale read learns only what came with the value before
};

inline std::unordered_map<Audience, Publication, Audience> publications;

inline Scope reach_of(Site site) { return Scope(settings.sites[site].scope); }

// An atomic adds to what the place has. A store replaces it.
inline void publish(const u8* place, Site site, bool replaces, bool has_changed) {
    const bool fenced_lately = self->fenced_for_block > own_block->last_barrier;
    if (publications.empty() && !own_block->has_knowledge && !fenced_lately) return;
    Knowledge& known = self->knowledge;
    for (Scope scope : {BLOCK, CLUSTER, GPU}) {
        VectorClock told;
        if (scope == BLOCK && fenced_lately) told = past_of_self(self->fenced_for_block);
        if (scope != BLOCK && scope <= reach_of(site)) told = known.released_to(scope);
        if (scope == CLUSTER && reach_of(site) == CLUSTER)
            told = joined(told, known.released_to(GPU));
        const Audience audience = Audience::at(place, scope);
        if (!told && !publications.contains(audience)) continue;
        Publication& at = publications[audience];
        if (has_changed) at.before = at.latest;
        at.latest = replaces && has_changed ? told : joined(at.latest, told);
    }
}

inline void learn(const u8* place, Site site, bool is_atomic, bool is_stale) {
    if (publications.empty()) return;
    Knowledge news;
    for (u32 scope = BLOCK; scope <= reach_of(site); ++scope)
        if (auto at = publications.find(Audience::at(place, Scope(scope)));
            at != publications.end())
            news.observed = joined(news.observed, is_stale ? at->second.before : at->second.latest);
    if (!news.observed) return;
    // CUDA's guide has a fence only before the ticket. That fence has emptied the cache too.
    if (settings.sites[site].acquires || (is_atomic && self->knowledge.has_fenced))
        news.acquired = news.observed;
    self->knowledge.add(news);
    own_block->has_knowledge = true;
}

// Lanes that meet with the same mask pass on to each other what they know.
inline void share_among(Warp& warp, u64 lanes, const Thread& leader) {
    ++now;
    // In lockstep, the lanes that have branched ahead are done with all before this too.
    if (settings.sites[leader.site].is_loose) {
        warp.stepped = now;
    } else if (!leader.mask || !(~leader.mask << (64 - warp.size))) {
        warp.met = now;
    } else {
        warp.pairs.resize(32);
        std::array<Time, 32> heard{};
        for_each_lane(lanes, [&](u32 lane) {
            for (u32 other = 0; other < 32; ++other)
                heard[other] = std::max(heard[other], warp.pairs[lane][other]);
        });
        for_each_lane(lanes | (leader.mask & ~warp.alive), [&](u32 lane) { heard[lane] = now; });
        for_each_lane(lanes, [&](u32 lane) { warp.pairs[lane] = heard; });
    }
    if (!warp.block->has_knowledge) return;
    Knowledge common;
    for_each_lane(lanes, [&](u32 lane) { common.add(warp.lanes[lane].knowledge); });
    for_each_lane(lanes, [&](u32 lane) { warp.lanes[lane].knowledge = common; });
}

}  // namespace kettle
