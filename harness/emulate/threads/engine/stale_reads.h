// The late order: a read that nothing puts after a change gets the value from before it.
//
// A strong read gets that only once, since a GPU does show it the change in the end. From then on
// the change stays visible to its block.
#pragma once
#include <cstring>

#include "races.h"

namespace kettle {

struct Sighting {
    Time time;
    bool was_stale;
};

inline std::unordered_map<Audience, Sighting, Audience> sightings;

inline bool shows_stale_values() { return settings.order == Order::LATE; }

inline void keep_old_value(Region& region, u64 offset, const u8* old, u32 bytes) {
    if (region.before.empty()) region.before.assign(region.data, region.data + region.bytes);
    memcpy(&region.before[offset], old, bytes);
}

inline void note_sighting(const u8* place) {
    sightings[Audience::at(place, BLOCK)] = {++now, false};
}

// Whether a read that may miss the last change does miss it.
inline bool misses_change(const History& history, const u8* place, Access access) {
    Time changed = 0;
    for (Stamp stamp : {history.write, history.others[0], history.others[1]})
        if (is_among(CHANGES, stamp.access)) changed = std::max(changed, stamp.time);
    const auto last = sightings.find(Audience::at(place, BLOCK));
    const bool has_looked = last != sightings.end();
    if (has_looked && !last->second.was_stale && changed < last->second.time) return false;
    if (access == READ) return true;
    const bool misses = !has_looked || !last->second.was_stale;
    sightings[Audience::at(place, BLOCK)] = {++now, misses};
    return misses;
}

}  // namespace kettle
