// Every load, store and atomic of a kernel, with its checks.
#pragma once
#include "addresses.h"
#include "stale_reads.h"
#include "waiting.h"

namespace kettle {

// False in the orders that must see each access.
inline bool takes_shortcuts;

[[gnu::noinline]] inline void check_unset(const Region& region, u64 offset, const u8* value,
                                          u32 bytes, Access access, Site site) {
    const u8 garbage = region.was_unset ? 0xFF : settings.garbage;
    if (std::all_of(value, value + bytes, [=](u8 byte) { return byte == garbage; }))
        note(fault_here(UNSET_READ, site, region.address + offset, access));
}

inline bool may_be_unset(const Region& region, const History& history) {
    return (region.was_unset || region.space == Space::SHARED) && history.write.time < region.since;
}

[[gnu::noinline]] inline const u8* with_stale_part(const Region& region, u64 start, u32 bytes,
                                                   u64 offset, u32 step, const u8* so_far) {
    alignas(64) static u8 loaded[WIDEST_ACCESS];
    if (so_far != loaded) memcpy(loaded, so_far, bytes);
    memcpy(loaded + (offset - start), &region.before[offset], step);
    return loaded;
}

// Returns the bytes that a read gets.
[[gnu::always_inline]] inline const u8* read_from(Region& region, u64 address, u32 bytes,
                                                  Access access, Site site) {
    const u64 start = address - region.address;
    const u8* value = region.data + start;
    if (!region.note_read(address, bytes, site)) return value;
    region.for_each_history(
        start, bytes, [&] [[gnu::always_inline]] (History & history, u64 offset, u32 step) {
            const u8* place = region.data + offset;
            if (may_be_unset(region, history))
                check_unset(region, offset, place, step, access, site);
            const bool may_miss = Accessor{region, address, access, site}.record(history);
            if (region.before.empty()) return;
            if (!may_miss)
                note_handover(history, place, region.since);
            else if (misses_change(history, place, access, site))
                value = with_stale_part(region, start, bytes, offset, step, value);
        });
    return value;
}

[[gnu::always_inline]] inline bool write_to(Region& region, u64 address, const u8* value, u32 bytes,
                                            Access access, Site site) {
    const u64 start = address - region.address;
    u8* place = region.data + start;
    const bool changes = memcmp(place, value, bytes);
    region.note_write(address, bytes);
    if (region.is_watched) {
        region.for_each_history(
            start, bytes, [&] [[gnu::always_inline]] (History & history, u64 offset, u32 step) {
                const u64 done = offset - start;
                const bool is_same =
                    !changes || (step < bytes && !memcmp(place + done, value + done, step));
                const Stamp last = history.write;
                if (is_same && access == WRITE)
                    Accessor{region, address, SAME_WRITE, site}.record(history);
                else
                    Accessor{region, address, access, site}.record(history);
                if (shows_stale_values() && !(is_same && history.write == last))
                    keep_old_value(region, offset, place + done, step);
            });
    }
    memcpy(place, value, bytes);
    progress += changes;
    return changes;
}

// Returns what a store leaves in memory once the earlier ones have landed.
[[gnu::noinline]] inline const u8* left_by(Region& region, u64 address, const u8* value, u32 bytes,
                                           Access access, Site site) {
    if (!region.is_watched || !region.writes.end) return value;
    alignas(64) static u8 left[WIDEST_ACCESS];
    const u64 start = address - region.address;
    region.for_each_history(start, bytes, [&](History& history, u64 offset, u32 step) {
        const u8* place = region.data + offset;
        const bool is_lost = is_wiped_out({region, address, access, site}, history, place);
        memcpy(left + (offset - start), is_lost ? place : value + (offset - start), step);
    });
    return left;
}

[[gnu::always_inline]] inline Region* begin_access(u64 address, u32 bytes, Access access,
                                                   Site site) {
    require_alignment(address, bytes, access, site);
    keep_in_step(site);
    if (is_strong(access)) give_way_before(access, address, site);
    if (is_strong(access) && settings.sites[site].releases)
        kettle_fence(reach_of(site), false, true);
    return region_holding(address, bytes, access, site);
}

[[gnu::always_inline]] inline const void* load(u64 address, u32 bytes, Site site) {
    Region* region = begin_access(address, bytes, READ, site);
    if (!region) return stray_load(address, bytes, site);
    has_read_global |= region->space == Space::GLOBAL;
    return read_from(*region, address, bytes, READ, site);
}

[[gnu::always_inline]] inline void store(u64 address, const void* value, u32 bytes, Site site) {
    Region* region = begin_access(address, bytes, WRITE, site);
    auto* stored = static_cast<const u8*>(value);
    if (!region) return stray_store(address, stored, bytes, site);
    if (shows_stale_values()) stored = left_by(*region, address, stored, bytes, WRITE, site);
    write_to(*region, address, stored, bytes, WRITE, site);
}

// Most accesses are of a few kinds that can show no fault. These functions take only those, and
// make no call but to hand over the rest.

[[gnu::always_inline]] inline Region* usual_region(u64 address, u32 bytes, Site site) {
    Region* region = region_of_site[site];
    const bool is_usual = region->holds(address, bytes) && !(address & (bytes - 1));
    return is_usual && takes_shortcuts ? region : nullptr;
}

// Whether all that a history holds is from before the launch, or in order as in any run.
[[gnu::always_inline]] inline bool is_settled(const Region& region, const History& history) {
    const auto is_past = [&](const Stamp& stamp) {
        return stamp.time < region.since ||
               (stamp.block == own_block->index &&
                (stamp.time < own_block->last_barrier || stamp.thread == self->index));
    };
    return is_past(history.write) && is_past(history.others[0]) && is_past(history.others[1]);
}

template <u32 bytes>
[[gnu::noinline]] const void* any_load(u64 address, Site site) {
    return load(address, bytes, site);
}

template <u32 bytes>
[[gnu::noinline]] void any_store(u64 address, const void* value, Site site) {
    store(address, value, bytes, site);
}

template <u32 bytes>
[[gnu::always_inline]] inline const void* usual_load(u64 address, Site site) {
    Region* region = usual_region(address, bytes, site);
    if (!region) return any_load<bytes>(address, site);
    const u64 offset = address - region->address;
    if (region->reads_to_watch) {
        History* history = region->only_history_of(offset, bytes);
        if (!history || may_be_unset(*region, *history) || !is_settled(*region, *history) ||
            (history->others[0].access >= REDUCE && region->space == Space::GLOBAL))
            return any_load<bytes>(address, site);
        history->others[0] = stamp_here(READ, site);
    }
    region->note_read(address, bytes, site);
    has_read_global |= region->space == Space::GLOBAL;
    return region->data + offset;
}

template <u32 bytes>
[[gnu::always_inline]] inline void usual_store(u64 address, const void* value, Site site) {
    Region* region = usual_region(address, bytes, site);
    if (!region || !region->writes.end) return any_store<bytes>(address, value, site);
    u8* place = region->data + (address - region->address);
    History* history = region->only_history_of(address - region->address, bytes);
    if (!history || !is_settled(*region, *history) || !memcmp(place, value, bytes))
        return any_store<bytes>(address, value, site);
    history->write = stamp_here(WRITE, site);
    history->others[0].time = history->others[1].time = 0;
    region->writes.add(address, bytes);
    memcpy(place, value, bytes);
    ++progress;
}

inline const void* strong_load(u64 address, u32 bytes, Site site) {
    Region* region = begin_access(address, bytes, STRONG_READ, site);
    if (!region) return stray_load(address, bytes, site);
    const u8* place = region->data + (address - region->address);
    // Others run before the read and not after it, so that its value need not be kept meanwhile.
    if (!pause_if_waiting(place, place, bytes, site))
        give_way_after(STRONG_READ, place, false, site);
    const u8* value = read_from(*region, address, bytes, STRONG_READ, site);
    learn(place, site, false, value != place);
    return value;
}

inline void strong_store(u64 address, const u8* value, u32 bytes, Site site) {
    Region* region = begin_access(address, bytes, STRONG_WRITE, site);
    if (!region) return stray_store(address, value, bytes, site);
    const u8* place = region->data + (address - region->address);
    if (shows_stale_values()) value = left_by(*region, address, value, bytes, STRONG_WRITE, site);
    const bool has_changed = write_to(*region, address, value, bytes, STRONG_WRITE, site);
    publish(place, site, true, has_changed);
    give_way_after(STRONG_WRITE, place, has_changed, site);
}

// The atomic that the kernel is carrying out. No other thread runs meanwhile.
struct Atomic {
    Region* region;
    u64 address;
    u32 bytes;
    Access access;
    Site site;
    alignas(32) u8 old[32];

