// TMA: copies of many bytes to and from shared memory, plain or by a tensor map.
#pragma once
#include "mbarriers.h"
#include "tensor_maps.h"

namespace kettle {

using Bytes = std::vector<u8>;

inline TensorMap read_tensor_map(u64 address, Site site) {
    if (is_shared(address) || kettle_is_local(address))
        refuse(site,
               "takes a tensor map from shared or local memory. Pass it as __grid_constant__");
    require_alignment(address, 64, READ, site);
    TensorMap map;
    for (u32 done = 0; done < sizeof map; done += 16)
        memcpy(reinterpret_cast<u8*>(&map) + done, kettle_load_16(address + done, site), 16);
    return map;
}

inline Box box_of(const BulkCopy& copy, u64 global, bool stores, Site site) {
    if (!copy.rank) {
        if (copy.values) return Box::plain(global, copy.bytes);
        if (copy.bytes % 16)
            refuse(site, "copies {:,} bytes in bulk, not a multiple of 16", copy.bytes);
        require_alignment(global, 16, stores ? WRITE : READ, site);
        return Box::plain(global, copy.bytes);
    }
    const TensorMap map = read_tensor_map(global, site);
    if (!map.address || !map.element_bits() || map.address % 16 || map.address >> 57)
        refuse(site, "uses a tensor map that has not been set up, or that the driver refused");
    if (map.last_axis + 1 != copy.rank)
        refuse(site, "gives {} coordinates to a tensor map of rank {}", copy.rank,
               map.last_axis + 1);
    if (map.interleave) give_up(site, "an interleaved tensor map");
    if (map.atomicity == 2) give_up(site, "a swizzle that flips 8 bytes");
    if (map.step(0) != 1) give_up(site, "a tensor map with a step along its first axis");
    if (stores && map.type > TensorMap::FOUR_BITS) give_up(site, "a store of padded values");
    if (long(copy.coordinates[0]) * map.element_bits() % 128)
        refuse(site, "starts a box at coordinate {:,}, which is not a multiple of 16 bytes",
               copy.coordinates[0]);
    if (stores && *std::min_element(copy.coordinates, copy.coordinates + copy.rank) < 0)
        refuse(site, "stores a box that starts at a negative coordinate");
    return Box::of(map, copy);
}

inline void round_to_tf32(std::span<u32> values) {
    for (u32& bits : values)
        if (const u32 size = bits & 0x7FFFFFFF; size > 0x7F800000)
            bits = 0x7FFFE000;
        else
            bits = (bits + 0xFFF + (bits >> 13 & 1)) & ~0x1FFFu;
}

inline Bytes read_global(const Box& box, RangeAccess access) {
    Bytes values(box.bytes());
    if (box.map.fills_nan)
        for (u32 index = 0; index < values.size(); ++index) values[index] = index % 2 ? 0x7F : 0xF7;
    box.for_each_row(false, [&](u64 address, u32 place, u32 bytes) {
        access.read_global(address, &values[place], bytes);
        if (box.map.is_tf32) round_to_tf32({reinterpret_cast<u32*>(&values[place]), bytes / 4});
    });
    return values;
}

// What lies outside the tensor is dropped, so it may be unset or change. It must still exist.
inline Bytes read_shared(const Box& box, Block& block, u32 offset, RangeAccess access) {
    Bytes values(box.bytes()), is_stored(box.bytes() / CHUNK_BYTES);
    box.for_each_row(true, [&](u64, u32 place, u32 bytes) {
        std::fill_n(is_stored.begin() + place / CHUNK_BYTES, bytes / CHUNK_BYTES, true);
    });
    box.for_each_chunk(offset, [&](u32 at, u32 place) {
        if (is_stored[place / CHUNK_BYTES])
            access.read_chunk(block, at, &values[place]);
        else
            access.for_each_part(block, at, CHUNK_BYTES, [](auto&&...) {});
    });
    return values;
}

inline void combine(Reduction reduction, const Box& box, u8* place, const u8* values, u32 bytes) {
    reduction ? reduction(box.map.type, place, values, bytes) : void(memcpy(place, values, bytes));
}

// The end of a copy that lies in one block's shared memory.
struct Landing {
    Block* block;
    u32 offset;
    Recipient recipient;

    Stamp stamp(const Origin& origin) const {
        return origin.stamp(MBARRIER, *recipient.block, recipient.number);
    }

    void claim(const Box& box, RangeAccess access) const {
        if (!box.rank || box.row_pitch == box.row_bytes_in_shared())
            return access.claim_shared(*block, offset, box.rows * box.row_pitch);
        box.for_each_chunk(offset, [&](u32 at, u32) { access.claim_shared(*block, at, 16); });
    }

