// Every load, store and atomic of a kernel, with its checks.
#pragma once
#include <cstring>

#include "regions.h"

namespace kettle {

constexpr u32 WIDEST_ACCESS = 1024;
constexpr u32 POLLS_A_TURN = 64, MOST_IDLE_POLLS = 1 << 23;

// Atomic accesses in a row that have changed nothing, by any thread.
inline u32 idle_polls;

inline void require_alignment(u64 address, u32 bytes, Access access, Site site) {
    if (address & (bytes - 1) && !launch.is_amd)
        stop(fault_here(MISALIGNED, site, address, access));
}

// A thread that spins on one address gives way, since it may be waiting for another of its block.
inline void poll(u64 address, Site site) {
    Thread& thread = running();
    thread.polls = address == thread.polled ? thread.polls + 1 : 1;
    thread.polled = address;
    if (++idle_polls >= MOST_IDLE_POLLS) stop(fault_here(WAITS_FOREVER, site));
    if (thread.polls % POLLS_A_TURN == 0) wait_as(State::POLLING, site);
}

// In global memory a volatile access is how older code spells an atomic one.
inline Access meaning_in(const Region& region, Access access) {
    if (access == VOLATILE_READ) return region.space == SHARED ? READ : ATOMIC_READ;
    if (access == VOLATILE_WRITE) return region.space == SHARED ? WRITE : ATOMIC_UPDATE;
    return access;
}

// `value` is what a store is about to write.
[[gnu::always_inline]] inline void track(Region& region, u64 address, u32 bytes, Access access,
                                         Site site, const u8* value = nullptr) {
    if (launch.is_trusted || region.space == CONSTANT) return;
    const u64 start = address - region.address;
    region.resolve(start, bytes);
    const u32 step = 1 << region.shift;
    const Time since = region.space == SHARED ? block_started : launch_started;
    for (u64 offset = start; offset < start + bytes; offset += step) {
        History& history = region.histories[offset >> region.shift];
        Accessor accessor{address, access, site, since};
        if (access == WRITE) {
            if (!memcmp(region.data + offset, value + (offset - start), step))
                accessor.access = SAME_WRITE;
        } else if (!value && history.write.time < since &&
                   (region.space == SHARED || region.is_unset)) {
            const auto is_garbage = [&](u8 byte) {
                return byte == (region.is_unset ? 0xFF : launch.garbage);
            };
            if (std::all_of(region.data + offset, region.data + offset + step, is_garbage))
                note(fault_here(UNSET_READ, site, address, access));
        }
        accessor.record(history);
        if (access >= ATOMIC_READ && !value) accessor.acquire(history);
    }
}

// Gives the bytes that lie inside a region, and garbage for the rest.
[[gnu::cold]] inline const void* stray_load(u64 address, u32 bytes, Site site) {
    alignas(64) static u8 loaded[WIDEST_ACCESS];
    for (u32 index = 0; index < bytes; ++index) {
        const u64 place = address + index;
        const Region* region = region_holding(place, 1, site);
        loaded[index] = region ? region->data[place - region->address] : launch.garbage;
        if (region) continue;
        if (!is_near_a_region(place)) stop(fault_here(FAR_READ, site, place));
        note(fault_here(NEAR_READ, site, place));
    }
    return loaded;
}

[[gnu::cold, noreturn]] inline void stray_store(u64 address, Site site) {
    while (region_holding(address, 1, site)) ++address;
    stop(fault_here(STRAY_WRITE, site, address, WRITE));
}

}  // namespace kettle

extern "C" const void* kettle_load(u64 address, u32 bytes, Access access, Site site) {
    using namespace kettle;
    require_alignment(address, bytes, READ, site);
    if (access == READ)
        idle_polls = 0;
    else
        poll(address, site);
    Region* region = region_holding(address, bytes, site);
    if (!region)
        return fiber->holds(address) ? reinterpret_cast<void*>(address)
                                     : stray_load(address, bytes, site);
    track(*region, address, bytes, meaning_in(*region, access), site);
    return region->data + (address - region->address);
}

extern "C" void kettle_store(u64 address, const void* value, u32 bytes, Access access, Site site) {
    using namespace kettle;
    require_alignment(address, bytes, WRITE, site);
    idle_polls = 0;
    void* place = reinterpret_cast<void*>(address);
    if (Region* region = region_holding(address, bytes, site)) {
        track(*region, address, bytes, meaning_in(*region, access), site,
              static_cast<const u8*>(value));
        place = region->data + (address - region->address);
    } else if (!fiber->holds(address)) {
        stray_store(address, site);
    }
    memcpy(place, value, bytes);
}

// Returns the place, which the kernel then updates: no other thread runs meanwhile.
extern "C" void* kettle_atomic(u64 address, u32 bytes, Access access, Site site) {
    using namespace kettle;
    static u64 last_address, last_value;
    require_alignment(address, bytes, access, site);
    Region* region = region_holding(address, bytes, site);
    if (!region) stray_store(address, site);
    u8* place = region->data + (address - region->address);
    u64 value = 0;
    memcpy(&value, place, std::min(bytes, 8u));
    if (address != last_address || value != last_value) idle_polls = 0;
    last_address = address, last_value = value;
    poll(address, site);
    track(*region, address, bytes, access, site);
    return place;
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
