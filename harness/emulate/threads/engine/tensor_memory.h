// Blackwell's tensor memory: its allocation, and the loads and stores of a warp.
#pragma once
#include "collectives.h"
#include "mbarriers.h"

namespace kettle {

// An address has the lane in its upper half, and the column in its lower.
constexpr u32 column_of(u32 address) { return address & 0xFFFF; }
constexpr u32 lane_of(u32 address) { return address >> 16; }

inline void require_columns(const Block& block, u32 end, Site site) {
    if (!block.tensor_memory.since)
        refuse(site, "uses tensor memory, and its block has allocated none");
    if (end > TensorMemory::COLUMNS)
        refuse(site, "uses column {:,} of tensor memory, which has 512", end - 1);
}

// One access to tensor memory, which keeps a history for each 16 lanes of a column.
class ColumnAccess {
    RangeAccess access;
    Site site;
    bool reads;

public:
    ColumnAccess(const Origin& origin, Stamp stamp, Access kind, bool reads)
        : access(origin, stamp, kind), site(origin.site), reads(reads) {}

    // Returns the columns that are to be read as garbage, counted from `column`.
    TensorMemory::Columns record(Block& block, u32 lane, u32 lanes, u32 column, u32 columns) {
        TensorMemory& memory = block.tensor_memory;
        require_columns(block, column + columns, site);
        const auto used = ~TensorMemory::Columns() >> (TensorMemory::COLUMNS - columns) << column;
        // A block that has its SM to itself can come to no harm there.
        if (has_company() && (used & ~memory.allocated).any())
            note(fault_here(FOREIGN_COLUMNS, site));
        TensorMemory::Columns torn;
        History* const histories = &memory.histories[column];
        for (u32 part = lane / 16; part < (lane + lanes) / 16; ++part)
            for (u32 index = 0; index < columns; ++index) {
                History& history = histories[part * TensorMemory::COLUMNS + index];
                if (access.record_as_before(history)) continue;
                const u64 address = TENSOR_WINDOW | part * 16 << 16 | (column + index);
                if (reads && history.write.time < memory.since) note_unset(address);
                if (access.record(history, memory.since, address) && reads) torn[index] = true;
            }
        return shows_stale_values() ? torn : TensorMemory::Columns();
    }

    static bool has_company() {
        return std::min(volume(settings.grid), settings.resident_blocks) > settings.multiprocessors;
    }

private:
    bool has_read_unset = false;

    void note_unset(u64 address) {
        if (!std::exchange(has_read_unset, true)) note(fault_here(UNSET_READ, site, address));
    }
};

// Waits for the whole warp. Returns true in the lane that goes on first, which acts for them all.
inline bool meet_as_warp(Site site) {
    const u64 lanes = kettle_meet(~0u, nullptr, 0, site).lanes;
    return self->lane ==
           (own_block->cluster->descends ? 63 - __builtin_clzl(lanes) : __builtin_ctzl(lanes));
}

inline Block& peer_block(Site site) {
    auto& blocks = own_block->cluster->blocks;
    if (blocks.size() % 2)
        refuse(site, "works on a pair of blocks, in a cluster of {}", blocks.size());
    return blocks[own_block->rank ^ 1];
}

// A pair allocates and frees together.
inline void meet_peer(Site site) {
    TensorMemory &own = own_block->tensor_memory, &peer = peer_block(site).tensor_memory;
    own.past = past_of_self(++now), ++own.meetings, ++progress;
    for (self->awaited = nullptr; peer.meetings < own.meetings;) poll(site, true);
    self->knowledge.add({peer.past, peer.past});
    own_block->has_knowledge = true;
}

inline TensorMemory::Columns first_columns(u32 count, Site site) {
    if (count < 32 || count > TensorMemory::COLUMNS || count & (count - 1))
        refuse(site, "names {:,} columns of tensor memory, not a power of two from 32 to 512",
               count);
    return ~TensorMemory::Columns() >> (TensorMemory::COLUMNS - count);
}

// Once a block has given up allocating, another can start beside it and get the other columns.
inline bool may_follow_another;

inline u32 allocate_columns(u32 count, Site site) {
    TensorMemory& memory = own_block->tensor_memory;
    const auto wanted = first_columns(count, site);
    if (memory.has_given_up) refuse(site, "allocates tensor memory after it has given up doing so");
    if (!memory.since) {
        memory.since = ++now;
        memory.cells.assign(128 * TensorMemory::PITCH, settings.garbage * 0x01010101);
        memory.histories.resize(8 * TensorMemory::COLUMNS);
    }
    const bool is_second = may_follow_another && own_block->index >= settings.multiprocessors;
    for (u32 tried = 0; tried < TensorMemory::COLUMNS; tried += count) {
        const u32 column = is_second ? TensorMemory::COLUMNS - count - tried : tried;
        if ((memory.allocated & wanted << column).any()) continue;
        memory.allocated |= wanted << column, memory.allocated_at = party_of(*self, site);
        return column;
    }
    refuse(site, "waits for ever for {} columns of tensor memory, since its block holds {} of 512",
           count, memory.allocated.count());
}

inline void free_columns(u32 column, u32 count, Site site) {
    TensorMemory& memory = own_block->tensor_memory;
    const auto freed = first_columns(count, site) << column;
    if ((freed & memory.allocated).count() != count)
        refuse(site,
               "frees {} columns of tensor memory from column {}, which its block does not hold",
               count, column);
    if (ColumnAccess::has_company()) {
        const Origin origin = Origin::here(site);
        ColumnAccess(origin, origin.stamp_at_wait(), WRITE, false)
            .record(*own_block, 0, 128, column, count);
        for (u32 lane = 0; lane < 128 && !is_lucky(); ++lane)
            memset(memory.cell(lane, column), settings.garbage, count * 4);
    }
    memory.allocated &= ~freed;
}

// The cells that the running warp loads or stores.
struct WarpCells {
    Fragment fragment;
    u32 lane, column;

