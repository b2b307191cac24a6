// The accesses of an asynchronous operation, which are checked by range.
//
// They may come at any time between its start and its end. So they follow only what its thread
// knew at the start, and only a wait for its end puts anything after them.
#pragma once
#include <span>

#include "accesses.h"

namespace kettle {

// Who started an operation, and what was done by then.
struct Origin {
    Thread* thread;
    Site site;
    Time time, proxies_fenced;
    VectorClock past;

    static Origin here(Site site) {
        ++now;
        return {self, site, now, own_block->cluster->proxies_fenced, past_of_self(now)};
    }

    Stamp stamp(Agent agent, const Block& block, u32 number) const {
        return {time, block.index | agent << AGENT_SHIFT, number, READ, site};
    }

    // An operation that its thread waits for counts as that thread's own access, at the wait.
    Stamp stamp_at_wait() const { return stamp_here(READ, site); }
};

// Returns what its end makes known: all that its agent had started, up to it.
inline VectorClock end_of(Stamp stamp) {
    return clock_of(actor(stamp.block, stamp.thread), stamp.time + 1);
}

inline Block& block_at(u32 shared_address, Site site) {
    auto& blocks = own_block->cluster->blocks;
    const u32 rank = shared_address >> RANK_SHIFT;
    if (rank >= blocks.size())
        refuse(site, "uses the shared memory of block {} in a cluster of {}", rank, blocks.size());
    return blocks[rank];
}

constexpr u32 offset_of(u64 shared_address) { return shared_address & ((1 << ARRAY_SHIFT) - 1); }

inline u64 address_in(const Block& block, u32 offset) {
    return SHARED_WINDOW | block.rank << RANK_SHIFT | offset;
}

// Copies and tensor cores scatter shared memory in pieces of this size.
constexpr u32 CHUNK_BYTES = 16;

class RangeAccess {
    const Origin& origin;
    Stamp mine;
    Region* last = &nowhere;
    // Neighbouring histories mostly hold the same stamps, or at least the same actors'.
    Stamp known[3] = {};
    History before = NO_HISTORY, after;  // the last that showed nothing amiss

    static constexpr History NO_HISTORY = {{~0u, ~0u}};

public:
    RangeAccess(const Origin& origin, Stamp stamp, Access access) : origin(origin), mine(stamp) {
        mine.access = access;
    }

    Stamp stamp() const { return mine; }
    // What had written the bytes that it came to last, unless something was amiss with them.
    Stamp last_writer() const { return before.write; }

    // Records the access at once if the history is like the last. Returns whether it was.
    [[gnu::always_inline]] bool record_as_before(History& history) const {
        return history == before && (history = after, true);
    }

    // Returns whether it may miss a change, or see one that is meant to come after it.
    [[gnu::always_inline]] bool record(History& history, Time since, u64 address) {
        before = history;
        const bool is_torn = races_with(history.write, 0, since, address);
        if (mine.access != READ || is_among(CHANGES, history.others[0].access))
            for (u32 slot : {1, 2}) races_with(history.others[slot - 1], slot, since, address);
        // Neither is copied from the other, since a load from several recent stores stalls.
        if (mine.access == WRITE) {
            history.write = after.write = mine;
            for (u32 slot : {0, 1}) history.others[slot] = after.others[slot] = {};
        } else {
            const Stamp first = history.others[0];
            const u32 slot = first.time >= since && !follows(first, 1);
            after = history;
            history.others[slot] = after.others[slot] = mine;
        }
        if (is_torn) before = NO_HISTORY;
        return is_torn;
    }

    // In the late order, the bytes that race with a change are garbage.
    [[gnu::always_inline]] void read(Region& region, u64 offset, u8* to, u64 bytes) {
        memcpy(to, region.data + offset, bytes);
        if (!region.note_read(region.address + offset, bytes, mine.site)) return;
        const auto check = [&](History& history, u64 at, u32 size) {
            if (!record_as_before(history)) check_read(region, history, at, to + at - offset, size);
        };
        region.for_each_history<WIDEST_OF_A_RANGE>(offset, bytes, check);
    }

    void record(Region& region, u64 offset, u64 bytes) {
        region.note_write(region.address + offset, bytes), ++progress;
        if (!region.is_watched) return;
        region.for_each_history<WIDEST_OF_A_RANGE>(
            offset, bytes, [&] [[gnu::always_inline]] (History & history, u64 at, u32) {
                if (!record_as_before(history)) record(history, region.since, region.address + at);
            });
    }

    // Calls `visit` with each part that lies in one array, and its place in the range.
    template <class Visit>
    [[gnu::always_inline]] void for_each_part(Block& block, u32 offset, u32 bytes, Visit visit) {
        for (u32 done = 0; done < bytes;) {
            u32 start = last->data - block.shared_memory.data();
            if (u64(block.shared_memory.data() + offset + done - last->data) >= last->bytes) {
                if (!find_array(block, offset + done)) {
                    ++done;
                    continue;
                }
                start = offset_of(last->address);
            }
            const u32 size = std::min<u64>(bytes - done, start + last->bytes - offset - done);
            visit(*last, offset + done - start, done, size);
            done += size;
        }
    }

