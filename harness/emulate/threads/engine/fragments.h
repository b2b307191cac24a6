// Which elements of a matrix each lane of a warp holds, and how they get there from memory.
#pragma once
#include "../ptx/matrices.h"
#include "accesses.h"
#include "collectives.h"

namespace kettle {

constexpr u32 WARP_LANES = 32;

struct Cell {
    u32 row, column;
};

inline u32 elements_in_a_lane(WarpFragment it) { return it.rows * it.columns / WARP_LANES; }

// How many neighbours in a row a lane holds together.
inline u32 run_of(WarpFragment it) {
    return it.role == WarpFragment::SUMS ? 2 : std::max(4 / it.element_bytes, 1u);
}

// Calls `visit(index, corner)` for each run of a lane's elements. All 32 lanes' runs of that index
// form a tile of 8 rows at `corner`, with four lanes to a row.
template <class Visit>
void for_each_tile(WarpFragment it, Visit visit) {
    const u32 run = run_of(it),
              height = it.role == WarpFragment::RIGHT ? 8 : std::min(it.rows, 16u);
    u32 index = 0;
    for (u32 top = 0; top < it.rows; top += height)
        for (u32 column = 0; column < it.columns; column += 4 * run)
            for (u32 row = top; row < top + height; row += 8, index += run)
                visit(index, Cell{row, column});
}

// Calls `visit(lane, index, position)` for each lane's runs. Positions count row by row.
template <class Visit>
void for_each_run(WarpFragment it, Visit visit) {
    const u32 run = run_of(it);
    for_each_tile(it, [=] [[gnu::always_inline]] (u32 index, Cell corner) {
#pragma unroll 4
        for (u32 lane = 0; lane < WARP_LANES; ++lane)
            visit(lane, index,
                  (corner.row + lane / 4) * it.columns + corner.column + lane % 4 * run);
    });
}

// The registers that all lanes have brought to one instruction. The first lane to go on may change
// them for the others.
class WarpRegisters {
    u8* start;
    u32 stride;

public:
    WarpRegisters(const void* registers, u32 count, Site site) {
        const Collective& met = kettle_meet(~0u, registers, count * 4, site);
        start = const_cast<u8*>(met.operands), stride = met.stride;
        const Warp& warp = *self->warp;
        is_first = (warp.ready | 1ul << self->lane) == met.lanes;
        for (u32 lane = 0; is_first && lane < WARP_LANES; ++lane)
            if (!met.has(lane) || warp.lanes[lane].site != site) stop_without(lane, site);
    }

    bool is_first;

    template <class T = u32>
    T* of(u32 lane) const {
        return reinterpret_cast<T*>(start + lane * stride);
    }

private:
    [[noreturn]] static void stop_without(u32 lane, Site site) {
        Fault fault = fault_here(PARTIAL_WARP, site);
        fault.figures[0] = lane;
        stop(fault);
    }
};

// The lanes reach memory at one time, so all their earlier accesses come first, and later ones
// after.
inline void meet_whole_warp(Site site) { WarpRegisters(nullptr, 0, site); }

// Which byte of which row of 16 bytes is this byte of a lane's registers.
inline Cell dealt_from(Dealing dealing, bool is_load, u32 lane, u32 byte) {
    const u32 group = lane / 4, member = lane % 4, matrix = byte / 4 * 8, part = byte % 4;
    if (dealing == Dealing::STRAIGHT) return {matrix + group, member * 4 + part};
    if (dealing == Dealing::TRANSPOSED)
        return {matrix + member * 2 + part / 2, group * 2 + part % 2};
    if (is_load) return {byte / 8 * 16 + member * 4 + part, group + matrix % 16};
    return {matrix + member * 2 + part % 2, group + part / 2 * 8};
}

// Calls `move(address, offset, bytes)` for each access of the running lane to a stored fragment.
// 16-bit elements are left in the tiles' own order, which is transposed if the matrix is.
template <class Move>
void for_each_access(WarpFragment it, StoredMatrix matrix, Move move) {
    const u32 run = run_of(it), size = it.element_bytes;
    const Cell own{self->lane / 4, self->lane % 4 * run};
    const auto address_of = [&](u32 row, u32 column) {
        return matrix.address + (u64(row) * matrix.stride + column) * size;
    };
    for_each_tile(it, [&](u32 index, Cell corner) {
        if (matrix.is_transposed && size != 2) {
            for (u32 part = 0; part < run; ++part)
                move(address_of(corner.column + own.column + part, corner.row + own.row),
                     (index + part) * size, size);
            return;
        }
        if (matrix.is_transposed) std::swap(corner.row, corner.column);
        move(address_of(corner.row + own.row, corner.column + own.column), index * size,
             run * size);
    });
}

inline u32 registers_of(WarpFragment it) { return elements_in_a_lane(it) * it.element_bytes / 4; }

}  // namespace kettle

