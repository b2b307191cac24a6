// How TMA and the tensor cores scatter a tile's rows over the banks of shared memory.
#pragma once
#include <unordered_map>

#include "kernel.h"

namespace kettle {

// Pieces of `atom` bytes change places within each `span`, by the number of their 128-byte line.
struct Swizzle {
    u32 span = 16, atom = 16, first_line = 0;

    u32 operator()(u32 offset) const {
        return offset ^ ((offset / 128 - first_line) * atom & (span - 1));
    }
};

// The span with which each instruction has last copied to shared memory, or 0 with no tensor map.
inline std::unordered_map<Site, u32> spans_of_copies;

}  // namespace kettle
