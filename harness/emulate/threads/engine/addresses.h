// From an address to its region, and what happens to an access that has none.
#pragma once
#include "dependent_launches.h"
#include "stacks.h"

namespace kettle {

constexpr u32 WIDEST_ACCESS = 1024;

// An AMD GPU's code may cut a pointer to 32 bits and use it again, so there the window starts at 0.
inline u64 shared_window() { return settings.is_amd ? 0 : SHARED_WINDOW; }
inline bool is_shared(u64 address) {
    return address - shared_window() < (settings.is_amd ? 16ul << ARRAY_SHIFT : 1ul << 32);
}

inline void require_alignment(u64 address, u32 bytes, Access access, Site site) {
    if (address & (bytes - 1) && !settings.is_amd)
        stop(fault_here(MISALIGNED, site, address, access));
}

[[gnu::noinline]] inline Region* look_up(u64 address, u32 bytes, Access access, Site site) {
    if (settings.sites[site].space == Space::GLOBAL &&
        (is_shared(address) || kettle_is_local(address)))
        stop(fault_here(WRONG_SPACE, site, address, access));
    if (settings.sites[site].space == Space::SHARED &&
        u32(address) >> RANK_SHIFT != own_block->rank &&
        u32(address) >> RANK_SHIFT < volume(settings.cluster))
        refuse(site,
               "gives another block's address to an instruction that is not for shared::cluster");
    Block* owner = own_block;
    if (is_shared(address)) {
        auto& blocks = own_block->cluster->blocks;
        if (u32(address) >> RANK_SHIFT >= blocks.size()) return nullptr;
        owner = &blocks[u32(address) >> RANK_SHIFT];
    }
    Region* region = region_among(is_shared(address) ? owner->arrays : regions, address, bytes);
    if (region && region->is_in_earlier_use) {
        if (has_waited_for_launches(self->knowledge.observed)) return region;
        return before_the_wait(region, address, bytes, access, site);
    } else if (owner == own_block) {
        if (region) region_of_site[site] = region;
    } else if (owner->living_warps) {
        owner->last_visits[own_block->rank] = stamp_here(access, site);
    } else {
        Fault fault = fault_here(ENDED_BLOCK, site, address, access);
        fault.other.block = owner->index;
        note(fault);
    }
    return region;
}

[[gnu::always_inline]] inline Region* region_holding(u64 address, u32 bytes, Access access,
                                                     Site site) {
    Region* last = region_of_site[site];
    return last->holds(address, bytes) ? last : look_up(address, bytes, access, site);
}

inline bool is_near_a_region(u64 address) {
    bool is_near = false;
    for (const Region& array : own_block->arrays) is_near |= array.distance_to(address) < 16 << 10;
    for (const Region& region : regions) {
        if (region.space == Space::HOST && region.holds(address, 1)) return false;
        is_near |= region.space != Space::HOST && region.distance_to(address) < settings.far_bytes;
    }
    return is_near;
}

// Gives the bytes that lie inside a region, and garbage for the rest.
[[gnu::cold]] inline const void* stray_load(u64 address, u32 bytes, Site site) {
    if (kettle_is_local(address)) return reinterpret_cast<void*>(address);
    alignas(64) static u8 loaded[WIDEST_ACCESS];
    for (u32 index = 0; index < bytes; ++index) {
        const u64 place = address + index;
        const Region* region = region_holding(place, 1, READ, site);
        loaded[index] = region ? region->data[place - region->address] : settings.garbage;
        if (region) continue;
        if (!is_near_a_region(place)) stop(fault_here(FAR_READ, site, place));
        note(fault_here(NEAR_READ, site, place));
    }
    return loaded;
}

// Stores the bytes that lie inside a region. The run goes on, to show whether all else is right.
[[gnu::cold]] inline void stray_store(u64 address, const u8* value, u32 bytes, Site site) {
    if (kettle_is_local(address))
        return void(memcpy(reinterpret_cast<void*>(address), value, bytes));
    for (u32 index = 0; index < bytes; ++index) {
        const u64 place = address + index;
        if (Region* region = region_holding(place, 1, WRITE, site))
            region->data[place - region->address] = value[index];
        else if (is_near_a_region(place))
            note(fault_here(NEAR_WRITE, site, place, WRITE));
        else
            stop(fault_here(FAR_WRITE, site, place, WRITE));
    }
}

}  // namespace kettle
