// Late writes: a read that nothing puts after a change gets the value from before it, and a change
// that nothing puts after a store is wiped out by it.
//
// A strong read gets the old value only once, since a GPU does show it the change in the end. From
// then on the change stays visible to its block.
#pragma once
#include <cstring>

#include "races.h"

namespace kettle {

struct Sighting {
    Time time;
    bool was_stale;
};

// Each block's last strong read of a place, and for the GPU the last that was not stale.
inline std::unordered_map<Audience, Sighting, Audience> sightings;

inline bool shows_stale_values() { return settings.is_late; }

inline void keep_old_value(Region& region, u64 offset, const u8* old, u32 bytes) {
    if (region.before.empty()) region.before.assign(region.data, region.data + region.bytes);
    memcpy(&region.before[offset], old, bytes);
}

inline void note_sighting(const u8* place, bool is_stale) {
    sightings[Audience::at(place, BLOCK)] = {++now, is_stale};
    if (!is_stale) sightings[Audience::at(place, GPU)] = {now};
}

// A store that has been handed over and read is done, whatever the reader passes on.
[[gnu::noinline]] inline void note_handover(const History& history, const u8* place, Time since) {
    if (history.write.time >= since && !has_met_since(history.write))
        sightings[Audience::at(place, GPU)] = {now};
}

inline Stamp last_change_in(const History& history) {
    Stamp last{};
    for (Stamp stamp : {history.write, history.others[0], history.others[1]})
        if (is_among(CHANGES, stamp.access) && stamp.time >= last.time) last = stamp;
    return last;
}

// Whether a read that may miss the last change does miss it.
inline bool misses_change(const History& history, const u8* place, Access access, Site site) {
    const auto last = sightings.find(Audience::at(place, BLOCK));
    const bool has_looked = last != sightings.end();
    if (has_looked && !last->second.was_stale && last_change_in(history).time < last->second.time)
        return false;
    if (access == READ) return true;
    // Every other block sees its flags at once, so that a new flag can meet old data.
    const bool is_prompt = settings.sites[site].steers_loop && own_block->index % 2;
    const bool misses = !is_prompt && (!has_looked || !last->second.was_stale);
    note_sighting(place, misses);
    return misses;
}

// Whether an earlier store may land only after this change. One that was seen has landed.
inline bool is_wiped_out(const Accessor& mine, const History& history, const u8* place) {
    if (history.others[0].time && history.others[0].agent() != THREAD) return false;
    const auto seen = sightings.find(Audience::at(place, GPU));
    const Time landed =
        std::max(mine.region.since, seen == sightings.end() ? 0 : seen->second.time);
    for (Stamp store : {history.write, history.others[0], history.others[1]})
        if (is_among(1 << WRITE | 1 << SAME_WRITE | 1 << STRONG_WRITE, store.access) &&
            store.time >= landed && store.block < FORGOTTEN_BLOCK && !mine.comes_after(store))
            return true;
    return false;
}

}  // namespace kettle
