// What the submission's host code calls: the GPU's runtime, and a check at each load and store.
#pragma once
#include <execinfo.h>

#include <algorithm>
#include <map>

#include "kernel.h"

namespace kettle {

inline std::map<u64, u64> device_memory;  // start by end
inline u64 device_start = ~0ul, device_end;

}  // namespace kettle

extern "C" {

// Python sets these two, and clears them before it ends.
long (*kettle_on_runtime_call)(const char* name, const u64* arguments);
void (*kettle_on_host_access)(u64 address, void* const* frames, int frame_count);

long kettle_runtime_call(const char* name, const u64* arguments) {
    return kettle_on_runtime_call ? kettle_on_runtime_call(name, arguments) : 0;
}

void kettle_keep_from_host(u64 address, u64 bytes) {
    using namespace kettle;
    device_memory[address + bytes] = address;
    device_start = std::min(device_start, address);
    device_end = std::max(device_end, address + bytes);
}

void kettle_allow_host() {
    using namespace kettle;
    device_memory.clear();
    device_start = ~0ul, device_end = 0;
}

// clang's -fsanitize-coverage calls this under the names below.
void kettle_host_access(u64 address) {
    using namespace kettle;
    if (address < device_start || address >= device_end) return;
    if (address < device_memory.upper_bound(address)->second || !kettle_on_host_access) return;
    kettle_allow_host();  // once is enough
    void* frames[16];
    kettle_on_host_access(address, frames, backtrace(frames, 16));
}

#define KETTLE_WATCH(bytes)                                                             \
    [[gnu::alias("kettle_host_access")]] void __sanitizer_cov_load##bytes(u64 address); \
    [[gnu::alias("kettle_host_access")]] void __sanitizer_cov_store##bytes(u64 address);
KETTLE_WATCH(1)
KETTLE_WATCH(2)
KETTLE_WATCH(4)
KETTLE_WATCH(8)
KETTLE_WATCH(16)
}
