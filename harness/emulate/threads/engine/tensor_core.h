// Blackwell's tensor core, which one thread starts for its block or for a pair of blocks.
//
// It takes copies, products and commits in the order in which they were issued.
#pragma once
#include "matrix_descriptors.h"
#include "tensor_arithmetic.h"
#include "tensor_memory.h"

namespace kettle {

inline SharedMatrix matrix_for_tensor_core(u64 descriptor, Site site) {
    if (descriptor >> 52 & 1) give_up(site, "a matrix descriptor with an absolute leading address");
    switch (const u32 mode = descriptor >> 61) {
    case 0: return SharedMatrix::described_by(descriptor, 16);
    case 1: return SharedMatrix::described_by(descriptor, 128, 32);
    case 2:
    case 4:
    case 6: return SharedMatrix::described_by(descriptor, 256 >> mode / 2);
    default: refuse(site, "has a matrix descriptor with the swizzle mode {}, which is none", mode);
    }
}

// One instruction of the tensor core's.
struct TensorWork {
    Origin origin;
    Block* blocks;
    u32 block_count;

    TensorWork(u32 count, Site site) : blocks(own_block), block_count(count) {
        keep_in_step(site);
        if (count == 2) blocks = std::min(own_block, &peer_block(site));
        origin = Origin::here(site);
        auto& issuers = own_block->cluster->tensor_issuers;
        if (std::ranges::find(issuers, self) == issuers.end()) issuers.push_back(self);
    }

    Stamp stamp() const {
        return origin.stamp(TENSOR_CORE, *origin.thread->warp->block, origin.thread->index);
    }
};

inline void start_in_tensor_core(std::function<void()> work) {
    is_lucky() ? work() : start_in_line(own_block->rank / 2, std::move(work));
}

// The fields of an instruction descriptor.
struct MmaShape {
    u32 m, n;
    Element a_type, b_type, d_type = Element::F32, scale_type;
    bool saturates, negates_a, negates_b, transposes_a, transposes_b;
    u32 a_scale_byte, b_scale_byte;

    MmaShape(const TensorMma& mma, Site site) {
        const auto field = [&](u32 start, u32 width) {
            return mma.instruction >> start & ((1 << width) - 1);
        };
        m = field(24, 5) * 16, n = field(17, 6) * 8;
        a_type = element_of(mma.kind, field(7, 3), site),
        b_type = element_of(mma.kind, field(10, 3), site);
        saturates = field(3, 1), negates_a = field(13, 1), negates_b = field(14, 1);
        transposes_a = field(15, 1), transposes_b = field(16, 1);
        scale_type = field(23, 1) ? Element::UE8M0 : Element::UE4M3;
        a_scale_byte = field(29, 2), b_scale_byte = field(4, 2);
        if (!mma.scale_block)
            d_type = field(4, 2) == 2 ? Element::S32 : field(4, 2) ? Element::F32 : Element::F16;

        const bool has_least_m = m == 64 * mma.blocks && (mma.blocks == 2 || !mma.scale_block);
        if ((m != 128 * mma.blocks && !has_least_m) || !n || n > 256 || n % (8 * mma.blocks))
            refuse(
                site,
                "asks for a product of M = {} and N = {} with cta_group::{}, which tcgen05 lacks",
                m, n, mma.blocks);
        if (field(2, 1)) give_up(site, "a sparse product");
        if (a_type == Element::E2M1_PAIRS && (transposes_a || transposes_b))
            refuse(site, "transposes a matrix of packed fp4, which tcgen05 cannot");
        if (mma.scale_block &&
            (field(31, 1) || std::max(a_scale_byte, b_scale_byte) + k() / mma.scale_block > 4))
            give_up(site, "such scales in an instruction descriptor");
        if ((d_type == Element::S32) != (mma.kind == MmaKind::I8))
            give_up(site, "such a result type in an instruction descriptor");
    }

    static u32 bytes_of(Element type) {
        return type == Element::TF32 ? 4 : type < Element::TF32 ? 2 : 1;
    }
    u32 k() const {
        return a_type == Element::E2M1_PAIRS ? 64 : SharedMatrix::ROW_BYTES / bytes_of(a_type);
    }

private:
    static Element element_of(MmaKind kind, u32 code, Site site) {
        using enum Element;
        const bool is_narrow = kind == MmaKind::F8F6F4 || kind == MmaKind::MXF8F6F4;
        if (is_narrow && code < 2) return code ? E5M2 : E4M3;
        if (is_narrow && code >= 3 && code <= 5) return code == 3 ? E2M3 : code == 4 ? E3M2 : E2M1;
        if (kind == MmaKind::F16 && code < 2) return code ? BF16 : F16;
        if (kind == MmaKind::I8 && code < 2) return code ? S8 : U8;
        if (kind == MmaKind::TF32 && code == 2) return TF32;
        if (kind >= MmaKind::MXF4 && code == 1) return E2M1_PAIRS;
        refuse(site, "has an instruction descriptor whose type {} does not go with its kind", code);
    }
};

// A product, as the tensor core carries it out.
class Multiplication {
    static constexpr u32 ROW = SharedMatrix::ROW_BYTES;

