// Tells a thread that waits for another from one that works, and lets the others run meanwhile.
#pragma once
#include <unordered_set>
#include <utility>

#include "ordering.h"
#include "stacks.h"

namespace kettle {

// All since the last progress.
struct Idleness {
    u64 reads;
    bool may_end_by_itself;  // some loop that waits also counts its rounds
};

inline Idleness idleness;
inline bool has_read_global;
inline std::unordered_set<const u8*> polled;

inline void poll(Site site, bool is_pure) {
    // A loop that reads a volatile constant looks like a wait, but for its other loads.
    progress += has_read_global && !is_pure;
    has_read_global = false;
    idleness.may_end_by_itself |= !is_pure;
    wait_among(&Warp::polling, site);
}

// A loop over many flags never reads the same twice running, so every thread pauses now and then.
inline bool has_had_its_turn() { return ++idleness.reads, ++self->strong_reads % 4096 == 0; }

inline bool gives_way() { return !is_forward() && !is_lucky(); }

// Pauses a thread that has read the same once more. Returns whether it did.
inline bool pause_if_waiting(const u8* place, const u8* value, u32 bytes, Site site) {
    u64 seen = 0;
    memcpy(&seen, value, std::min(bytes, 8u));
    seen = (seen * 0x9E3779B97F4A7C15 + u64(place)) * 0xC2B2AE3D27D4EB4F +
           actor(own_block->index, site);
    const bool repeats = std::exchange(self->recent_reads[site % 4], seen) == seen;
    if (!has_had_its_turn() && !repeats) return false;
    if (gives_way()) polled.insert(place);
    self->awaited = nullptr;
    poll(site, settings.sites[site].is_in_pure_wait);
    return true;
}

constexpr u32 MOST_TURNS_GIVEN = 64;

inline void give_way(Site site) {
    if (self->turns_given++ < MOST_TURNS_GIVEN) wait_among(&Warp::giving_way, site);
}

// After a strong access, the other orders let others run where that is the most likely to do harm.
inline void give_way_after(Access access, const u8* place, bool has_changed, Site site) {
    const Order order = settings.order;
    if (!gives_way()) return;
    const bool ends_a_wait = has_changed && polled.contains(place);
    const bool is_a_turn = order == Order::INTERLEAVED  ? access != REDUCE
                           : order == Order::OVERTAKING ? access == UPDATE
                                                        : false;
    if (ends_a_wait || is_a_turn) give_way(site);
}

// Others may change what a thread has read before it acts on that.
inline void give_way_before(Access access, u64 address, Site site) {
    if (settings.order != Order::INTERLEAVED && settings.order != Order::OVERTAKING) return;
    const u64 last_read =
        std::exchange(self->last_strong_read, access == STRONG_READ ? address : 0);
    if (access != STRONG_READ && last_read == address) give_way(site);
}

inline void keep_in_step(Site site) {
    const bool is_held =
        settings.sites[site].is_held_back && self->turns_given++ < MOST_TURNS_GIVEN;
    if (kettle_position.runs_in_step || is_held) wait_among(&Warp::stepping, site);
}

}  // namespace kettle

extern "C" void kettle_spin(Site site) { kettle::poll(site, true); }

extern "C" void kettle_keep_in_step(Site site) { kettle::keep_in_step(site); }

extern "C" void kettle_fence(Scope scope, bool acquires, bool releases) {
    using namespace kettle;
    if (settings.is_trusted) return;
    if (releases) release(scope);
    if (!acquires || scope == BLOCK) return;
    self->knowledge.acquired = self->knowledge.observed;
    self->knowledge.has_fenced = own_block->has_knowledge = true;
}
