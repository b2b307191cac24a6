// The programs for mbarriers, bulk copies, tensor maps and tcgen05. programs.cu includes them.

#define ADDRESS(pointer) u32(__cvta_generic_to_shared(pointer))
#define TEST(opcode, ...) GET32("{.reg .pred p; " opcode "; selp.u32 %0, 1, 0, p;}", __VA_ARGS__)

__device__ void wait(u32 barrier, u32 parity) {
    DO("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}", "r"(barrier), "r"(parity));
}
__device__ void expect(u32 barrier, u32 bytes) {
    DO("mbarrier.arrive.expect_tx.release.cta.shared::cta.b64 _, [%0], %1;", "r"(barrier), "r"(bytes));
}
__device__ void meet_cluster() { DO("fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;"); }

PROGRAM(mbarriers) {
    const u32 count = 3 + t.index % 5;
    u64 state;
    DO("mbarrier.init.shared.b64 [%0], %1;", "r"(shared), "r"(count));
    TEST("mbarrier.test_wait.parity.shared.b64 p, [%1], 1", "r"(shared))
    asm volatile("mbarrier.arrive.noComplete.shared.b64 %0, [%1], 2;" : "=l"(state) : "r"(shared) : "memory");
    GET32("mbarrier.pending_count.b64 %0, %1;", "l"(state))
    DO("mbarrier.expect_tx.relaxed.cta.shared.b64 [%0], 48;", "r"(shared));
    DO("mbarrier.arrive_drop.shared.b64 _, [%0], %1;", "r"(shared), "r"(count - 2));
    TEST("mbarrier.test_wait.shared.b64 p, [%1], %2", "r"(shared), "l"(state))
    DO("mbarrier.complete_tx.relaxed.cta.shared.b64 [%0], %1;", "r"(shared), "r"(t.index % 2 ? 48 : 16));
    TEST("mbarrier.test_wait.shared.b64 p, [%1], %2", "r"(shared), "l"(state))
    if (t.index % 2 == 0) DO("mbarrier.complete_tx.relaxed.cta.shared.b64 [%0], 32;", "r"(shared));
    for (int arrival = 0; arrival < 5; ++arrival) {
        asm volatile("mbarrier.arrive.b64 %0, [%1];" : "=l"(state) : "l"(shared_cells + t.in_block) : "memory");
        TEST("mbarrier.test_wait.parity.acquire.cta.shared::cta.b64 p, [%1], 0", "r"(shared))
    }
    DO("mbarrier.inval.shared.b64 [%0]; mbarrier.init.shared.b64 [%0], 1;", "r"(shared));
    for (int round = 0; round < 2; ++round) {
        DO("cp.async.ca.shared.global [%0+8], [%1], 8;", "r"(shared), "l"(t.operands + 17 * 256 + t.index + round));
        if (round) DO("cp.async.mbarrier.arrive.shared.b64 [%0]; mbarrier.arrive.shared.b64 _, [%0];", "r"(shared));
        else DO("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];", "r"(shared));
        wait(shared, round);
        GET64("ld.shared.u64 %0, [%1+8];", "r"(shared))
    }
}

#define REDUCE_TO_GLOBAL(opcode, table)                                                                  \
    global[0] = t.operand(table, 0), global[1] = t.operand(table, 1), own[2] = t.operand(table, 2), own[3] = t.operand(table, 0); \
    DO("fence.proxy.async; cp.reduce.async.bulk.global.shared::cta.bulk_group." opcode " [%0], [%1+16], 16;"  \
       "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;", "l"(global), "r"(shared));             \
    t.put(((volatile u64*)global)[0] * 3 + ((volatile u64*)global)[1]);

