// Programs that are built for a B200, and that no card has run.
#include <cuda.h>

#include "litmus.h"

// Each block stores a box of twelve rows, of which eight lie inside the tensor.
__global__ void clipped_store_kernel(const __grid_constant__ CUtensorMap map, const float* x, int how) {
    __shared__ alignas(128) float tile[12 * 32];
    if (how != 2 || T < 7 * 32) tile[T] = x[I];
    DO("fence.proxy.async.shared::cta;");
    __syncthreads();
    if (T == 0)
        DO("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %1, %2}], [%3];"
           "cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;", "l"(&map), "r"(0), "r"(B), SHARED(tile));
    if (T == 32 && how % 2) ((volatile float*)tile)[8 * 32 - (how == 3)] = 1;
}
HOST(clipped_store) {
    decltype(&cuTensorMapEncodeTiled) encode;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, cudaEnableDefault, nullptr);
    CUtensorMap map{};
    const cuuint64_t sizes[] = {32, 8, 4}, strides[] = {128, 1024};
    const cuuint32_t box[] = {32, 12, 1}, steps[] = {1, 1, 1};
    encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 3, out, sizes, strides, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
           CU_TENSOR_MAP_SWIZZLE_NONE, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    clipped_store_kernel<<<4, 256>>>(map, x, parameters[0]);
}

// A product of tf32 by tcgen05, whose error is added to the copy.
constexpr int STEPS = 4, TILES = 2, ROWS = 128 + 8;  // of A, and then of B
__device__ alignas(16) float factors[TILES * STEPS][2][ROWS][4];

__device__ float factor(int step, int row, int k) { return (step * 5 + row * 3 + k * k) % 7 - 3; }
__global__ void fill() {
    for (int k = 0; k < 8; ++k) factors[B][k / 4][T][k % 4] = factor(B, T, k);
}
__device__ unsigned long long described(float* rows) {
    return __cvta_generic_to_shared(rows) >> 4 | ROWS << 16 | 8ull << 32 | 1ull << 46;
}
__device__ void commit(unsigned long long* barrier) {
    DO("tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [%0];", SHARED(barrier));
}

// Warp 4 fetches, warp 5 multiplies, and the first four take each tile out of tensor memory.
PROGRAM(product) {
    __shared__ alignas(128) float stages[2][2][ROWS][4];
    __shared__ unsigned long long full[2], empty[2], done, taken;
    __shared__ unsigned columns;
    if (T == 0) {
        for (auto* barrier : {full, full + 1, empty, empty + 1, &done}) set_up(barrier, 1);
        set_up(&taken, 128);
    }
    if (T < 32) DO("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], %1;", SHARED(&columns), "r"(how == 9 ? 8 : 32));
    __syncthreads();
    if (T == 0 && how == 11) *(volatile unsigned*)&done = columns;
    __syncthreads();
    for (int tile = 0; tile < TILES; ++tile) {
        if (T == 160 && how != 4) wait(&taken, tile % 2 ^ 1);
        for (int step = tile * STEPS; step < (tile + 1) * STEPS; ++step) {
            const int stage = step % 2, parity = step / 2 % 2;
            if (T == 128) {
                wait(empty + stage, parity ^ 1);
                expect(full + stage, sizeof stages[0]);
                fetch(stages[stage], factors[step], sizeof stages[0], full + stage);
            } else if (T == 160) {
                wait(full + stage, parity);
                if (how == 2) commit(empty + stage);
                const unsigned instruction = 1 << 4 | 2 << 7 | 2 << 10 | 1 << 17 | (how == 7 ? 96 : 128) / 16 << 24;
                DO("{.reg .pred p; setp.ne.u32 p, %4, 0; tcgen05.mma.cta_group::1.kind::tf32 [%0], %1, %2, %3, p;}",
                   "r"(columns), "l"(described(stages[stage][0][0])), "l"(described(stages[stage][0][128])),
                   "r"(instruction), "r"(how == 6 ? 1 : step % STEPS));
                if (how == 1) arrive(empty + stage); else if (how != 2) commit(empty + stage);
            }
        }
        if (T == 160 && how != 10) how == 3 ? arrive(&done) : commit(&done);
        if (T >= 128) continue;
        wait(&done, tile % 2);
        if (how == 5) arrive(&taken);
        for (int column = 0; column < 4; ++column) {
            float error;
            asm volatile("tcgen05.ld.sync.aligned.32x32b.x1.b32 {%0}, [%1];" : "=f"(error) : "r"(columns + (T / 32 << 21) + column));
            for (int k = 0; k < STEPS * 8; ++k)
                error -= factor(tile * STEPS + k / 8, T, k % 8) * factor(tile * STEPS + k / 8, 128 + column, k % 8);
            const int at = tile * 512 + column * 128 + T;
            out[at] = x[at] + error;
        }
        if (how != 5) arrive(&taken);
    }
    __syncthreads();
    if (T < 32 && how != 8) DO("tcgen05.dealloc.cta_group::1.sync.aligned.b32 %0, 32;", "r"(columns));
}
HOST(product) {
    fill<<<TILES * STEPS, ROWS>>>();
    product_kernel<<<1, 192>>>(x, out, nullptr, parameters[0]);
}

// There are more blocks than a GPU holds, and those that run take over the others' work.
LITMUS(work_stealing, 1024, 1024) {
    __shared__ uint4 answer;
    __shared__ unsigned long long answered;
    if (T == 0) set_up(&answered, 1);
    for (int block = B, parity = 0, has_work = 1; has_work; parity ^= 1) {
        __syncthreads();
        if (T == 0) {
            out[block] += x[block];
            expect(&answered, 16);
            DO("clusterlaunchcontrol.try_cancel.async.shared::cta.mbarrier::complete_tx::bytes.b128 [%0], [%1];",
               SHARED(&answer), SHARED(&answered));
        }
        wait(&answered, parity);
        asm volatile("{.reg .b128 got; .reg .pred p; ld.shared.b128 got, [%2];"
                     "clusterlaunchcontrol.query_cancel.is_canceled.pred.b128 p, got; selp.u32 %0, 1, 0, p;"
                     "@p clusterlaunchcontrol.query_cancel.get_first_ctaid::x.b32.b128 %1, got;}"
                     : "=r"(has_work), "+r"(block) : SHARED(&answer) : "memory");
        has_work &= how == 0;
    }
}