    u8* place() const { return region->data + (address - region->address); }

    // Returns whether its result is the value from before the last change.
    [[gnu::always_inline]] bool record(bool has_changed) const {
        bool is_stale = false;
        const u64 start = address - region->address;
        const Access seen_as = access == UPDATE && !has_changed ? STRONG_READ : access;
        region->for_each_history(
            start, bytes, [&] [[gnu::always_inline]] (History & history, u64 offset, u32 step) {
                if (access != STRONG_WRITE && may_be_unset(*region, history))
                    check_unset(*region, offset, old + (offset - start), step, access, site);
                const History past = history;
                const bool may_miss = Accessor{*region, address, seen_as, site}.record(history);
                if (!shows_stale_values() || access != UPDATE) return;
                const u8* word = region->data + offset;
                if (may_miss && step == bytes && may_overtake(past, has_changed))
                    is_stale = misses_change(past, word, STRONG_READ, site);
                else
                    note_sighting(word, false);
            });
        return is_stale;
    }

    // Whether it could have come before the last change, with memory much as it is now. That is so
    // if it only reads, or takes a sum and clears it.
    bool may_overtake(const History& past, bool has_changed) const {
        const SiteFacts& facts = settings.sites[site];
        const u32 change = last_change_in(past).access;
        if (region->before.empty() || change == UPDATE) return false;
        if (facts.effect == Effect::REPLACES) return change == REDUCE && !facts.steers_loop;
        return facts.effect == Effect::COMBINES && !has_changed;
    }
};

inline Atomic atomic;

}  // namespace kettle

