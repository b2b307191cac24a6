// PTX's instructions between the lanes of a warp.
#pragma once
#include "kernel.h"

namespace ptx {

// One such instruction, as the running lane sees it.
struct Among {
    Rank rank;
    u32 mask;
    Site site;

    const Meeting& meet(u64 offer) const {
        return kettle_meet(rank, mask, &offer, sizeof offer, site);
    }

    template <class Test>
    u32 lanes_where(u64 offer, Test test) const {
        const Meeting& met = meet(offer);
        u32 lanes = 0;
        for (u32 lane = 0; lane < 32; ++lane)
            if (met.has(lane) && (!mask || mask >> lane & 1))
                lanes |= u32(test(met.offer<u64>(lane))) << lane;
        return lanes;
    }

    u32 ballot(bool vote) const {
        return lanes_where(vote, [](u64 other) { return other != 0; });
    }
    u32 match(u64 value) const {
        return lanes_where(value, [=](u64 other) { return other == value; });
    }

    template <class Combine>
    u64 reduce(u64 value, Combine combine) const {
        const Meeting& met = meet(value);
        for (u32 lane = 0; lane < 32; ++lane)
            if (met.has(lane) && mask >> lane & 1 && lane != kettle_position.lane)
                value = combine(value, met.offer<u64>(lane));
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
        const Meeting& met = meet(value);
        if (mode == UP ? source < bound : source > bound) return {value, false};
        return {met.has(source) ? met.offer<u32>(source) : kettle_absent_lane(site), true};
    }
};

}  // namespace ptx
