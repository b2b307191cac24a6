// mbarriers, bulk copies, tensor maps and dependent launches, as an H100 has them.
#include <cuda.h>

#include <cuda/barrier>

#include "litmus.h"

// Warp 2 fetches sixteen tiles into a ring of two, and the other warps take them out.
LITMUS(ring, 1, 96) {
    __shared__ alignas(128) float tiles[2][64];
    __shared__ unsigned long long full[2], empty[2];
    if (T == 0)
        for (int stage : {0, 1}) set_up(full + stage, 1), set_up(empty + stage, how == 7 ? 65 : how == 8 ? 1 : 64);
    if (how != 9) __syncthreads();
    for (int tile = 0; tile < 16; ++tile) {
        const int stage = tile % 2, parity = tile / 2 % 2;
        if (T == 64) {
            if (how != 6) wait(empty + stage, parity ^ 1);
            expect(full + stage, how == 3 ? 512 : how == 4 ? 128 : 256);
            for (int half : {0, 32}) fetch(tiles[stage] + half, x + tile * 64 + half, 128, full + stage);
        } else if (T < 64) {
            if (how != 1) wait(full + stage, how == 2 ? 0 : parity);
            if (how == 5) arrive(empty + stage);
            out[tile * 64 + T] = ((volatile float*)tiles[stage])[T];
            if (how != 5 && (how != 8 || T == 0)) arrive(empty + stage);
        }
    }
}

// One buffer takes four tiles in turn to a bulk store.
LITMUS(bulk_stores, 1, 256) {
    __shared__ alignas(128) float tile[260];
    float* used = tile + (how == 4);
    for (int start = 0; start < N; start += 256) {
        used[T] = x[start + T];
        if (how != 1) DO("fence.proxy.async.shared::cta;");
        if (how != 2) __syncthreads();
        if (T == 0) {
            DO("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;",
               "l"(out + start), SHARED(used), "r"(how == 5 ? 1020 : 1024));
            if (how != 3) DO("cp.async.bulk.wait_group.read 0;");
        }
        __syncthreads();
    }
}

// Each block takes eight rows of 32 with a swizzle. The last box hangs over the tensor's end.
__device__ void take_box(const CUtensorMap* map, float* out, int how) {
    __shared__ alignas(1024) float tile[12 * 32];
    __shared__ unsigned long long full;
    if (T == 0) set_up(&full, 1);
    DO("fence.proxy.async.shared::cta;");
    __syncthreads();
    if (T == 0) {
        expect(&full, 128 * (how == 2 && B == 3 ? 8 : 12));
        DO("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];",
           SHARED(tile), "l"(map), "r"(how == 4 ? 1 : 0), "r"(B * 8), SHARED(&full));
    }
    wait(&full, 0);
    out[I] = tile[how == 1 ? T : T ^ T / 32 * 4];
}
__global__ void boxes_kernel(const __grid_constant__ CUtensorMap map, float* out, int how) { take_box(&map, out, how); }
__global__ void boxes_by_value(const CUtensorMap map, float* out, int how) { take_box(&map, out, how); }
HOST(boxes) {
    const int how = parameters[0];
    decltype(&cuTensorMapEncodeTiled) encode;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void**)&encode, 12000, cudaEnableDefault, nullptr);
    CUtensorMap map{};
    const cuuint64_t sizes[] = {32, 32}, stride = how == 5 ? 32 + 4 : 128;
    const cuuint32_t box[] = {32, 12}, steps[] = {1, 1};
    encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, (void*)x, sizes, &stride, box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
           CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    (how == 3 ? boxes_by_value : boxes_kernel)<<<4, 256>>>(map, out, how);
}

// Each block of a pair fetches half of a tile for both, twice.
LITMUS(multicast, 2, 256, __cluster_dims__(2)) {
    __shared__ alignas(128) float tile[512];
    __shared__ unsigned long long full;
    if (T == 0) set_up(&full, 1);
    DO("fence.mbarrier_init.release.cluster;");
    for (int round = 0; round < 2; ++round) {
        if (how == 1 + round) __syncthreads(); else meet_cluster();
        if (T == 0) {
            expect(&full, 2048);
            DO("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
               " [%0], [%1], 1024, [%2], %3;", SHARED(tile + B * 256), "l"(x + round * 512 + B * 256), SHARED(&full), "h"(short(3)));
        }
        wait(&full, round);
        out[round * 512 + (I ^ 256)] = tile[I ^ 256];
    }
    meet_cluster();
}

LITMUS(library_barrier, 4, 256) {
    __shared__ alignas(16) float tile[256];
#pragma nv_diag_suppress static_var_with_dynamic_init
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    if (T == 0) init(&barrier, 256);
    __syncthreads();
    cuda::memcpy_async(tile + T, x + I, cuda::aligned_size_t<4>(4), barrier);
    auto token = barrier.arrive();
    if (how == 0) barrier.wait(cuda::std::move(token));
    out[I ^ 255] = tile[T ^ 255];
}

PROGRAM(stage) {
    if (how != 2) DO("griddepcontrol.launch_dependents;");
    s->staged[I] = x[I];
}
PROGRAM(dependent) {
    const float early = x[I];
    if (how == 0) DO("griddepcontrol.wait;");
    out[I] = s->staged[I] / 2 + early / 2;
}
HOST(dependent) {
    Scratch* s = new_scratch();
    stage_kernel<<<4, 256>>>(x, out, s, parameters[0]);
    cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t configuration{4, 256, 0, 0, &overlap, 1};
    cudaLaunchKernelEx(&configuration, dependent_kernel, x, out, s, parameters[0]);
}