#define KETTLE_DEFINE(bytes)                                                          \
    extern "C" const void* kettle_load_##bytes(u64 address, Site site) {              \
        return kettle::usual_load<bytes>(address, site);                              \
    }                                                                                 \
    extern "C" void kettle_store_##bytes(u64 address, const void* value, Site site) { \
        kettle::usual_store<bytes>(address, value, site);                             \
    }
KETTLE_SIZES(KETTLE_DEFINE)

extern "C" const void* kettle_load(u64 address, u32 bytes, Access access, Site site) {
    return access == READ ? kettle::load(address, bytes, site)
                          : kettle::strong_load(address, bytes, site);
}

extern "C" void kettle_store(u64 address, const void* value, u32 bytes, Access access, Site site) {
    if (access == WRITE) return kettle::store(address, value, bytes, site);
    kettle::strong_store(address, static_cast<const u8*>(value), bytes, site);
}

extern "C" void* kettle_begin_atomic(u64 address, u32 bytes, Access access, Site site) {
    using namespace kettle;
    Region* region = begin_access(address, bytes, access, site);
    atomic.region = region, atomic.address = address, atomic.bytes = bytes;
    atomic.access = access, atomic.site = site;
    if (!region) {
        if (kettle_is_local(address)) stop(fault_here(WRONG_SPACE, site, address, access));
        memset(atomic.old, settings.garbage, bytes);
        stray_store(address, atomic.old, bytes, site);
        return atomic.old;
    }
    region->note_write(address, bytes), region->reads.add(address, bytes);
    // A known size spares most atomics a call, here and below.
    bytes == 4 ? memcpy(atomic.old, atomic.place(), 4) : memcpy(atomic.old, atomic.place(), bytes);
    return atomic.place();
}

extern "C" void kettle_end_atomic(void* result) {
    using namespace kettle;
    if (!atomic.region) return;
    const Access access = atomic.access;
    const Site site = atomic.site;
    u8* place = atomic.place();
    Region& region = *atomic.region;
    const u64 offset = place - region.data;
    if (shows_stale_values() && access != UPDATE) {
        u8 updated[sizeof atomic.old];
        memcpy(updated, place, atomic.bytes), memcpy(place, atomic.old, atomic.bytes);
        memcpy(place, left_by(region, atomic.address, updated, atomic.bytes, access, site),
               atomic.bytes);
    }
    const bool has_changed =
        atomic.bytes == 4 ? memcmp(place, atomic.old, 4) : memcmp(place, atomic.old, atomic.bytes);
    progress += has_changed;
    const bool is_stale = region.is_watched && atomic.record(has_changed);
    if (is_stale) memcpy(result, &region.before[offset], atomic.bytes);
    if (shows_stale_values() && (has_changed || access == STRONG_WRITE))
        keep_old_value(region, offset, atomic.old, atomic.bytes);
    if (settings.sites[site].uses_result) learn(place, site, true, is_stale);
    publish(place, site, false, has_changed);
    if (has_changed || access == REDUCE || !pause_if_waiting(place, place, atomic.bytes, site))
        give_way_after(access, place, has_changed, site);
}

// memcpy, in pieces no larger than `step`, to which both sides are aligned.
extern "C" void kettle_move(u64 to, u64 from, u64 bytes, u32 step, Site site) {
    while (bytes % step) step /= 2;
    const bool backwards = to > from && to < from + bytes;
    for (u64 done = 0; done < bytes; done += step) {
        const u64 offset = backwards ? bytes - step - done : done;
        u8 piece[16];
        memcpy(piece, kettle_load(from + offset, step, READ, site), step);
        kettle_store(to + offset, piece, step, WRITE, site);
    }
}

extern "C" void kettle_fill(u64 to, u32 byte, u64 bytes, Site site) {
    u8 piece[16];
    memset(piece, byte, sizeof piece);
    for (u64 done = 0; done < bytes; done += sizeof piece)
        kettle_store(to + done, piece, std::min(bytes - done, sizeof piece), WRITE, site);
}
