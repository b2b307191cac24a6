// Common ways to share work among blocks and lanes. idioms.py has the first of them in Triton.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>

#include "litmus.h"

#define VOLATILE(word) (*(volatile unsigned*)&(word))
#define EACH(at) for (int at = T; at < N; at += blockDim.x)

LITMUS(sum_then_ticket, 4, 256) {
    __shared__ unsigned ticket;
    EACH(at) atomicAdd(s->staged + at, x[at] / 4);
    __syncthreads();
    if (T == 0) {
        if (how == 0) __threadfence();
        ticket = atomicAdd(&s->counter, 1);
    }
    __syncthreads();
    if (ticket == 3)
        EACH(at) out[at] = how == 2 ? atomicAdd(s->staged + at, 0) : atomicExch(s->staged + at, 0);
}

LITMUS(cleared_first, 4, 256) {
    if (B == 0) {
        if (how == 2) EACH(at) atomicExch(out + at, 0);
        if (how != 2) EACH(at) out[at] = 0;
        __syncthreads();
        if (T == 0 && how == 0) __threadfence();
        if (T == 0) atomicExch(s->flags, 1);
    }
    while (!VOLATILE(s->flags[0])) continue;
    __threadfence();
    if (how == 3) out[I] = x[I];
    if (how != 3) EACH(at) atomicAdd(out + at, x[at] / 4);
}

LITMUS(used_twice, 4, 256) {
    if (how == 0) s->staged[I] = x[I];
    if (how == 1) atomicAdd(s->staged + I, x[I]);
    if (how == 2) EACH(at) out[at] = -1;
    __syncthreads();
    if (how == 0) s->staged[I] = fmaxf(s->staged[I], -99);
    if (how == 1 && s->staged[I] > 99) s->flags[0] = 1;
    __syncthreads();
    if (B == 3) EACH(at) out[at] = how == 2 ? x[at] : s->staged[at];
}

LITMUS(two_steps, 4, 256) {
    __shared__ unsigned to, from;
    if (T == 0 && how == 0) to = atomicAdd(&s->counter, 1), from = atomicAdd(&s->unrelated, 1);
    if (T == 0 && how != 0) to = from = VOLATILE(s->counter);
    if (T == 0 && how == 1) atomicExch(&s->counter, to + 1);
    if (T == 0 && how == 2) atomicCAS(&s->counter, to, to + 1);
    __syncthreads();
    out[to * 256 + T] = x[from * 256 + T];
}

PROGRAM(scatter) { s->staged[atomicAdd(&s->counter, 1)] = x[I]; }
PROGRAM(collect) { out[I] = s->staged[atomicAdd(&s->unrelated, 1)]; }
HOST(two_launches) {
    Scratch* s = new_scratch();
    scatter_kernel<<<4, 256>>>(x, out, s, 0);
    collect_kernel<<<4, 256>>>(x, out, s, 0);
}

LITMUS(home_made_lock, 4, 256) {
    if (T == 0) {
        while (how ? VOLATILE(s->lock) : atomicExch(&s->lock, 1)) continue;
        if (how) VOLATILE(s->lock) = 1;
        __threadfence();
    }
    __syncthreads();
    EACH(at) out[at] += x[at] / 4;
    __syncthreads();
    if (T == 0) __threadfence(), VOLATILE(s->lock) = 0;
}

// Each block counts those before it.
LITMUS(look_back, 8, 128) {
    __shared__ unsigned before;
    volatile unsigned *states = s->flags, *parts = s->flags + 8, *totals = s->flags + 16;
    if (T == 0) {
        parts[B] = 1, __threadfence(), states[B] = 1;
        unsigned sum = 0, state = 0;
        for (int other = B - 1; other >= 0 && state != 2; --other) {
            while (!(state = states[other])) continue;
            __threadfence();
            sum += state == 2 ? totals[other] : parts[other];
        }
        totals[B] = sum + 1;
        if (how == 0) __threadfence();
        states[B] = 2, before = sum;
    }
    __syncthreads();
    out[before * 128 + T] = x[I];
}

// Each block takes down the flag that it has waited for, and one that stays up spoils the result.
LITMUS(flags_taken_down, 4, 256) {
    if (T) return;
    if (B) {
        while (!(how ? atomicAdd(s->flags + B - 1, 0) : VOLATILE(s->flags[B - 1]))) continue;
        VOLATILE(s->flags[B - 1]) = 0;
    }
    __threadfence();
    VOLATILE(s->flags[B]) = 1;
    if (B == 3)
        for (int at = 0; at < N; ++at) out[at] = x[at] + VOLATILE(s->flags[at % 3]);
}

PROGRAM(grid_rounds) {
    float value = x[I];
    for (int round = 0; round < 2; ++round) {
        s->staged[I] = value;
        cooperative_groups::this_grid().sync();
        value = how == 2 ? __ldg(s->staged + N - 1 - I) : s->staged[N - 1 - I];
        if (how != 1) cooperative_groups::this_grid().sync();
    }
    out[I] = value;
}
HOST(grid_rounds) {
    Scratch* s = new_scratch();
    void* arguments[] = {&x, &out, &s, parameters};
    cudaLaunchCooperativeKernel((void*)grid_rounds_kernel, 4, 256, arguments);
}

LITMUS(between_lanes, 4, 256) {
    __shared__ float tile[256];
    __shared__ volatile int other[256];
    tile[T] = x[I];
    if (how == 1) other[T] = 1;
    if (how == 2) s->staged[I] = __activemask();
    DO("");
    float value = how == 0 ? ((volatile float*)tile)[T ^ 1] : how < 3 ? tile[T ^ 1] : x[I];
    if (how >= 3) value = __shfl_xor_sync(0xFFFF << (how == 3 ? T & 16 : 0), value, 1);
    out[I ^ 1] = value;
}

LITMUS(half_warps, 4, 256) {
    __shared__ float tile[256];
    tile[T] = x[I];
    if (how == 2 && T & 16) return;
    __syncwarp(0xFFFF << (T & 16));
    if (how == 2) out[I] = tile[T];
    out[I ^ (how ? 16 : 8)] = tile[T ^ (how ? 16 : 8)];
}

// Block 0 fills a slot and block 1 empties it. Then block 2 uses it, on a bare flag.
LITMUS(slot_used_again, 3, 32) {
    while (VOLATILE(s->counter) != B) continue;
    __threadfence();
    if (B != 1) EACH(at) s->staged[at] = x[at] * (B + 1) / 4;
    if (B != 0) EACH(at) atomicAdd(out + at, s->staged[at]);
    __syncwarp();
    if (B == 0) __threadfence();
    if (T == 0) VOLATILE(s->counter) = B + 1;
}

LITMUS(group_of_warps, 4, 256) {
    namespace cg = cooperative_groups;
    __shared__ float tile[256];
    const auto group = cg::tiled_partition<128>(cg::this_thread_block());
    tile[T] = x[I] * cg::reduce(group, 1, cg::plus<int>()) / 128;
    group.sync();
    out[I ^ (how ? 128 : 64)] = tile[T ^ (how ? 128 : 64)];
}

LITMUS(fetched_twice, 4, 256) {
    __shared__ float tile[256];
    for (int at : {T, T ^ 64})
        DO("cp.async.ca.shared.global [%0], [%1], 4;", SHARED(tile + at), "l"(x + B * 256 + at));
    DO("cp.async.wait_all;");
    __syncthreads();
    out[I] = tile[T];
}
