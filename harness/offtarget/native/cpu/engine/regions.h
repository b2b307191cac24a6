// The memory that a launch may reach, each piece with the history of its accesses.
#pragma once
#include <algorithm>
#include <cstdlib>
#include <map>
#include <vector>

#include "races.h"

namespace kettle {

// Histories are used again as they are: the clock only goes on, so old stamps mean nothing.
class HistoryPool {
    static constexpr u64 MOST_KEPT = (1ul << 30) / sizeof(History);
    std::multimap<u64, History*> idle, lent;

public:
    History* take(u64 count) {
        if (auto kept = idle.extract(count)) return lent.insert(std::move(kept))->second;
        auto* made = static_cast<History*>(calloc(count, sizeof(History)));
        if (!made) stop(fault_here(NO_MEMORY, 0));
        return lent.emplace(count, made)->second;
    }

    void take_back(bool keep) {
        idle.merge(lent);
        u64 count = 0;
        for (auto [size, histories] : idle) count += size;
        if (keep && count <= MOST_KEPT) return;
        for (auto [size, histories] : idle) free(histories);
        idle.clear();
    }
};

inline HistoryPool history_pool;

struct Region : Span {
    u8* data;
    History* histories = nullptr;
    u32 shift = 0;          // one history covers 1 << shift bytes
    bool is_unset = false;  // at the launch it held only what fills a new tensor

    bool holds(u64 start, u64 count) const {
        return start - address < bytes && start - address + count <= bytes;
    }

    u64 distance_to(u64 place) const {
        return place < address ? address - place : std::max(place - address, bytes) - bytes;
    }

    // Makes the histories fine enough for this access. They start as coarse as the first allows.
    void resolve(u64 offset, u32 count) {
        const u32 needed = __builtin_ctzl(offset | count | 16);
        if (!histories || needed < shift) refine(needed);
    }

private:
    [[gnu::cold]] void refine(u32 finer) {
        const u64 count = (bytes >> finer) + 1;
        History* made = history_pool.take(count);
        if (histories)
            for (u64 index = 0; index < count; ++index)
                made[index] = histories[index >> (shift - finer)];
        else if (space == GLOBAL)
            is_unset = std::all_of(data, data + bytes, [](u8 byte) { return byte == 0xFF; });
        histories = made, shift = finer;
    }
};

// Shared arrays have addresses below this, where a process has no memory. As in program.py.
constexpr u64 SHARED_END = 4 << 20;
alignas(256) inline u8 shared_memory[SHARED_END];

inline std::vector<Region> regions;  // by address
inline Region nowhere{};
inline Region* region_of_site[4096];

inline void set_regions(const Span* spans, u64 count) {
    regions.clear();
    for (const Span* span = spans; span < spans + count; ++span) {
        u8* base = span->space == SHARED ? shared_memory : nullptr;
        regions.push_back({*span, reinterpret_cast<u8*>(u64(base) + span->address)});
    }
    std::ranges::sort(regions, {}, &Region::address);
    std::ranges::fill(region_of_site, &nowhere);
}

inline Region* region_holding(u64 address, u32 bytes, Site site) {
    Region*& last = region_of_site[site % 4096];
    if (last->holds(address, bytes)) return last;
    auto after = std::ranges::upper_bound(regions, address, {}, &Region::address);
    if (after == regions.begin() || after[-1].space == HOST) return nullptr;
    return after[-1].holds(address, bytes) ? last = &after[-1] : nullptr;
}

inline bool is_near_a_region(u64 address) {
    bool is_near = false;
    for (const Region& region : regions) {
        if (region.space == HOST && region.holds(address, 1)) return false;
        // Null lies close below the shared arrays, and their gaps are narrow.
        const u64 reach = region.space == SHARED ? 16 << 10 : launch.far_bytes;
        is_near |= region.space != HOST && region.distance_to(address) < reach;
    }
    return is_near;
}

}  // namespace kettle