PROGRAM(bulk_copies) {
    u64* own = shared_cells[t.in_block].words;
    const u64* source = t.operands + 16 * 256 + t.index * 2;
    DO("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async.shared::cta; cp.async.bulk.prefetch.L2.global [%1], 16;", "r"(shared), "l"(source));
    expect(shared, 16);
    DO("cp.async.bulk.shared::cta.global.mbarrier::complete_tx::bytes [%0+16], [%1], 16, [%0];", "r"(shared), "l"(source));
    wait(shared, 0);
    t.put(own[2]);
    DO("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1+16], 16; cp.async.bulk.commit_group;"
       "cp.async.bulk.wait_group.read 0; cp.async.bulk.wait_group 0;", "l"(global), "r"(shared));
    t.put(((volatile u64*)global)[1]);
    REDUCE_TO_GLOBAL("add.f32", 0) REDUCE_TO_GLOBAL("add.noftz.f16", 2) REDUCE_TO_GLOBAL("add.noftz.bf16", 3)
    REDUCE_TO_GLOBAL("max.f16", 2) REDUCE_TO_GLOBAL("min.bf16", 3) REDUCE_TO_GLOBAL("min.s32", 4)
    REDUCE_TO_GLOBAL("add.u64", 4) REDUCE_TO_GLOBAL("inc.u32", 4) REDUCE_TO_GLOBAL("dec.u32", 4) REDUCE_TO_GLOBAL("xor.b64", 4)
}

PROGRAM(copies_in_a_cluster, __cluster_dims__(2, 2, 1)) {
    __shared__ alignas(16) u64 landed[64][2];
    u64 *own = shared_cells[t.in_block].words, *mine = landed[t.in_block];
    const u32 rank = t.index / 64, step = (rank + 1) % 4 - rank << 24, place = ADDRESS(mine);
    DO("mbarrier.init.shared.b64 [%0], 1; fence.mbarrier_init.release.cluster;", "r"(shared));
    own[2] = t.integer(0), own[3] = t.integer(1);
    for (int round = 0; round < 6; ++round) {
        meet_cluster();
        if (round == 0)
            DO("cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%0], [%1+16], 16, [%2];",
               "r"(place + step), "r"(shared), "r"(shared + step));
        if (round == 1)
            DO("cp.reduce.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes.add.u32 [%0], [%1+16], 16, [%2];",
               "r"(place + step), "r"(shared), "r"(shared + step));
        if (round == 2)
            DO("red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.max.s32 [%0+4], %1, [%2];",
               "r"(place + step), "r"(u32(t.integer(2))), "r"(shared + step));
        if (round == 3)
            DO("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0+8], {%1, 7}, [%2];",
               "r"(place + step), "r"(u32(t.integer(3))), "r"(shared + step));
        if (round == 4 && rank == 2)
            DO("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], [%1], 16, [%2], %3;",
               "r"(place), "l"(t.operands + 18 * 256 + t.in_block * 2), "r"(shared), "h"(u16(0b1011)));
        if (round == 5) DO("fence.release.sync_restrict::shared::cta.cluster; mbarrier.arrive.relaxed.cluster.shared::cluster.b64 _, [%0];", "r"(shared + step));
        else expect(shared, round == 2 ? 4 : round == 3 ? 8 : round == 4 && rank == 2 ? 0 : 16);
        wait(shared, round % 2);
        DO("fence.proxy.async::generic.acquire.sync_restrict::shared::cluster.cluster;");
        t.put(mine[0]), t.put(mine[1]);
    }
    meet_cluster();
}

// A map of 8 rows of 128 bytes, as Triton makes one. tensor_copies.py tries the driver's.
struct alignas(128) Map {
    u64 words[16];
};
__device__ Map maps[4];
#define REPLACE(field, operands, ...) DO("tensormap.replace.tile." field " [%0], " operands ";", "r"(ADDRESS(&draft)), ##__VA_ARGS__)

