// What the submission's host code calls: the GPU's runtime, and a check at each load and store.
#pragma once
#include <execinfo.h>

#include <algorithm>
#include <cstring>
#include <map>

#include "kernel.h"

namespace kettle {

// Memory that the host must not touch for now.
struct KeptRanges {
    std::map<u64, u64> starts_by_end;
    u64 start = ~0ul, end = 0;

    void add(u64 from, u64 to) {
        for (auto it = starts_by_end.lower_bound(from);
             it != starts_by_end.end() && it->second <= to;) {
            from = std::min(from, it->second), to = std::max(to, it->first);
            it = starts_by_end.erase(it);
        }
        starts_by_end[to] = from;
        start = std::min(start, from), end = std::max(end, to);
    }

    bool overlaps(u64 address, u64 bytes) const {
        return address < end && address + bytes > start &&
               address + bytes > starts_by_end.upper_bound(address)->second;
    }
};

inline KeptRanges kept_from_reads, kept_from_writes;

}  // namespace kettle

extern "C" {

// Python sets these two, and clears the second before it ends.
void* (*kettle_resolve)(const char* symbol);
void (*kettle_on_host_access)(u64 address, u64 bytes, bool writes, void* const* frames, int count);

void kettle_keep_from_host(u64 address, u64 bytes, bool from_reads) {
    kettle::kept_from_writes.add(address, address + bytes);
    if (from_reads) kettle::kept_from_reads.add(address, address + bytes);
}

void kettle_allow_host() { kettle::kept_from_reads = kettle::kept_from_writes = {}; }

static void check_host_access(u64 address, u64 bytes, bool writes) {
    using namespace kettle;
    if (!bytes || !(writes ? kept_from_writes : kept_from_reads).overlaps(address, bytes)) return;
    kettle_allow_host();  // once is enough
    void* frames[16];
    if (kettle_on_host_access)
        kettle_on_host_access(address, bytes, writes, frames, backtrace(frames, 16));
}

// clang's -fsanitize-coverage calls these.
#define KETTLE_WATCH(bytes)                                                                     \
    void __sanitizer_cov_load##bytes(u64 address) { check_host_access(address, bytes, false); } \
    void __sanitizer_cov_store##bytes(u64 address) { check_host_access(address, bytes, true); }
KETTLE_SIZES(KETTLE_WATCH)

// The linker puts these in place of the C library's.
void* __wrap_memmove(void* to, const void* from, u64 bytes) {
    check_host_access(u64(from), bytes, false), check_host_access(u64(to), bytes, true);
    return memmove(to, from, bytes);
}
[[gnu::alias("__wrap_memmove")]] void* __wrap_memcpy(void* to, const void* from, u64 bytes);

void* __wrap_memset(void* to, int value, u64 bytes) {
    check_host_access(u64(to), bytes, true);
    return memset(to, value, bytes);
}
}
