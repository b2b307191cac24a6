// Fills shared memory, moves one box by a tensor map, and writes out what shared memory then holds.
using u32 = unsigned;
struct alignas(64) Map {
    char bytes[128];
};
struct Job {
    int rank, coordinates[5], direction, offset, bytes;
};

#define COPY(rank, coordinates)                                                                            \
    case rank:                                                                                             \
        asm volatile("{.reg .pred load, store, add; setp.eq.u32 load, %8, 0; setp.eq.u32 store, %8, 1; setp.eq.u32 add, %8, 2;" \
            "@load cp.async.bulk.tensor." #rank "d.shared::cluster.global.mbarrier::complete_tx::bytes [%5], [%6, {" coordinates "}], [%7];" \
            "@store cp.async.bulk.tensor." #rank "d.global.shared::cta.bulk_group [%6, {" coordinates "}], [%5];" \
            "@add cp.reduce.async.bulk.tensor." #rank "d.global.shared::cta.add.bulk_group [%6, {" coordinates "}], [%5];}" \
            :: "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(start + job.offset), "l"(&map), \
               "r"(barrier), "r"(job.direction) : "memory");                                               \
        break;

extern "C" __global__ void run(const __grid_constant__ Map map, const Job job, u32* words) {
    __shared__ alignas(1024) u32 tile[2048];
    __shared__ unsigned long long landed;
    const u32 start = __cvta_generic_to_shared(tile), barrier = __cvta_generic_to_shared(&landed);
    const int* at = job.coordinates;
    for (int index = 0; index < 2048; ++index) tile[index] = words[index];
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;"
                 "mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" :: "r"(barrier), "r"(job.direction ? 0 : job.bytes) : "memory");
    switch (job.rank) {
        COPY(1, "%0") COPY(2, "%0, %1") COPY(3, "%0, %1, %2") COPY(4, "%0, %1, %2, %3") COPY(5, "%0, %1, %2, %3, %4")
    }
    asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
    // A wrong count of bytes must not hang the card.
    u32 has_landed = 0;
    for (int tries = 0; tries < 2000 && !has_landed; ++tries)
        asm volatile("{.reg .pred p; mbarrier.test_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; nanosleep.u32 100;}"
                     : "=r"(has_landed) : "r"(barrier) : "memory");
    for (int index = 0; index < 2048; ++index) words[index] = tile[index];
    words[2048] = has_landed;
}
