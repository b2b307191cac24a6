// Hopper's `wgmma`: a product that four warps start together, each for 16 rows.
//
// A warp works out its rows at once. The product still owns its shared memory until one of the four
// has waited for it. If that memory has changed by then, the sums turn into garbage.
#pragma once
#include <span>
#include <string_view>

#include "matrix_descriptors.h"
#include "warp_products.h"

namespace kettle {

inline std::span<Warp> own_warpgroup(Site site) {
    const u32 first = self->warp->index / 4 * 4;
    if (first + 4 > own_block->warps.size())
        refuse(site, "uses wgmma in a block that has only {} of its warpgroup's four warps",
               own_block->warps.size() - first);
    return {&own_block->warps[first], 4};
}

inline Stamp stamp_of(const Warp& warp, const Origin& origin) {
    return origin.stamp(TENSOR_CORE, *warp.block, warp.lanes[0].index);
}

// The factors of one warp's part of a product.
struct WarpgroupFactors {
    static constexpr u32 ROW = SharedMatrix::ROW_BYTES;

    u8 a[16 * ROW], b[MatrixProduct::MOST_COLUMNS * ROW];

    // Reads those that lie in shared memory, and returns a hash of them.
    u64 read(const WarpgroupProduct& it, const Warp& warp, const Origin& origin) {
        RangeAccess access(origin, stamp_of(warp, origin), READ);
        const auto read_one = [&](WarpgroupFactor factor, u32 first, u32 rows, u8* to) {
            const u32 mode = factor.descriptor >> 62;
            const auto matrix =
                SharedMatrix::described_by(factor.descriptor, mode ? 256 >> mode : 16);
            if (factor.is_transposed)
                matrix.read_columns(access, *warp.block, first, rows, to, 2);
            else
                matrix.read_rows(access, *warp.block, first, rows, to);
            return std::hash<std::string_view>{}({reinterpret_cast<char*>(to), rows * ROW});
        };
        const u64 of_a = it.has_a_in_registers ? 0 : read_one(it.a, warp.index % 4 * 16, 16, a);
        return of_a * 3 + read_one(it.b, 0, it.n, b);
    }
};

inline WarpgroupFactors warpgroup_factors;

inline void start_product(const WarpgroupProduct& it, const WarpRegisters& all, Site site) {
    constexpr u32 ROW = WarpgroupFactors::ROW;
    Warp& warp = *self->warp;
    const Origin origin = Origin::here(site);
    const u64 hash = warpgroup_factors.read(it, warp, origin);
    // A change since then has been noted as a race, so most launches need no second look.
    warp.wgmmas.unfinished.push_back([=, &warp] {
        return faults.empty() || is_lucky() || warpgroup_factors.read(it, warp, origin) == hash;
    });
    warp.wgmmas.ends.push_back(end_of(stamp_of(warp, origin)));

    static u32 sums[16 * MatrixProduct::MOST_COLUMNS];
    const u32 next = collect_sums(all, 0, 16, it.n, it.d, sums);
    auto& [a, b] = warpgroup_factors;
    if (it.has_a_in_registers) collect<u32>(all, next, {WarpFragment::LEFT, 16, ROW, 1}, a);
    kettle_multiply({TensorCore::HOPPER,
                     16,
                     it.n,
                     ROW * 8 / element_bits(it.a.type),
                     {it.a.type, a, ROW, nullptr, 0, it.a.is_negated},
                     {it.b.type, b, ROW, nullptr, 0, it.b.is_negated},
                     it.d,
                     sums,
                     it.n,
                     it.accumulates,
                     it.saturates});
    distribute_sums(all, 16, it.n, it.d, sums);

    ++progress;
    for (Warp& peer : own_warpgroup(site)) {
        const u64 woken = peer.polling & std::exchange(peer.wgmmas.waiting_lanes, 0);
        peer.polling ^= woken, peer.ready |= woken;
    }
}

// Waits for this many of the warp's products. The four warps' parts of one end together.
inline void await_products(u32 count, Site site) {
    Wgmmas& own = self->warp->wgmmas;
    if (count <= own.awaited) return;
    // Those who may overwrite the factors too soon go first.
    if (holds_threads_back()) wait_among(&Warp::stepping, site);
    for (const Warp& peer : own_warpgroup(site))
        while (peer.wgmmas.ends.size() < count) {
            if (!peer.alive)
                refuse(site, "waits for a wgmma that warp {} has ended without starting",
                       peer.index);
            own.waiting_lanes |= 1ul << self->lane, self->awaited = nullptr;
            poll(site, true);
        }
    VectorClock ends;
    for (Warp& peer : own_warpgroup(site)) {
        Wgmmas& its = peer.wgmmas;
        for (; its.finished() < count; its.unfinished.pop_front())
            if (!its.unfinished.front()()) its.unspoiled = std::min(its.unspoiled, its.finished());
        ends = joined(ends, its.ends[count - 1]);
    }
    static Joiner joiner;
    for (Thread& lane : std::span(self->warp->lanes, WARP_LANES))
        joiner.add(lane.knowledge.observed, ends);
    own.awaited = std::max(own.awaited, count), own_block->has_knowledge = true;
}

}  // namespace kettle

extern "C" u64 kettle_start_wgmma(const WarpgroupProduct& product, u32* registers, u32 count,
                                  Site site) {
    using namespace kettle;
    keep_in_step(site);
    const WarpRegisters all(registers, count, site);
    if (all.is_first) start_product(product, all, site);
    memcpy(registers, all.of(self->lane), count * 4);
    return WGMMA_MARK | u64(self->warp->wgmmas.ends.size()) << 32;
}

extern "C" void kettle_commit_wgmmas() {
    kettle::Wgmmas& own = kettle::self->warp->wgmmas;
    if (!kettle::self->lane) own.groups.push_back(own.ends.size());
}

extern "C" void kettle_await_wgmmas(u32 groups_left, Site site) {
    using namespace kettle;
    const auto& groups = self->warp->wgmmas.groups;
    if (WarpRegisters(nullptr, 0, site).is_first && groups.size() > groups_left)
        await_products(groups[groups.size() - 1 - groups_left], site);
    meet_whole_warp(site);
}

extern "C" u32 kettle_use_sum(u64 marked, Site site) {
    using namespace kettle;
    const Wgmmas& own = self->warp->wgmmas;
    const u32 count = (marked ^ WGMMA_MARK) >> 32;
    if (count > own.ends.size()) return marked;
    if (count > own.awaited) {
        // PTX leaves this undefined, but ptxas sees it and adds the wait.
        note(fault_here(SUM_BEFORE_WAIT, site));
        await_products(count, site);
    }
    return count > own.unspoiled ? settings.garbage * 0x01010101 : marked;
}
