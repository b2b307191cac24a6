// The memory that a launch may reach, each piece with the history of its accesses.
#pragma once
#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>
#include <vector>

#include "knowledge.h"
#include "launch.h"

namespace kettle {

[[noreturn]] void run_out_of_memory();

// One access, and who made it.
struct Stamp {
    Time time;
    u32 block;
    u32 thread : 10, access : 3, site : 19;
};

// The last store to a few bytes, and two of the reads and atomics since.
struct History {
    Stamp write, others[2];
};

// Histories are used again as they are: the clock only goes on, so old stamps mean nothing.
class HistoryPool {
    static constexpr u64 MOST_KEPT = (1ul << 30) / sizeof(History);
    std::multimap<u64, History*> idle, lent;

public:
    History* take(u64 count) {
        if (auto kept = idle.extract(count)) return lent.insert(std::move(kept))->second;
        auto* made = static_cast<History*>(calloc(count, sizeof(History)));
        if (!made) run_out_of_memory();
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
    Time since;  // earlier stamps belong to other launches or, in shared memory, to other blocks
    bool is_watched;
    bool is_unset = false;  // at the launch it held only what fills a new tensor
    u32 shift = 64;         // one history covers 1 << shift bytes
    History* histories = nullptr;
    std::vector<u8> before;  // in the late order, each byte as it was before its last change

    bool holds(u64 start, u64 count) const {
        return start - address < bytes && start - address + count <= bytes;
    }

    u64 distance_to(u64 place) const {
        return place < address ? address - place : std::max(place - address, bytes) - bytes;
    }

    // Makes the histories fine enough for this access. They start as coarse as the first allows.
    void resolve(u64 offset, u32 count) {
        const u32 needed = __builtin_ctzl(offset | count | 16);
        if (needed < shift) refine(needed);
    }

private:
    [[gnu::cold, gnu::noinline]] void refine(u32 finer) {
        const u64 count = (bytes >> finer) + 1;
        History* made = history_pool.take(count);
        if (histories)
            for (u64 index = 0; index < count; ++index)
                made[index] = histories[index >> (shift - finer)];
        else if (space == Space::GLOBAL)
            is_unset = std::all_of(data, data + bytes, [](u8 byte) { return byte == 0xFF; });
        histories = made, shift = finer;
    }
};

inline std::vector<Region> regions;  // all but shared memory, by address
inline Region nowhere{};

inline Region* region_among(std::vector<Region>& sorted, u64 address, u32 bytes) {
    auto after = std::ranges::upper_bound(sorted, address, {}, &Region::address);
    if (after == sorted.begin() || after[-1].space == Space::HOST) return nullptr;
    return after[-1].holds(address, bytes) ? &after[-1] : nullptr;
}

}  // namespace kettle