    const TensorMma mma;
    const MmaShape shape;
    const TensorWork work;
    const SharedMatrix a, b;

public:
    Multiplication(const TensorMma& mma, Site site)
        : mma(mma),
          shape(mma, site),
          work(mma.blocks, site),
          a(matrix_for_tensor_core(mma.has_a_in_tensor_memory ? 0 : mma.a, site)),
          b(matrix_for_tensor_core(mma.b, site)) {
        const bool has_padded_values = bits_if_padded(shape.a_type) || bits_if_padded(shape.b_type);
        if (has_padded_values &&
            (mma.has_a_in_tensor_memory || shape.transposes_a || shape.transposes_b))
            give_up(site, "fp4 or fp6 values that are transposed or lie in tensor memory");
        if (lane_of(mma.d) % (uses_half_the_lanes() ? 16 : 128))
            give_up(site, "an accumulator that starts at such a lane");
    }

    void operator()() const {
        RangeAccess shared(work.origin, work.stamp(), READ);
        alignas(64) u8 a_rows[128 * ROW], b_rows[256 * ROW];
        // In a pair each block holds half of B, and its own rows of A and of the result.
        const u32 held = shape.n / mma.blocks;
        for (u32 rank = 0; rank < mma.blocks; ++rank)
            read(b, shared, work.blocks[rank], held, shape.b_type, shape.transposes_b,
                 b_rows + rank * held * ROW);
        for (Block& block : std::span(work.blocks, mma.blocks)) {
            if (!mma.has_a_in_tensor_memory)
                read(a, shared, block, rows(), shape.a_type, shape.transposes_a, a_rows);
            multiply_in(block, a_rows, b_rows);
        }
    }

private:
    u32 rows() const { return shape.m / mma.blocks; }
    bool uses_half_the_lanes() const { return shape.m == 64; }
    // With 64 rows in each block of a pair, the upper lanes take the second half of the columns.
    bool folds_columns() const { return rows() == 64 && mma.blocks == 2; }

    static u32 bits_if_padded(Element type) {
        return type == Element::E2M1 ? 4 : type == Element::E2M3 || type == Element::E3M2 ? 6 : 0;
    }

    static void read(const SharedMatrix& matrix, RangeAccess& access, Block& block, u32 rows,
                     Element type, bool is_transposed, u8* to) {
        if (is_transposed)
            return matrix.read_columns(access, block, 0, rows, to, MmaShape::bytes_of(type));
        matrix.read_rows(access, block, 0, rows, to);
        // Sixteen narrower values lie side by side at the start of their 16 bytes.
        const u32 bits = bits_if_padded(type);
        for (u8* chunk = to; bits && chunk < to + rows * ROW; chunk += 16) {
            u128 packed;
            memcpy(&packed, chunk, 16);
            for (u32 index = 0; index < 16; ++index)
                chunk[index] = packed >> index * bits & ((1 << bits) - 1);
        }
    }

    // Reads `columns` of some lanes, which land `columns` words apart.
    void gather(Block& block, u32 lane, u32 lanes, u32 column, u32 columns, void* to) const {
        const auto torn = ColumnAccess(work.origin, work.stamp(), READ, true)
                              .record(block, lane, lanes, column, columns);
        for (u32 row = 0; row < lanes; ++row)
            memcpy(static_cast<u32*>(to) + row * columns,
                   block.tensor_memory.cell(lane + row, column), columns * 4);
        if (torn.any()) memset(to, settings.garbage, lanes * columns * 4);
    }

