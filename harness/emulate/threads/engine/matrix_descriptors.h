// A matrix in shared memory, as wgmma and tcgen05 describe it. One instruction takes 32 bytes of
// each of its rows.
#pragma once
#include "range_accesses.h"
#include "swizzles.h"

namespace kettle {

struct SharedMatrix {
    static constexpr u32 ROW_BYTES = 32;

    u32 start, leading, stride;
    Swizzle swizzle;

    static SharedMatrix described_by(u64 bits, u32 span, u32 atom = 16) {
        const auto field = [=](u32 shift) { return u32(bits >> shift & 0x3FFF) * 16; };
        return {field(0), field(16), field(32), {span, atom, u32(bits >> 49 & 7)}};
    }

    // Reads `bytes` of each row, where K is the contiguous axis. They land `ROW_BYTES` apart.
    void read_rows(RangeAccess& access, Block& block, u32 first, u32 rows, u8* to,
                   u32 bytes = ROW_BYTES) const {
        const u32 next_chunk = swizzle.span > 16 ? 16 : leading;
        // A swizzle keeps an aligned row's two chunks together, though it may swap them.
        const bool is_in_one_piece =
            bytes == ROW_BYTES && swizzle.span > 16 && (start | stride) % ROW_BYTES == 0;
        for (u32 row = first; row < first + rows; ++row, to += ROW_BYTES) {
            const u32 at = start + row % 8 * swizzle.span + row / 8 * stride;
            if (is_in_one_piece) {
                alignas(ROW_BYTES) u8 both[ROW_BYTES];
                const u32 place = swizzle(at), swap = place & 16;
                access.read_chunk<ROW_BYTES>(block, place - swap, both);
                memcpy(to + swap, both, 16), memcpy(to + (swap ^ 16), both + 16, 16);
                continue;
            }
            for (u32 chunk = 0; chunk < bytes / 16; ++chunk)
                access.read_chunk(block, swizzle(at + chunk * next_chunk), to + chunk * 16);
        }
        compare_with_copy(access);
    }

    // The same where M or N is the contiguous axis.
    void read_columns(RangeAccess& access, Block& block, u32 first, u32 rows, u8* to,
                      u32 element_bytes) const {
        const u32 per_chunk = 16 / element_bytes, chunks = swizzle.span / 16;
        const u32 depth = swizzle.atom == 32 ? 4 : 8;
        const u32 across = chunks > 1 ? leading : stride, down = chunks > 1 ? stride : leading;
        for (u32 row = 0; row < rows; row += per_chunk)
            for (u32 k = 0; k < ROW_BYTES / element_bytes; ++k) {
                const u32 chunk = (first + row) / per_chunk;
                const u32 at = start + chunk % chunks * 16 + chunk / chunks * across +
                               k % depth * swizzle.span + k / depth * down;
                u8 values[16];
                access.read_chunk(block, swizzle(at), values);
                for (u32 index = 0; index < std::min(per_chunk, rows - row); ++index)
                    for (u32 byte = 0; byte < element_bytes; ++byte)
                        to[(row + index) * ROW_BYTES + k * element_bytes + byte] =
                            values[index * element_bytes + byte];
            }
        compare_with_copy(access);
    }

    void compare_with_copy(const RangeAccess& read) const {
        const Stamp copy = read.last_writer();
        if (copy.agent() != MBARRIER) return;
        if (const u32 span = spans_of_copies[copy.site]; span && span != swizzle.span)
            note({OTHER_SWIZZLE, 0, party_of(read.stamp()), party_of(copy), {swizzle.span, span}});
    }
};

}  // namespace kettle