extern "C" void kettle_load_matrices(u64 row, Dealing dealing, u32* registers, u32 count,
                                     Site site) {
    using namespace kettle;
    meet_whole_warp(site);
    u32 own_row[4];
    if (self->lane < count * 8) memcpy(own_row, kettle_load_16(row, site), sizeof own_row);
    const WarpRegisters rows(own_row, 4, site);
    u8* bytes = reinterpret_cast<u8*>(registers);
    const auto deal = [&](Dealing way, u32 together) __attribute__((always_inline)) {
        for (u32 byte = 0; byte < count * 4; byte += together) {
            const Cell from = dealt_from(way, true, self->lane, byte);
            memcpy(bytes + byte, rows.of<u8>(from.row) + from.column, together);
        }
    };
    if (dealing == Dealing::STRAIGHT) return deal(dealing, 4);
    dealing == Dealing::TRANSPOSED ? deal(dealing, 2) : deal(dealing, 1);
}

extern "C" void kettle_store_matrices(u64 row, Dealing dealing, u32* registers, u32 count,
                                      Site site) {
    using namespace kettle;
    u8 own[16];
    memcpy(own, registers, count * 4);
    const WarpRegisters all(own, 4, site);
    if (all.is_first) {
        u8 rows[WARP_LANES][16];
        for (u32 lane = 0; lane < WARP_LANES; ++lane)
            for (u32 byte = 0; byte < count * 4; ++byte) {
                const Cell to = dealt_from(dealing, false, lane, byte);
                rows[to.row][to.column] = all.of<u8>(lane)[byte];
            }
        for (u32 lane = 0; lane < count * 8; ++lane) memcpy(all.of(lane), rows[lane], 16);
    }
    memcpy(own, all.of(self->lane), sizeof own);
    if (self->lane < count * 8) kettle_store_16(row, own, site);
    meet_whole_warp(site);
}

extern "C" void kettle_transpose_matrices(u32* registers, u32 count, Site site) {
    using namespace kettle;
    const WarpRegisters all(registers, count, site);
    const u32 group = self->lane / 4, source = self->lane % 4 * 8 + group / 2;
    for (u32 index = 0; index < count; ++index) {
        const u32 half = index * 2 + group % 2;
        registers[index] = all.of<u16>(source)[half] | u32(all.of<u16>(source + 4)[half]) << 16;
    }
}

extern "C" void kettle_load_fragment(WarpFragment fragment, StoredMatrix matrix, u32* registers,
                                     Site site) {
    using namespace kettle;
    meet_whole_warp(site);
    for_each_access(fragment, matrix, [&](u64 address, u32 offset, u32 bytes) {
        if (matrix.needs_whole_rows && self->lane % 4 == 0)
            require_alignment(address, 16, READ, site);
        memcpy(reinterpret_cast<u8*>(registers) + offset, kettle_load(address, bytes, READ, site),
               bytes);
    });
    const bool transposes = matrix.is_transposed && fragment.element_bytes == 2;
    kettle_transpose_matrices(registers, transposes ? registers_of(fragment) : 0, site);
}

extern "C" void kettle_store_fragment(WarpFragment fragment, StoredMatrix matrix, u32* registers,
                                      Site site) {
    using namespace kettle;
    const bool transposes = matrix.is_transposed && fragment.element_bytes == 2;
    kettle_transpose_matrices(registers, transposes ? registers_of(fragment) : 0, site);
    for_each_access(fragment, matrix, [&](u64 address, u32 offset, u32 bytes) {
        kettle_store(address, reinterpret_cast<u8*>(registers) + offset, bytes, WRITE, site);
    });
    meet_whole_warp(site);
}
