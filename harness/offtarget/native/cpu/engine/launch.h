// The launch that is running, and the faults that it has shown.
#pragma once
#include <setjmp.h>

#include <vector>

#include "kernel.h"

namespace kettle {

enum Space : u64 { GLOBAL, SHARED, CONSTANT, HOST };

// These three are as in engine.py.
struct Span {
    u64 address, bytes;
    Space space;
};

struct Launch {
    void (*entry)(void* const* arguments);
    void* const* arguments;
    const Span* spans;
    u64 span_count, grid[3], block[3], dynamic_shared, warp_size, far_bytes, garbage;
    u64 is_amd;      // waves run in lockstep, and accesses need no alignment
    u64 is_trusted;  // a library's kernel, whose accesses are only checked for bounds
};

struct Fault {
    u64 kind, site, block, thread, address, access;
    u64 other_site, other_block, other_thread, other_access;
};

inline Launch launch;
inline u64 block_index;
inline u32 thread_index;
inline std::vector<Fault> faults;
inline jmp_buf end_of_launch;

inline Fault fault_here(FaultKind kind, Site site, u64 address = 0, Access access = READ) {
    return {kind, site, block_index, thread_index, address, access};
}

// Keeps the first fault of each kind at each site.
inline void note(const Fault& fault) {
    for (const Fault& known : faults)
        if (known.kind == fault.kind && known.site == fault.site) return;
    faults.push_back(fault);
}

[[noreturn]] inline void stop(const Fault& fault) {
    note(fault);
    _longjmp(end_of_launch, 1);
}

}  // namespace kettle