    // A warp reaches only its own quarter of the lanes, whichever the address names.
    WarpCells(u32 address, Fragment fragment, Site site)
        : fragment(fragment),
          lane(self->warp->index % 4 * 32 + lane_of(address) % 32),
          column(column_of(address)) {
        if (lane % lanes()) give_up(site, "an access to tensor memory that starts at such a lane");
    }

    u32 lanes() const { return fragment.shape == Fragment::OF_32x32 ? 32 : 16; }

    bool has_halves() const { return fragment.shape == Fragment::OF_16x32x2; }
    u32 columns() const {
        return (has_halves() ? 1 : 32 / lanes()) * fragment.registers << fragment.packs;
    }

    TensorMemory::Columns record(ColumnAccess access) const {
        const auto record_from = [&](u32 start) {
            return access.record(*own_block, lane, lanes(), column + start, columns()) << start;
        };
        return has_halves() ? record_from(0) | record_from(fragment.second_column) : record_from(0);
    }

    // Calls `visit` with the number, the cell and the column of each of the running lane's
    // registers.
    template <class Visit>
    void for_each_register(Visit visit) const {
        const u32 own = self->lane, row = own / 4;
        for (u32 index = 0; index < fragment.registers; ++index) {
            u32 down = own, across = index, skipped = 0;
            switch (fragment.shape) {
            case Fragment::OF_32x32: break;
            case Fragment::OF_16x64:
                down = row + own % 2 * 8, across = own / 2 % 2 + index * 2;
                break;
            case Fragment::OF_16x128:
                down = row + index % 2 * 8, across = own % 4 + index / 2 * 4;
                break;
            case Fragment::OF_16x256:
                down = row + index / 2 % 2 * 8, across = own % 4 * 2 + index % 2 + index / 4 * 8;
                break;
            case Fragment::OF_16x32x2: down = own % 16, skipped = own / 16 * fragment.second_column;
            }
            across = (across << fragment.packs) + skipped;
            visit(index, own_block->tensor_memory.cell(lane + down, column + across), across);
        }
    }
};

inline void check_all_columns_freed(const Block& block) {
    if (block.tensor_memory.allocated.any())
        note({.kind = ILLEGAL,
              .party = block.tensor_memory.allocated_at,
              .reason = "allocates tensor memory that its block does not free before it ends"});
}

}  // namespace kettle

extern "C" void kettle_allocate_columns(u32 result, u32 columns, u32 blocks, Site site) {
    using namespace kettle;
    if (meet_as_warp(site)) {
        const u32 address = allocate_columns(columns, site);
        if (blocks == 2) meet_peer(site);
        kettle_store_4(SHARED_WINDOW | result, &address, site);
    }
    meet_as_warp(site);
}

extern "C" void kettle_free_columns(u32 address, u32 columns, u32 blocks, Site site) {
    using namespace kettle;
    if (meet_as_warp(site)) {
        if (blocks == 2) meet_peer(site);
        free_columns(column_of(address), columns, site);
    }
    meet_as_warp(site);
}

extern "C" void kettle_give_up_allocating() {
    using namespace kettle;
    TensorMemory& memory = own_block->tensor_memory;
    memory.has_given_up = true;
    may_follow_another |= ColumnAccess::has_company() && memory.allocated.any();
}

// The registers are filled at once, since code that reads them waits for them by itself.
extern "C" void kettle_load_columns(u32* registers, u32 address, Fragment fragment, Site site) {
    using namespace kettle;
    static TensorMemory::Columns torn;
    keep_in_step(site);
    const WarpCells cells(address, fragment, site);
    if (meet_as_warp(site)) {
        const Origin origin = Origin::here(site);
        torn = cells.record({origin, origin.stamp_at_wait(), READ, true});
        self->warp->met = ++now;  // The read is the whole warp's.
    }
    cells.for_each_register([&](u32 index, const u32* cell, u32 column) {
        registers[index] = torn[column]     ? settings.garbage * 0x01010101
                           : fragment.packs ? (cell[0] & 0xFFFF) | cell[1] << 16
                                            : cell[0];
    });
}

extern "C" void kettle_store_columns(const u32* registers, u32 address, Fragment fragment,
                                     Site site) {
    using namespace kettle;
    const WarpCells cells(address, fragment, site);
    const bool acts_for_warp = meet_as_warp(site);
    const Origin origin = acts_for_warp ? Origin::here(site) : Origin{};
    require_columns(*own_block, cells.column + fragment.second_column + cells.columns(), site);
    const auto store = [=, values = std::vector(registers, registers + fragment.registers)] {
        if (acts_for_warp) cells.record({origin, origin.stamp_at_wait(), WRITE, false});
        cells.for_each_register([&](u32 index, u32* cell, u32) {
            cell[0] = fragment.packs ? values[index] & 0xFFFF : values[index];
            if (fragment.packs) cell[1] = values[index] >> 16;
        });
    };
    is_lucky() ? store() : start(TENSOR_STORES, store);
}
