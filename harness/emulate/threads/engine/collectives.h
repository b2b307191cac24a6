// Instructions that the lanes of a warp carry out together.
#pragma once
#include "ordering.h"
#include "stacks.h"

namespace kettle {

inline Collective collective;
inline std::vector<u8> collective_operands;

inline void let_go(Warp& warp, u64 lanes, const Thread& leader) {
    const u32 stride = leader.operand_bytes;
    collective_operands.resize(std::max<u64>(collective_operands.size(), MOST_LANES * stride));
    collective = {lanes, collective_operands.data(), stride};
    for_each_lane(stride ? lanes : 0, [&](u32 lane) {
        const Thread& thread = warp.lanes[lane];
        memcpy(&collective_operands[lane * stride], on_stack_of(thread, thread.operand),
               std::min(stride, thread.operand_bytes));
    });
    warp.meeting &= ~lanes, warp.ready |= lanes;
    while (lanes) {
        const Thread& first = warp.lanes[__builtin_ctzl(lanes)];
        u64 alike = 0;
        for_each_lane(lanes, [&](u32 lane) {
            alike |= u64(warp.lanes[lane].mask == first.mask) << lane;
        });
        share_among(warp, alike, first);
        lanes &= ~alike;
    }
}

// Lanes in lockstep wait for those that are only held up. NVIDIA's do not wait for one that polls.
inline bool has_stragglers(const Warp& warp, u64 rank) {
    bool found = false;
    for_each_lane(warp.giving_way | warp.stepping | (settings.is_amd ? warp.polling : 0),
                  [&](u32 lane) { found |= rank_of(warp.lanes[lane]) <= rank; });
    return found;
}

// Lets the lanes go on that are furthest behind, of those whose masks are complete.
inline bool hold_collective(Warp& warp) {
    for (u64 untried = warp.meeting; untried;) {
        const Thread* behind = &warp.lanes[__builtin_ctzl(untried)];
        for_each_lane(untried, [&](u32 lane) {
            const Thread& thread = warp.lanes[lane];
            if (thread.site != behind->site && rank_of(thread) < rank_of(*behind)) behind = &thread;
        });
        u64 lanes = 0, named = 0;
        for_each_lane(warp.meeting, [&](u32 lane) {
            const Thread& thread = warp.lanes[lane];
            const bool is_expected = behind->mask >> lane & 1 && thread.mask == behind->mask;
            if (thread.site != behind->site && !is_expected) return;
            lanes |= 1ul << lane;
            named |= thread.mask;
        });
        const bool is_complete = behind->mask ? !(named & ~lanes & warp.alive)
                                              : !has_stragglers(warp, rank_of(*behind));
        if (is_complete) return let_go(warp, lanes, *behind), true;
        untried &= ~lanes;
    }
    return false;
}

}  // namespace kettle

extern "C" const Collective& kettle_meet(u64 mask, const void* operand, u32 bytes, Site site) {
    using namespace kettle;
    self->mask = mask, self->operand = static_cast<const u8*>(operand), self->operand_bytes = bytes;
    wait_among(&Warp::meeting, site);
    return collective;
}

extern "C" u32 kettle_absent_lane(Site site) {
    using namespace kettle;
    if (!settings.is_trusted) note(fault_here(ABSENT_LANE, site));
    return settings.garbage * 0x01010101;
}

// Lanes that run together do give each other their values, whatever the mask says.
extern "C" u32 kettle_outside_mask(u32 value, Site site) {
    using namespace kettle;
    if (settings.is_trusted) return value;
    note(fault_here(OUTSIDE_MASK, site));
    return settings.is_late ? settings.garbage * 0x01010101 : value;
}
