// PTX's instructions between the lanes of a warp.
#pragma once
#include "registers.h"

namespace ptx {

// One such instruction, as the running lane sees it.
struct Among {
    u32 mask;
    Site site;

    const Collective& meet() const { return kettle_meet(mask, nullptr, 0, site); }
    const Collective& meet(u64 operand) const {
        return kettle_meet(mask, &operand, sizeof operand, site);
    }

    struct Lanes {
        u32 all, yes;
    };

    // Returns the lanes that take part, and those of them that have brought `wanted`.
    Lanes match(u64 operand, u64 wanted) const {
        const Collective& met = meet(operand);
        Lanes lanes{u32(met.lanes) & (mask ? mask : ~0u), 0};
        for (u32 lane = 0; lane < 32; ++lane)
            lanes.yes |= u32(lanes.all >> lane & 1 && met.operand<u64>(lane) == wanted) << lane;
        return lanes;
    }

    template <class Combine>
    u64 reduce(u64 value, Combine combine) const {
        const Collective& met = meet(value);
        for (u32 lane = 0; lane < 32; ++lane)
            if (met.has(lane) && mask >> lane & 1 && lane != kettle_position.lane)
                value = combine(value, met.operand<u64>(lane));
        return value;
    }

    enum Shuffle { UP, DOWN, BFLY, IDX };
    struct Shuffled {
        u32 value;
        bool is_in_range;
    };

    // `limits` holds the last lane of a segment, and above it the bits that name the segment.
    Shuffled shuffle(Shuffle mode, u32 value, u32 operand, u32 limits) const {
        const int lane = kettle_position.lane, step = operand & 31, segment = limits >> 8 & 31;
        const int bound = (lane & segment) | (limits & 31 & ~segment);
        const int source = mode == UP     ? lane - step
                           : mode == DOWN ? lane + step
                           : mode == BFLY ? lane ^ step
                                          : (lane & segment) | (step & ~segment);
        const Collective& met = meet(value);
        if (mode == UP ? source < bound : source > bound) return {value, false};
        if (!met.has(source)) return {kettle_absent_lane(site), true};
        const u32 got = met.operand<u32>(source);
        return {mask >> lane & mask >> source & 1 ? got : kettle_outside_mask(got, site), true};
    }
};

}  // namespace ptx
