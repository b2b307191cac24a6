// The history of each byte's accesses, in pages that exist only once they are touched.
//
// Histories take up to 36 times the memory that they cover. So those of large tensors share an
// arena of a fixed size, and its oldest pages shrink to two bits a word.
#pragma once
#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <vector>

#include "knowledge.h"
#include "launch.h"

namespace kettle {

[[noreturn]] void run_out_of_memory();

// What made an access: a thread, a copy that signals an mbarrier, or the tensor core.
enum Agent : u32 { THREAD, MBARRIER, TENSOR_CORE };
constexpr u32 AGENT_SHIFT = 28;

// One access, and who made it.
struct Stamp {
    Time time;
    u32 block;  // with the agent above it. For a copy, `thread` is the number of its mbarrier.
    u32 thread : 10, access : 3, site : 19;

    Agent agent() const { return Agent(block >> AGENT_SHIFT); }
    u32 own_block() const { return block % (1 << AGENT_SHIFT); }
    bool operator==(const Stamp& other) const { return !memcmp(this, &other, sizeof other); }
};

// The block of an access whose page has shrunk. Nothing is known to follow that access.
constexpr u32 FORGOTTEN_BLOCK = (1 << 28) - 1;

// The last store to a few bytes, and two of the reads and atomics since.
struct History {
    Stamp write, others[2];

    // In words, since the compiler leaves so long a `memcmp` to a call.
    [[gnu::always_inline]] bool operator==(const History& other) const {
        using Words [[gnu::aligned(4)]] = u64 __attribute__((ext_vector_type(2)));
        const auto *own = reinterpret_cast<const Words*>(this),
                   *its = reinterpret_cast<const Words*>(&other);
        const Words differences = (own[0] ^ its[0]) | (own[1] ^ its[1]);
        if (differences[0] | differences[1]) return false;
        return !memcmp(own + 2, its + 2, sizeof(History) - 2 * sizeof(Words));
    }
};

constexpr u32 PAGE_BYTES = 256, WORD_BYTES = 4;
// The most bytes that one history covers, after a thread's access and after a whole range's.
constexpr u32 WIDEST_HISTORY = 16, WIDEST_OF_A_RANGE = 64;

struct Page {
    History* histories;
    // Of a page that has shrunk, a bit for each word. Both are set for one that was written.
    u64 was_read, was_reduced;
    u64 read_site : 19, reduce_site : 19, write_site : 19;
    u64 step : 7;  // the bytes that one history covers

    u32 count() const { return PAGE_BYTES / step; }

    void shrink() {
        const SiteFacts* sites = settings.sites;
        u64 reads = 0, reductions = 0;
        const u64 words = (1ul << std::max(1u, u32(step) / WORD_BYTES)) - 1;
        Site read = 0, reduction = 0, write = 0;
        const History* history = histories;
        for (u32 offset = 0, bytes = step; offset < PAGE_BYTES; offset += bytes, ++history) {
            const u64 bits = words << offset / WORD_BYTES;
            for (const Stamp* stamp : {&history->write, history->others, history->others + 1}) {
                if (!stamp->time) continue;
                const Site site = stamp->site;
                if (stamp->access == READ || stamp->access == STRONG_READ)
                    reads |= bits, read = site;
                else if (stamp->access == REDUCE &&
                         (!reduction || sites[site].operation == sites[reduction].operation))
                    reductions |= bits, reduction = site;
                else
                    reads |= bits, reductions |= bits, write = site;
            }
        }
        *this = {nullptr, reads, reductions, read, reduction, write ? write : reduction};
    }

    // Gives new histories what the page remembers, as accesses of this time.
    void recall(Time time) {
        for (u32 index = 0; index < count(); ++index) {
            const u32 word = index * step / WORD_BYTES;
            const bool read = was_read >> word & 1, reduced = was_reduced >> word & 1;
            if (read && reduced)
                histories[index].write = {time, FORGOTTEN_BLOCK, 0, WRITE, Site(write_site)};
            else if (read || reduced)
                histories[index].others[0] = {time, FORGOTTEN_BLOCK, 0, read ? READ : REDUCE,
                                              Site(read ? read_site : reduce_site)};
        }
    }
};

// Lends memory to pages until the launch ends, or until it must take back the oldest.
class Arena {
    static constexpr u64 CHUNK_BYTES = 8 << 20, MOST_KEPT = 64;

    struct Chunk {
        History* memory;
        std::vector<std::pair<Page*, History*>> loans;
    };

    std::deque<Chunk> chunks;
    const u64 most_chunks;
    u64 in_use = 0;
    History *next = nullptr, *end = nullptr;

public:
    explicit Arena(u64 most_bytes) : most_chunks(most_bytes / CHUNK_BYTES) {}

    // Gives the page empty histories of this width.
    void lend(Page& page, u32 step) {
        const u32 count = PAGE_BYTES / step;
        if (end - next < count) open_chunk();
        page.histories = static_cast<History*>(memset(next, 0, count * sizeof(History)));
        page.step = step;
        chunks[in_use - 1].loans.emplace_back(&page, next);
        next += count;
    }

    void take_back_all() {
        for (; chunks.size() > MOST_KEPT; chunks.pop_back())
            munmap(chunks.back().memory, CHUNK_BYTES);
        in_use = 0, next = end = nullptr;
    }

private:
    [[gnu::cold]] void open_chunk() {
        if (in_use == most_chunks) {
            for (auto [page, histories] : chunks.front().loans)
                if (page->histories == histories) page->shrink();
            chunks.push_back(std::move(chunks.front()));
            chunks.pop_front(), --in_use;
        } else if (in_use == chunks.size()) {
            const int flags = MAP_PRIVATE | MAP_ANONYMOUS;
            void* memory = mmap(0, CHUNK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
            if (memory == MAP_FAILED) run_out_of_memory();
            madvise(memory, CHUNK_BYTES, MADV_HUGEPAGE);
            chunks.push_back({static_cast<History*>(memory)});
        }
        Chunk& chunk = chunks[in_use++];
        chunk.loans.clear();
        next = chunk.memory, end = next + CHUNK_BYTES / sizeof(History);
    }
};

constexpr u64 MOST_BYTES_NEVER_FORGOTTEN = 16 << 20;
inline Arena small_regions_arena(~0ul), large_regions_arena(512 << 20);

}  // namespace kettle