    // Each quarter of the lanes has its own rows, and its own copy of the scales.
    void multiply_in(Block& block, u8* a_rows, const u8* b_rows) const {
        const u32 lanes = uses_half_the_lanes() ? 16 : 32, columns = shape.n >> folds_columns();
        const u32 column = column_of(mma.d), scale_columns = (columns + 31) / 32;
        u32 a_scales[128], b_scales[4][256];
        for (u32 quarter = 0; quarter < 4; ++quarter) {
            const u32 lane = quarter * 32 + lane_of(mma.d) % 32,
                      first_row = quarter * lanes % rows();
            if (mma.has_a_in_tensor_memory)
                gather(block, lane, lanes, column_of(mma.a), ROW / 4,
                       a_rows + quarter * lanes * ROW);
            else if (first_row != quarter * lanes)
                memcpy(a_rows + quarter * lanes * ROW, a_rows + first_row * ROW, lanes * ROW);
            if (mma.scale_block) {
                gather(block, lane, 32, column_of(mma.a_scales) + first_row / 32, 1,
                       a_scales + quarter * 32);
                for (u32 index = 0; index < scale_columns; ++index)
                    gather(block, lane, 32, column_of(mma.b_scales) + index, 1,
                           b_scales[quarter] + index * 32);
            }
            ColumnAccess access(work.origin, work.stamp(), WRITE, mma.accumulates);
            if (access.record(block, lane, lanes, column, columns).any())
                memset(block.tensor_memory.cell(lane, column), settings.garbage, columns * 4);
        }
        const auto is_like_first = [&](u32* scales) {
            return !memcmp(scales, b_scales[0], columns * 4);
        };
        const bool is_one_product =
            rows() == 128 && (!mma.scale_block || std::ranges::all_of(b_scales, is_like_first));
        for (u32 quarter = 0; quarter < (is_one_product ? 1 : 4); ++quarter) {
            const auto scales_from = [](u32* words, u32 byte) {
                return reinterpret_cast<u8*>(words) + byte;
            };
            const u8* own_b_rows = b_rows + (folds_columns() ? quarter / 2 * columns * ROW : 0);
            kettle_multiply({
                .core = TensorCore::BLACKWELL,
                .m = is_one_product ? 128 : lanes,
                .n = columns,
                .k = shape.k(),
                .a = {shape.a_type, a_rows + quarter * lanes * ROW, ROW,
                      scales_from(a_scales + quarter * 32, shape.a_scale_byte), 4, shape.negates_a},
                .b = {shape.b_type, own_b_rows, ROW,
                      scales_from(b_scales[quarter], shape.b_scale_byte), 4, shape.negates_b},
                .d_type = shape.d_type,
                .d = block.tensor_memory.cell(quarter * 32 + lane_of(mma.d) % 32, column),
                .d_stride = TensorMemory::PITCH,
                .accumulates = mma.accumulates,
                .saturates = shape.saturates,
                .scale_type = shape.scale_type,
                .scale_block = mma.scale_block,
            });
        }
    }
};

}  // namespace kettle

extern "C" void kettle_start_mma(const TensorMma& mma, Site site) {
    kettle::start_in_tensor_core(kettle::Multiplication(mma, site));
}

extern "C" void kettle_copy_to_columns(u32 address, u64 descriptor, u32 row_bytes, Spread spread,
                                       u32 blocks, Site site) {
    using namespace kettle;
    const SharedMatrix source = matrix_for_tensor_core(descriptor, site);
    if (lane_of(address)) give_up(site, "a copy to tensor memory that starts at such a lane");
    start_in_tensor_core([=, work = TensorWork(blocks, site)] {
        const u32 rows = spread == Spread::ONCE ? 128 : spread == Spread::TO_ALL ? 32 : 64;
        for (Block& block : std::span(work.blocks, blocks)) {
            u8 values[128][SharedMatrix::ROW_BYTES];
            RangeAccess shared(work.origin, work.stamp(), READ);
            source.read_rows(shared, block, 0, rows, values[0], row_bytes);
            ColumnAccess(work.origin, work.stamp(), WRITE, false)
                .record(block, 0, 128, column_of(address), row_bytes / 4);
            for (u32 lane = 0; lane < 128; ++lane) {
                const u32 row =
                    spread == Spread::TO_01_AND_23 ? lane / 64 * 32 + lane % 32 : lane % rows;
                memcpy(block.tensor_memory.cell(lane, column_of(address)), values[row], row_bytes);
            }
        }
    });
}

extern "C" void kettle_commit_mmas(u32 mbarrier, u16 blocks, Site site) {
    using namespace kettle;
    keep_in_step(site);
    const Origin origin = Origin::here(site);
    // Another thread's instructions are done too, if this one knew that they had been issued.
    VectorClock past = origin.past;
    for (const Thread* issuer : own_block->cluster->tensor_issuers) {
        const Block& block = *issuer->warp->block;
        if (block.rank / 2 != own_block->rank / 2) continue;
        const u32 agent = block.index | TENSOR_CORE << AGENT_SHIFT;
        const Time known = known_until(block.index, issuer->index, origin.past);
        past = joined(past, clock_of(actor(agent, issuer->index), known));
    }
    for_each_lane(blocks ? blocks : 1ul << block_at(mbarrier, site).rank, [&](u32 rank) {
        const Recipient recipient = Recipient::at(rank << RANK_SHIFT | offset_of(mbarrier), site);
        start_in_tensor_core([=] { recipient.tell({1}, past, site); });
    });
}