    void fill(const Box& box, const Bytes& values, Reduction reduction) const {
        const auto put = [&] [[gnu::always_inline]] (u32 at, u32 place, u32 bytes) {
            if (at + bytes <= block->shared_memory.size())
                combine(reduction, box, &block->shared_memory[at], &values[place], bytes);
        };
        if (!box.rank) return put(offset, 0, box.bytes());
        const u32 size = box.map.bytes_a_chunk();
        box.for_each_chunk(offset, [&](u32 at, u32 place) {
            size == CHUNK_BYTES ? put(at, place, CHUNK_BYTES) : put(at, place, size);
        });
    }
};

inline std::vector<Landing> landings_of(const BulkCopy& copy, Site site) {
    const u32 named = copy.mbarrier >> RANK_SHIFT;
    const u32 ranks = copy.is_multicast ? copy.blocks : 1 << block_at(copy.to, site).rank;
    std::vector<Landing> landings;
    for_each_lane(ranks, [&](u32 rank) {
        const u32 signalled = !copy.is_multicast     ? named
                              : copy.may_signal_peer ? (rank & ~1) | (named & 1)
                                                     : rank;
        if (signalled >> copy.may_signal_peer != rank >> copy.may_signal_peer)
            refuse(site, "copies to block {} of its cluster, with an mbarrier in block {}", rank,
                   named);
        const u32 mbarrier = signalled << RANK_SHIFT | offset_of(copy.mbarrier);
        landings.push_back({&block_at(rank << RANK_SHIFT, site), offset_of(copy.to),
                            Recipient::at(mbarrier, site)});
    });
    return landings;
}

inline void load_in_bulk(const BulkCopy& copy, const Box& box, const Origin& origin) {
    const std::vector<Landing> landings = landings_of(copy, origin.site);
    if (landings.empty()) return;
    spans_of_copies[origin.site] = box.rank ? box.map.swizzle().span : 0;
    for (const Landing& landing : landings)
        landing.claim(box, {origin, landing.stamp(origin), copy.reduction ? REDUCE : WRITE});
    const auto* given = static_cast<const u8*>(copy.values);
    const auto values = std::make_shared<Bytes>(given, given + (given ? copy.bytes : 0));
    const Stamp reader = landings[0].stamp(origin);
    for (const Landing& landing : landings)
        start_in_line(landing.recipient.line(), [=, from = copy.from, reduction = copy.reduction] {
            if (const RangeAccess access(origin, reader, READ); values->empty())
                *values = is_shared(from) ? read_shared(box, block_at(from, origin.site),
                                                        offset_of(from), access)
                                          : read_global(box, access);
            landing.fill(box, *values, reduction);
            const VectorClock past = joined(origin.past, end_of(landing.stamp(origin)));
            landing.recipient.tell({0, -int(box.bytes())}, past, origin.site);
        });
}

inline std::function<void()> once(std::function<void()> step) {
    return [left = std::make_shared<decltype(step)>(std::move(step))] {
        if (*left) std::exchange(*left, nullptr)();
    };
}

// CuTe DSL has all lanes of a warp issue the same store. That is no race, and takes one copy.
inline const RepeatedStore& as_one_store(RepeatedStore mine) {
    constexpr u32 MOST_KEPT = 32;
    std::vector<RepeatedStore>& stores = self->warp->stores;
    for (const RepeatedStore& other : stores)
        if (other.issued.site == mine.issued.site && other.to == mine.to &&
            other.from == mine.from && other.coordinates == mine.coordinates &&
            !follows(other.issued, false))
            return other;
    if (stores.size() == MOST_KEPT) stores.erase(stores.begin());
    return stores.emplace_back(std::move(mine));
}

inline void store_in_bulk(const BulkCopy& copy, const Box& box, const Origin& origin) {
    const auto values = std::make_shared<Bytes>();
    const auto read = [=, block = &block_at(copy.from, origin.site),
                       offset = offset_of(copy.from)] {
        *values = read_shared(box, *block, offset, {origin, origin.stamp_at_wait(), READ});
    };
    const auto write = [=, reduction = copy.reduction] {
        RangeAccess access(origin, origin.stamp_at_wait(), reduction ? REDUCE : WRITE);
        box.for_each_row(true, [&](u64 address, u32 place, u32 bytes) {
            if (u8* to = access.claim_global(address, &(*values)[place], bytes))
                combine(reduction, box, to, &(*values)[place], bytes);
        });
    };
    RepeatedStore store{origin.stamp_at_wait(),          copy.to,    copy.from,
                        std::to_array(copy.coordinates), once(read), once(write)};
    if (copy.rank && !copy.reduction) store = as_one_store(std::move(store));
    if (is_lucky()) return store.read(), store.write();
    start(BULK_READS, store.read);
    start(BULK_WRITES, store.write);
}

}  // namespace kettle

extern "C" void kettle_copy_in_bulk(const BulkCopy& copy, Site site) {
    using namespace kettle;
    keep_in_step(site);
    const bool stores = !is_shared(copy.to);
    const Box box = box_of(copy, stores ? copy.to : copy.from, stores, site);
    const u32 alignment = copy.rank ? 128 : copy.values ? copy.bytes : 16;
    require_alignment(stores ? copy.from : copy.to, alignment, stores ? READ : WRITE, site);
    (stores ? store_in_bulk : load_in_bulk)(copy, box, Origin::here(site));
}