    template <u32 BYTES = CHUNK_BYTES>
    [[gnu::always_inline]] void read_chunk(Block& block, u32 offset, u8* to) {
        const u8* from = block.shared_memory.data() + offset;
        const u64 at = from - last->data;
        History* history = at < last->bytes ? last->only_history_of<BYTES>(at, BYTES) : nullptr;
        if (history && at + BYTES <= last->bytes && record_as_before(*history))
            memcpy(to, from, BYTES);
        else
            read_any_chunk(block, offset, to, BYTES);
    }

    // Takes shared memory that is to be written later. Meanwhile it holds garbage.
    void claim_shared(Block& block, u32 offset, u32 bytes) {
        for_each_part(block, offset, bytes, [&](Region& array, u32 at, u32, u32 size) {
            record(array, at, size);
            if (mine.access != WRITE || is_lucky()) return;
            memset(array.data + at, settings.garbage, size);
            if (shows_stale_values()) keep_old_value(array, at, array.data + at, size);
        });
    }

    void read_global(u64 address, u8* to, u64 bytes) {
        if (find_region(address, bytes)) return read(*last, address - last->address, to, bytes);
        for (u64 done = 0; done < bytes; ++done)
            memcpy(to + done, stray_load(address + done, 1, mine.site), 1);
    }

    // Returns where the bytes are to go, or nothing if they do not all lie in one region.
    u8* claim_global(u64 address, const u8* values, u64 bytes) {
        if (!find_region(address, bytes))
            return stray_store(address, values, bytes, mine.site), nullptr;
        const u64 offset = address - last->address;
        record(*last, offset, bytes);
        if (shows_stale_values()) keep_old_value(*last, offset, last->data + offset, bytes);
        return last->data + offset;
    }

private:
    [[gnu::noinline]] void read_any_chunk(Block& block, u32 offset, u8* to, u32 bytes) {
        memset(to, settings.garbage, bytes);
        for_each_part(block, offset, bytes, [&](Region& array, u32 at, u32 done, u32 size) {
            read(array, at, to + done, size);
        });
    }

    [[gnu::noinline]] void check_read(Region& region, History& history, u64 at, u8* to, u32 size) {
        const bool is_doubtful = may_be_unset(region, history);
        if (is_doubtful) check_unset(region, at, region.data + at, size, READ, mine.site);
        const bool is_torn = record(history, region.since, region.address + at) ||
                             (region.space == Space::SHARED && lacks_fence(region, history, at));
        if (is_torn || is_doubtful) before = NO_HISTORY;
        if (is_torn && shows_stale_values()) memset(to, settings.garbage, size);
    }

    bool turn_to(Region* region) {
        last = region ? region : &nowhere, before = NO_HISTORY;
        return region;
    }

    bool find_region(u64 address, u64 bytes) {
        if (last->holds(address, bytes) && in_earlier_use.empty()) return true;
        Region* found = region_among(regions, address, bytes);
        if (found && found->is_in_earlier_use && !has_waited_for_launches(origin.past))
            found = before_the_wait(found, address, bytes, Access(mine.access), mine.site);
        return turn_to(found);
    }

    [[gnu::noinline]] bool find_array(Block& block, u32 offset) {
        for (Region& array : block.arrays)
            if (offset - offset_of(array.address) < array.bytes) return turn_to(&array);
        const FaultKind kind = mine.access == READ ? NEAR_READ : NEAR_WRITE;
        const u64 number = block.arrays.empty() ? 0 : block.arrays.back().address & 0xFC0000;
        note({kind, address_in(block, offset) | number, party_of(mine)});
        return false;
    }

    [[gnu::always_inline]] bool follows(Stamp earlier, u32 slot) {
        const Stamp later = known[slot];
        if (earlier.block == later.block && earlier.thread == later.thread &&
            earlier.time <= later.time)
            return true;
        Stamp issued = earlier;
        // The tensor core takes its instructions in the order in which they were issued.
        if (earlier.agent() == TENSOR_CORE && mine.agent() == TENSOR_CORE)
            issued.block = earlier.own_block();
        if (!is_known(issued, origin.past)) return false;
        return known[slot] = earlier, true;
    }

    [[gnu::always_inline]] bool races_with(Stamp earlier, u32 slot, Time since, u64 address) {
        if (earlier.time < since || follows(earlier, slot)) return false;
        if (mine.access == READ && !is_among(CHANGES, earlier.access)) return false;
        if (commutes(mine.access, mine.site, earlier) || earlier == mine) return false;
        return report(RACE, earlier, address), earlier.block != FORGOTTEN_BLOCK;
    }

    // The units that work asynchronously may not see a thread's store before a proxy fence.
    [[gnu::always_inline]] bool lacks_fence(const Region& array, const History& history, u64 at) {
        const Stamp store = history.write;
        if (store.time < std::max(origin.proxies_fenced, array.since)) return false;
        if (settings.sites[store.site].is_asynchronous || store.access == SAME_WRITE) return false;
        return report(UNFENCED, store, array.address + at), true;
    }

    [[gnu::cold, gnu::noinline]] void report(FaultKind kind, Stamp earlier, u64 address) {
        if (std::exchange(last_rival[mine.site], Site(earlier.site)) != earlier.site)
            note({kind, address, party_of(mine), party_of(earlier)});
    }
};

}  // namespace kettle

extern "C" void kettle_fence_proxies() {
    kettle::own_block->cluster->proxies_fenced = ++kettle::now;
}