PROGRAM(maps_made_in_a_kernel) {
    __shared__ Map draft;
    __shared__ alignas(1024) u64 tile[64];
    Map* map = maps + t.index / 64;
    for (int word = 0; word < 4; ++word) global[word] = t.integer(word);
    if (t.in_block == 0) {
        draft = {};
        DO("mbarrier.init.shared.b64 [%0], 1;", "r"(shared));
        REPLACE("global_address.shared::cta.b1024.b64", "%1", "l"(global));
        REPLACE("rank.shared::cta.b1024.b32", "1");
        REPLACE("elemtype.shared::cta.b1024.b32", "3");
        REPLACE("swizzle_mode.shared::cta.b1024.b32", "2");
        REPLACE("box_dim.shared::cta.b1024.b32", "0, 16");
        REPLACE("box_dim.shared::cta.b1024.b32", "1, 8");
        REPLACE("global_dim.shared::cta.b1024.b32", "0, 28");
        REPLACE("global_dim.shared::cta.b1024.b32", "1, %1", "r"(13 + blockIdx.x));
        REPLACE("global_stride.shared::cta.b1024.b64", "0, 128");
        REPLACE("element_stride.shared::cta.b1024.b32", "0, 1");
        REPLACE("element_stride.shared::cta.b1024.b32", "1, 1");
    }
    DO("fence.proxy.async;");
    __syncthreads();
    if (t.in_block < 16) t.put(t.in_block && t.in_block < 8 ? draft.words[t.in_block] : 0); else t.put(0);
    if (t.in_block < 32)
        DO("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
           "fence.proxy.tensormap::generic.acquire.gpu [%0], 128; prefetch.tensormap [%0];", "l"(map), "r"(ADDRESS(&draft)));
    if (t.in_block == 0) {
        expect(shared, 512);
        DO("cp.async.bulk.prefetch.tensor.2d.L2.global [%1, {0, 0}];"
           "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {16, 7}], [%2];",
           "r"(ADDRESS(tile)), "l"(map), "r"(shared));
        wait(shared, 0);
        DO("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {0, 0}], [%0];"
           "cp.reduce.async.bulk.tensor.2d.global.shared::cta.max.tile.bulk_group [%1, {4, 9}], [%0];"
           "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;", "r"(ADDRESS(tile)), "l"(map));
    }
    __syncthreads();
    t.put(tile[t.in_block]);
    for (int word = 0; word < 4; ++word) t.put(((volatile u64*)global)[word]);
}

// A launch of four blocks has none to cancel, and this one keeps its registers.
PROGRAM(launch_control, __maxnreg__(64)) {
    t.put(1);
#if __CUDA_ARCH__ >= 1000
    DO("mbarrier.init.shared.b64 [%0], 1; setmaxnreg.dec.sync.aligned.u32 64;", "r"(shared));
    expect(shared, 16);
    DO("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%0+16], [%0];", "r"(shared));
    wait(shared, 0);
    GET32("{.reg .b128 got; .reg .pred p; ld.shared.b128 got, [%1+16];"
          "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, got; selp.u32 %0, 1, 0, p;"
          "@p clusterlaunchcontrol.query_cancel.get_first_ctaid.v4.b32.b128 {%0, _, _, _}, got;"
          "@p clusterlaunchcontrol.query_cancel.get_first_ctaid::y.b32.b128 %0, got;}", "r"(shared))
#endif
}

// Small whole numbers, so that any order of the sum gives the same. An H100 uses plain arithmetic.
__device__ int whole(int row, int k) { return (row * 7 + k * k + row * k) % 5 - 2; }
__device__ u32 exponent(int row, int block) { return (row + 2 * block) % 3; }
__device__ u64 described(const void* rows, u32 next_chunk) {
    return ADDRESS(rows) >> 4 & 0x3FFF | next_chunk / 16 << 16 | 8ull << 32 | 1ull << 46;
}
#define MMA(opcode, operands, ...) \
    DO("{.reg .pred p; setp.ne.u32 p, %0, 0; tcgen05.mma.cta_group::1." opcode " [%1], " operands ", p;}", __VA_ARGS__)

