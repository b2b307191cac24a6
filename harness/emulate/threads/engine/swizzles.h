// How TMA and the tensor cores scatter a tile's rows over the banks of shared memory.
#pragma once
#include "kernel.h"

namespace kettle {

// Pieces of `atom` bytes change places within each `span`, by the number of their 128-byte line.
struct Swizzle {
    u32 span = 16, atom = 16, first_line = 0;

    u32 operator()(u32 offset) const {
        return offset ^ ((offset / 128 - first_line) * atom & (span - 1));
    }
};

}  // namespace kettle
