// Blocks and warps that hand data to each other. orders.py has the same programs in Triton.
#include <cooperative_groups.h>

#include "litmus.h"

__device__ unsigned acquired(unsigned* flag) {
    unsigned value;
    asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(value) : "l"(flag) : "memory");
    return value;
}

LITMUS(tickets, 4, 256) {
    __shared__ unsigned row;
    if (T == 0) row = atomicAdd(&s->counter, 1);
    __syncthreads();
    out[row * 256 + T] = x[how == 1 ? I : row * 256 + T];
}

LITMUS(gather, 4, 256) {
    __shared__ unsigned ticket;
    if (how == 4 && T == 0) __threadfence(), ticket = atomicAdd(&s->counter, 1), __threadfence();
    s->staged[I] = x[I];
    if (how != 5) __syncthreads();
    if (how != 2 && how != 4 && T == 0) {
        if (how != 3) __threadfence();
        ticket = atomicAdd(&s->counter, 1);
        if (how != 3) __threadfence();
    }
    __syncthreads();
    if (how == 1 || how == 2 ? B == 3 : ticket == 3)
        for (int at = T; at < N; at += 256) out[at] = s->staged[at];
}

LITMUS(hand_over, 4, 256) {
    volatile float* staged = s->staged;
    if (how == 4 && T == 0) __threadfence(), atomicExch(s->flags + B, 1);
    staged[I] = x[I];
    __syncthreads();
    if (T == 0) {
        if (how != 1) __threadfence();
        if (how != 4 && (how != 5 || B != 1)) atomicExch(s->flags + B, 1);
        if (B && how == 1)
            while (!atomicAdd(s->flags + B - 1, 0)) continue;
        else if (B && how == 3)
            atomicAdd(&s->unrelated, 1), __threadfence();
        else if (B && how != 2)
            while (!acquired(s->flags + B - 1)) continue;
    }
    __syncthreads();
    if (B) out[I - 256] = how == 2 ? staged[I - 256] : s->staged[I - 256];
    if (B == 3) out[I] = x[I];
}

LITMUS(sum, 4, 256) {
    const bool locks = how == 3 || how == 4;
    if (locks && T == 0) {
        while (atomicCAS(&s->lock, 0, 1)) continue;
        if (how == 3) __threadfence();
    }
    __syncthreads();
    for (int at = T; at < N; at += 256) {
        if (how == 5 && B == 0) out[at] = 0;
        if (how == 0 || how == 5) atomicAdd(out + at, x[at] / 4);
        else if (how == 2) ((volatile float*)out)[at] = ((volatile float*)out)[at] + x[at] / 4;
        else out[at] += x[at] / 4;
    }
    __syncthreads();
    if (locks && T == 0) {
        if (how == 3) __threadfence();
        atomicExch(&s->lock, 0);
    }
}

LITMUS(grid_barrier_by_hand, parameters[0] == 2 ? 5000 : 32, 32) {
    if (I < N) s->staged[I] = x[I];
    __syncthreads();
    if (T == 0) {
        __threadfence();
        atomicAdd(&s->counter, 1);
        while (acquired(&s->counter) < gridDim.x - (how == 1)) continue;
    }
    __syncthreads();
    if (I < N) out[N - 1 - I] = s->staged[N - 1 - I];
}

LITMUS(between_warps, 4, 256) {
    s->staged[I] = x[I];
    if (how == 0) __syncthreads();
    out[I ^ 255] = s->staged[I ^ 255];
}

LITMUS(last_store, 4, 256) {
    for (int at = T; at < N; at += 256) {
        const float value = how == 0 || B == 3 ? x[at] : 0;
        if (how == 2) atomicExch(out + at, value); else out[at] = value;
    }
}

// Triton cannot say the rest.

LITMUS(plain_spin, 2, 512) {
    if (B == 0) {
        s->staged[T] = x[T];
        __syncthreads();
        if (T == 0) __threadfence(), atomicExch(s->flags, 1);
    } else {
        if (T == 0) {
            for (unsigned flag = 0; how && !flag;)
                asm volatile("ld.global.ca.u32 %0, [%1];" : "=r"(flag) : "l"(s->flags));
            while (!how && !*(volatile unsigned*)s->flags) continue;
            __threadfence();
        }
        __syncthreads();
        out[T] = s->staged[T], out[I] = x[I];
    }
}

// Warp 0 hands a tile to warp 1, while warp 2 takes no part.
LITMUS(named_barriers, 32, 96) {
    __shared__ float tile[32];
    if (T < 32) {
        if (how == 3) DO("bar.arrive 1, 64;");
        tile[T] = x[B * 32 + T];
        if (how != 3) DO("bar.arrive 1, %0;", "r"(how == 2 ? 96 : 64));
    } else if (T < 64) {
        DO("bar.sync %0, %1;", "r"(how == 1 ? 2 : 1), "r"(how == 2 ? 96 : 64));
        out[B * 32 + T - 32] = tile[T - 32];
    }
}

LITMUS(neighbours_memory, 4, 256, __cluster_dims__(2)) {
    __shared__ float tile[256];
    tile[T] = x[I];
    if (how == 1) __syncthreads(); else meet_cluster();
    const float* theirs;
    asm("mapa.u64 %0, %1, %2;" : "=l"(theirs) : "l"(tile), "r"(B % 2 ^ 1));
    out[I ^ 256] = theirs[T];
    if (how != 2) meet_cluster();
}

PROGRAM(cooperative) {
    s->staged[I] = x[I];
    if (how == 1) __syncthreads(); else cooperative_groups::this_grid().sync();
    out[N - 1 - I] = s->staged[N - 1 - I];
}
HOST(cooperative) {
    Scratch* s = new_scratch();
    void* arguments[] = {&x, &out, &s, parameters};
    cudaLaunchCooperativeKernel((void*)cooperative_kernel, 4, 256, arguments);
}

// A right kernel of four rounds, in which one thread or block of one round leaves out a step.
enum Omission { NONE, OWN_BARRIER, RELEASE, ACQUIRE, WAIT, ORDER_OF_STORE_AND_FLAG };
__global__ void relay(const float* x, float* out, Scratch* s, Omission omission, int culprit, int faulty_round) {
    __shared__ float tile[64];
    for (int round = 0; round < 4; ++round) {
        const Omission left_out = B == culprit && round == faulty_round ? omission : NONE;
        const int own = (round * 4 + B) * 64, next = (round * 4 + (B + 1) % 4) * 64;
        tile[T] = x[own + T];
        if (left_out != OWN_BARRIER) __syncthreads();
        const float value = tile[63 - T];
        if (left_out == ORDER_OF_STORE_AND_FLAG && T == 0) __threadfence(), atomicExch(s->flags + own / 64, 1);
        s->staged[own + 63 - T] = value;
        __syncthreads();
        if (T == 0) {
            if (left_out != RELEASE) __threadfence();
            if (left_out != ORDER_OF_STORE_AND_FLAG) atomicExch(s->flags + own / 64, 1);
            while (left_out != WAIT && !*(volatile unsigned*)(s->flags + next / 64)) continue;
            if (left_out != ACQUIRE) __threadfence();
        }
        __syncthreads();
        out[next + T] = s->staged[next + T];
    }
}
HOST(planted) { relay<<<4, 64>>>(x, out, new_scratch(), Omission(parameters[0]), parameters[1], parameters[2]); }