PROGRAM(tensor_core) {
    const int row = t.in_block;
    float halves[8] = {}, nibbles[8] = {};
#if __CUDA_ARCH__ >= 1000
    // The first 128 rows are A's, and the rest B's.
    __shared__ alignas(128) __half f16[2][136][8];
    __shared__ alignas(128) unsigned char fp4[2][136][16], scales[2][32][16];
    __shared__ u32 start;
    for (int r = row; r < 136; r += 64) {
        const auto code = [&](int k) { return (whole(r, k) < 0) * 8 + abs(whole(r, k)) * 2; };
        for (int k = 0; k < 16; ++k) f16[k / 8][r][k % 8] = whole(r, k);
        for (int k = 0; k < 32; ++k) fp4[k / 16][r][k % 16] = code(2 * k) | code(2 * k + 1) << 4;
    }
    for (int r = row; r < 256; r += 64)
        for (int block = 0; block < 4; ++block) scales[r / 128][r % 32][r % 128 / 32 * 4 + block] = 0x38 + 8 * exponent(r, block);
    const u32 barrier = ADDRESS(shared_cells);
    if (row == 0) DO("mbarrier.init.shared.b64 [%0], 1;", "r"(barrier));
    if (row < 32)
        DO("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 64;"
           "tcgen05.relinquish_alloc_permit.cta_group::1.sync.aligned;", "r"(ADDRESS(&start)));
    DO("fence.proxy.async;");
    __syncthreads();
    const u32 own = start + (row / 32 << 21);
    DO("tcgen05.st.sync.aligned.32x32b.x2.b32 [%0+40], {%1, %1}; tcgen05.wait::st.sync.aligned;"
       "tcgen05.fence::before_thread_sync;", "r"(own), "f"(float(row)));
    __syncthreads();
    if (row == 0) {
        const u32 chunk = 136 * 16, shape = 1 << 17 | 8 << 24, of_f16 = shape | 1 << 4, of_fp4 = shape | 1 << 7 | 1 << 10;
        DO("tcgen05.cp.cta_group::1.128x256b [%0+16], %1; tcgen05.cp.cta_group::1.128x256b [%0+24], %2;"
           "tcgen05.cp.cta_group::1.32x128b.warpx4 [%0+32], %3; tcgen05.cp.cta_group::1.32x128b.warpx4 [%0+36], %4;", "r"(start),
           "l"(described(f16, chunk)), "l"(described(fp4, chunk)), "l"(described(scales[0], 0)), "l"(described(scales[1], 0)));
        const u64 b_f16 = described(f16[0][128], chunk), b_fp4 = described(fp4[0][128], chunk);
        MMA("kind::f16", "%2, %3, %4, {%5, %5, %5, %5}", "r"(0), "r"(start), "l"(described(f16, chunk)), "l"(b_f16), "r"(of_f16), "r"(0));
        MMA("kind::f16", "[%1+16], %2, %3", "r"(1), "r"(start), "l"(b_f16), "r"(of_f16));
        MMA("kind::mxf4nvf4.block_scale.block16", "%2, %3, %4, [%1+24], [%1+28]", "r"(0), "r"(start + 8),
            "l"(described(fp4, chunk)), "l"(b_fp4), "r"(of_fp4));
        MMA("kind::mxf4nvf4.block_scale.scale_vec::4X", "[%1+16], %2, %3, [%1+24], [%1+28]", "r"(1), "r"(start + 8), "l"(b_fp4), "r"(of_fp4));
        DO("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];", "r"(barrier));
    }
    wait(barrier, 0);
    for (int n = 0; n < 8; ++n)
        asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%2]; tcgen05.ld.sync.aligned.32x32b.x1.b32 {%1}, [%2+8];"
                     "tcgen05.wait::ld.sync.aligned;" : "=f"(halves[n]), "=f"(nibbles[n]) : "r"(own + n));
    asm volatile("{.reg .f32 stored; tcgen05.ld.sync.aligned.32x32b.x1.b32 {stored}, [%1+41]; add.f32 %0, %0, stored;}" : "+f"(halves[0]) : "r"(own));
    __syncthreads();
    if (row < 32) DO("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 64;", "r"(start));
#else
    for (int n = 0; n < 8; ++n) {
        halves[n] = n ? 0 : row;
        for (int k = 0; k < 64; ++k) {
            const int product = 2 * whole(row, k) * whole(128 + n, k);
            halves[n] += k < 16 ? product : 0;
            nibbles[n] += product * (1 << exponent(row, k / 16) + exponent(128 + n, k / 16));
        }
    }
#endif
    for (int n = 0; n < 8; ++n) t.put(int(halves[n])), t.put(int(nibbles[n]));
}
