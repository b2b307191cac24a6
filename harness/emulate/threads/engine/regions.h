// The memory that a launch may reach, each piece with the history of its accesses.
#pragma once
#include <array>
#include <cstdlib>
#include <memory>
#include <utility>

#include "histories.h"

namespace kettle {

struct Region : Span {
    u8* data;
    Time since;  // earlier stamps belong to other launches or, in shared memory, to other blocks
    bool is_watched;
    // A tensor that is read a million times before any write is taken for an input, whose reads
    // need no histories. Should it be written after all, they count as forgotten ones.
    u32 reads_to_watch = is_watched << 20;
    Site last_watched_read;
    bool is_in_earlier_use;  // by a launch that may not have ended
    std::vector<u8> before;  // in the late order, each byte as it was before its last change
    std::unique_ptr<Page[], decltype([](Page* pages) { free(pages); })> pages;

    bool holds(u64 start, u64 count) const {
        return start - address < bytes && start - address + count <= bytes;
    }

    u64 distance_to(u64 place) const {
        return place < address ? address - place : std::max(place - address, bytes) - bytes;
    }

    // Calls visit(history, offset, bytes) for each history of these bytes, having made them fine
    // enough. A page's histories start as coarse as its first access allows.
    template <u32 WIDEST = WIDEST_HISTORY, class Visit>
    [[gnu::always_inline]] void for_each_history(u64 offset, u64 count, Visit visit) {
        if (History* history = only_history_of<WIDEST>(offset, count))
            return visit(*history, offset, count);
        if (!pages) begin_watching();
        for (const u64 last = offset + count; offset < last;) {
            const u64 end = std::min(last, (offset | PAGE_BYTES - 1) + 1);
            const u32 bits = offset | end | WIDEST;
            Page& page = pages[offset / PAGE_BYTES];
            if (!page.step || page.step > (bits & -bits)) refine(page, bits & -bits);
            const u32 step = page.step;
            History* history = page.histories + (offset % PAGE_BYTES >> __builtin_ctz(step));
            for (; offset < end; offset += step) visit(*history++, offset, step);
        }
    }

    // Returns the history that covers just these bytes, if there is one.
    template <u32 WIDEST = WIDEST_HISTORY>
    [[gnu::always_inline]] History* only_history_of(u64 offset, u64 count) const {
        if (!pages || !count || count > WIDEST || offset & (count - 1)) return nullptr;
        const Page& page = pages[offset / PAGE_BYTES];
        return page.step == count ? page.histories + (offset % PAGE_BYTES >> __builtin_ctzl(count))
                                  : nullptr;
    }

    // Returns whether the read needs a history.
    bool note_read(u64 start, u64 count, Site site) {
        reads.add(start, count);
        if (!reads_to_watch) return false;
        if (!writes.end && !was_unset && space == Space::GLOBAL)
            --reads_to_watch, last_watched_read = site;
        return true;
    }

    // Must come before the bytes change.
    void note_write(u64 start, u64 count) {
        if (!writes.end && is_watched) begin_writing();
        writes.add(start, count);
    }

private:
    [[gnu::cold, gnu::noinline]] void begin_watching() {
        pages.reset(static_cast<Page*>(calloc(bytes / PAGE_BYTES + 1, sizeof(Page))));
        if (!pages) run_out_of_memory();
        was_unset = space == Space::GLOBAL && data[0] == 0xFF && !memcmp(data, data + 1, bytes - 1);
    }

    [[gnu::cold, gnu::noinline]] void begin_writing() {
        if (!pages) begin_watching();
        if (std::exchange(reads_to_watch, 1)) return;
        const u64 first = (reads.start - address) / PAGE_BYTES,
                  last = (reads.end - address - 1) / PAGE_BYTES;
        std::fill(&pages[first], &pages[last] + 1, Page{nullptr, ~0ul, 0, last_watched_read});
    }

    [[gnu::noinline]] void refine(Page& page, u32 step) {
        Arena& arena =
            bytes > MOST_BYTES_NEVER_FORGOTTEN ? large_regions_arena : small_regions_arena;
        if (page.histories) {
            static History coarse[PAGE_BYTES];
            const u32 ratio = page.step / step;
            std::copy_n(page.histories, page.count(), coarse);
            arena.lend(page, step);
            for (u32 index = 0; index < page.count(); ++index)
                page.histories[index] = coarse[index / ratio];
        } else if (page.was_read || page.was_reduced) {
            arena.lend(page, std::min(step, WORD_BYTES));
            page.recall(since);
        } else {
            arena.lend(page, step);
        }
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
