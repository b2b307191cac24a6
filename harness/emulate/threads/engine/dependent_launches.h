// A launch that may start while the one before it still runs, until its threads wait for that.
#pragma once
#include <map>

#include "races.h"

namespace kettle {

// By address, the tensors that unfinished launches use. In the late order, each holds its old
// bytes.
inline std::map<u64, Region> in_earlier_use;
inline bool lets_dependents_start_before_its_wait;
constexpr u64 EARLIER_LAUNCHES = ~0ul >> 1;  // an actor

inline bool has_waited_for_launches(const VectorClock& known) {
    return time_of(known, EARLIER_LAUNCHES);
}

// Returns the region as an access sees it that does not follow that wait.
inline Region* before_the_wait(Region* region, u64 address, u64 bytes, Access access, Site site) {
    Region& earlier = in_earlier_use.at(region->address);
    const auto overlaps = [&](Extent used) {
        return address < used.end && address + bytes > used.start;
    };
    const bool writes = is_among(CHANGES, access);
    if (overlaps(earlier.writes) || (writes && overlaps(earlier.reads)))
        note(fault_here(writes ? WRITE_BEFORE_WAIT : READ_BEFORE_WAIT, site, address, access));
    return access == READ && !earlier.before.empty() ? &earlier : region;
}

inline void find_earlier_uses() {
    if (!settings.overlaps_last) in_earlier_use.clear();
    lets_dependents_start_before_its_wait = false;
    for (Region& region : regions) {
        const auto earlier = in_earlier_use.find(region.address);
        region.is_in_earlier_use =
            earlier != in_earlier_use.end() && earlier->second.bytes == region.bytes;
    }
}

// Even a launch that has ended has its stores seen only by those who wait for it.
inline void keep_uses_for_dependents() {
    if (!lets_dependents_start_before_its_wait) in_earlier_use.clear();
    for (Region& region : regions) {
        if (!region.is_watched || !(region.reads.end || region.writes.end)) continue;
        Region& kept =
            in_earlier_use.try_emplace(region.address, Region{Span(region)}).first->second;
        for (auto [extent, more] :
             {std::pair{&kept.reads, region.reads}, {&kept.writes, region.writes}})
            if (more.end) extent->add(more.start, more.end - more.start);
        if (kept.before.empty())
            kept.before = std::move(region.before), kept.data = kept.before.data();
    }
}

}  // namespace kettle

extern "C" void kettle_let_dependents_start() {
    using namespace kettle;
    lets_dependents_start_before_its_wait |= !has_waited_for_launches(self->knowledge.observed);
}

extern "C" void kettle_wait_for_launches() {
    using namespace kettle;
    static const VectorClock done = clock_of(EARLIER_LAUNCHES, 1);
    if (in_earlier_use.empty()) return;
    self->knowledge.add({done, done});
    own_block->has_knowledge = true;
}
