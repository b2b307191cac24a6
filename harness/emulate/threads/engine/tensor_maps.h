// A tensor map in its real bits, and the box that it describes. tensor_maps.py writes these bits.
#pragma once
#include <algorithm>

#include "async_kernel.h"
#include "swizzles.h"

namespace kettle {

struct TensorMap {
    enum Type : u32 { F32 = 7, F32_FTZ = 8, FOUR_BITS = 11, PADDED_FOUR_BITS, PADDED_SIX_BITS };

    u64 address;
    u32 : 4, last_axis : 3, type : 4, interleave : 2, swizzle_mode : 2, fills_nan : 1, is_tf32 : 1;
    u32 : 2, atomicity : 2;
    u32 low_strides[4], high_strides;  // in 16 bytes
    u32 last_indices[5];
    u32 element_steps : 24;
    u8 box_last_indices[5];

    u32 element_bits() const {
        constexpr u8 BITS[16] = {8, 16, 32, 32, 64, 64, 16, 32, 32, 64, 16, 4, 4, 6};
        return BITS[type];
    }
    u64 stride(u32 axis) const {
        return (u64(high_strides >> (axis - 1) * 4 & 15) << 32 | low_strides[axis - 1]) * 16;
    }
    u32 step(u32 axis) const { return (element_steps >> axis * 3 & 7) + 1; }
    u32 box(u32 axis) const { return box_last_indices[axis] / step(axis) + 1; }
    Swizzle swizzle() const { return {16u << swizzle_mode, atomicity ? 16u + 16 * atomicity : 16}; }
    // How many of a row's bytes lie in each 16 of shared memory.
    u32 bytes_a_chunk() const { return type > FOUR_BITS ? element_bits() * 2 : 16; }
};
static_assert(sizeof(TensorMap) == 64);

// The rows that a copy moves. One with no tensor map has a single row.
struct Box {
    TensorMap map;
    u32 rank;
    int start[5];
    bool picks_rows;
    u32 row_bytes, rows;
    u32 row_pitch;  // in shared memory

    static Box plain(u64 address, u32 bytes) { return {{address}, 0, {}, false, bytes, 1, bytes}; }

    static Box of(const TensorMap& map, const BulkCopy& copy) {
        Box box{map, copy.rank, {}, copy.picks_rows, map.box(0) * map.element_bits() / 8, 1};
        for (u32 axis = 0; axis < 5; ++axis) box.start[axis] = copy.coordinates[axis];
        for (u32 axis = 1; axis < copy.rank; ++axis) box.rows *= map.box(axis);
        if (copy.picks_rows) box.rows = 4;
        const u32 used = box.row_bytes / map.bytes_a_chunk() * 16;
        box.row_pitch = used > map.swizzle().span ? used : map.swizzle().span;
        return box;
    }

    u32 bytes() const { return rows * row_bytes; }
    u32 row_bytes_in_shared() const { return row_bytes / map.bytes_a_chunk() * 16; }

    // Calls `visit` with the address, the place in the box and the size of each part of a row
    // that lies inside the tensor. An H100 stores a row's last 16 bytes whole.
    template <class Visit>
    void for_each_row(bool stores, Visit visit) const {
        if (!rank) return visit(map.address, 0, row_bytes);
        const long bits = map.element_bits(), left = start[0] * bits / 8;
        const long from = left < 0 ? -left : 0, end = (map.last_indices[0] + 1l) * bits / 8 - left;
        const long to = std::min<long>(stores ? end + 15 & ~15 : end, row_bytes);
        for (u32 row = 0; row < rows && from < to; ++row) {
            u64 address = map.address + left + from;
            bool is_inside = true;
            for (u32 axis = 1, rest = row; axis < rank; rest /= map.box(axis++)) {
                const long index = picks_rows
                                       ? start[1 + row]
                                       : start[axis] + long(rest % map.box(axis) * map.step(axis));
                is_inside &= u64(index) <= map.last_indices[axis];
                address += index * map.stride(axis);
            }
            if (is_inside) visit(address, row * row_bytes + from, to - from);
        }
    }

    // Calls `visit` with the offset in shared memory and the place in the box of each 16 bytes.
    template <class Visit>
    void for_each_chunk(u32 offset, Visit visit) const {
        const Swizzle swizzle = map.swizzle();
        const u32 size = map.bytes_a_chunk(), chunks = row_bytes / size;
        for (u32 row = 0, place = 0; row < rows; ++row)
            for (u32 chunk = 0; chunk < chunks; ++chunk, place += size)
                visit(swizzle(offset + row * row_pitch + chunk * 16), place);
    }
};

}  // namespace kettle
