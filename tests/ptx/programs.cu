// Kernels for the instructions that reach memory or other threads, and for those that only
// Blackwell has. An H100 computes the latter in another way: see `blackwell_or`.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp4.h>
#include <cuda_fp8.h>

#include <initializer_list>

using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// What each thread has: its operands from cases.py, its row of results, and memory of its own.
struct Thread {
    const u64* operands;
    u64* results;
    u32 in_block = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
    u32 index = (blockIdx.y * gridDim.x + blockIdx.x) * 64 + in_block;
    u32 count = 0;

    __device__ u64 operand(int table, int which) const { return operands[(table * 4 + which) * 256 + index]; }
    __device__ float f32(int which) const { return __uint_as_float(operand(0, which)); }
    __device__ u32 f16(int which) const { return operand(2, which); }
    __device__ u32 bf16(int which) const { return operand(3, which); }
    __device__ u64 integer(int which) const { return operand(4, which); }
    __device__ void put(u64 value) { results[count++ * 256 + index] = value; }
    __device__ void put_float(float value) { put(__float_as_uint(value)); }
};

struct alignas(32) Cell {
    u64 words[4];
};
__device__ Cell global_cells[256];
__shared__ Cell shared_cells[64];

#define PROGRAM(name, ...)                                                                 \
    __device__ __forceinline__ void name##_body(Thread& t, u64* global, u32 shared);       \
    extern "C" __global__ void __VA_ARGS__ name(const u64* operands, u64* results) {       \
        Thread t{operands, results};                                                       \
        name##_body(t, global_cells[t.index].words, __cvta_generic_to_shared(shared_cells + t.in_block)); \
    }                                                                                      \
    __device__ __forceinline__ void name##_body(Thread& t, u64* global, u32 shared)

#define DO(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define GET(type, letter, text, ...)                                     \
    {                                                                    \
        type result;                                                     \
        asm volatile(text : "=" letter(result) : __VA_ARGS__ : "memory"); \
        t.put(result);                                                   \
    }
#define GET32(...) GET(u32, "r", __VA_ARGS__)
#define GET64(...) GET(u64, "l", __VA_ARGS__)

__constant__ int constants[4] = {3, -5, 7, 11};
__device__ const int* pointer_to_constants = constants + 1;

PROGRAM(loads_and_stores) {
    u64 policy;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    const u64 a = t.integer(0), b = t.integer(1);
    DO("prefetch.global.L2 [%0]; prefetchu.L1 [%0];", "l"(global));
    DO("st.global.cs.v2.u64 [%0], {%1, %2};", "l"(global), "l"(a), "l"(b));
    GET32("ld.global.s8 %0, [%1+1];", "l"(global))
    GET32("ld.global.cg.u8 %0, [%1+3];", "l"(global))
    GET64("ld.s16 %0, [%1+2];", "l"(global))
    GET64("ld.global.L1::evict_last.L2::cache_hint.s32 %0, [%1+8], %2;", "l"(global), "l"(policy))
    GET32("ld.global.nc.L2::128B.u32 %0, [%1+-4];", "l"(t.operands + t.index + 1))
    GET32("ldu.global.u32 %0, [%1];", "l"(t.operands + 30))
    DO("st.volatile.shared.v2.u32 [%0], {%1, 9};", "r"(shared), "r"(u32(a)));
    GET64("ld.volatile.shared.u64 %0, [%1];", "r"(shared))
    DO("st.release.gpu.global.u16 [%0+2], %1;", "l"(global), "h"(u16(b)));
    GET64("ld.acquire.gpu.global.u64 %0, [%1];", "l"(global))
    GET64("{.reg .b128 both; .reg .b64 low; mov.b128 both, {%2, %3}; st.global.b128 [%1], both;"
          "ld.relaxed.gpu.global.b128 both, [%1]; mov.b128 {low, %0}, both;}", "l"(global), "l"(b), "l"(a))
    GET32("{.reg .b8 x<4>; mov.b32 {x0, x1, x2, x3}, %1; mov.b32 %0, {x2, x0, x3, x1};}", "r"(u32(a)))
    t.put(constants[t.index % 4] + *pointer_to_constants);
    u32 local[8];
    for (int k = 0; k < 8; ++k) local[(k + a) % 8] = k * b;
    t.put(local[b % 8]);
}

PROGRAM(addresses) {
    const void* generic = __cvta_shared_to_generic(shared);
    for (const void* pointer : {(const void*)global, generic}) {
        GET32("{.reg .pred p; isspacep.global p, %1; selp.u32 %0, 1, 0, p;}", "l"(pointer))
        GET32("{.reg .pred p; isspacep.shared p, %1; selp.u32 %0, 1, 0, p;}", "l"(pointer))
        GET32("{.reg .pred p; isspacep.local p, %1; selp.u32 %0, 1, 0, p;}", "l"(pointer))
    }
}

// Where ptxas puts shared arrays, which decides how each is aligned.
__shared__ char outer_bytes[3];
__device__ __noinline__ u32 offset_in_function(u32 index) {
    __shared__ short inner[70];
    ((volatile short*)inner)[index] = 1;
    return __cvta_generic_to_shared(inner);
}
template <class T>
__device__ void put_offset(Thread& t, T* array) {
    if (!t.in_block) *(volatile T*)array = 1;
    t.put(__cvta_generic_to_shared(array) % (1 << 18));
}
PROGRAM(shared_layout) {
    __shared__ int first[1];
    __shared__ float second[33];
    __shared__ char third[5];
    __shared__ double fourth[2];
    put_offset(t, third), put_offset(t, outer_bytes), put_offset(t, first), put_offset(t, fourth), put_offset(t, second);
    t.put(offset_in_function(t.in_block) % (1 << 18));
}

#define ATOMIC(type, letter, opcode, old, ...)                                                     \
    *(volatile type*)global = old;                                                                 \
    GET(type, letter, "atom.global." opcode " %0, [%1], %2;", "l"(global), letter(type(__VA_ARGS__))) \
    DO("red.relaxed.gpu." opcode " [%0], %1;", "l"(global), letter(type(__VA_ARGS__)));            \
    t.put(*(volatile type*)global);

PROGRAM(integer_atomics) {
    const u64 a = t.integer(0), b = t.integer(1), c = t.integer(2);
    ATOMIC(u32, "r", "and.b32", a, b) ATOMIC(u64, "l", "or.b64", a, b) ATOMIC(u32, "r", "xor.b32", a, b)
    ATOMIC(u32, "r", "inc.u32", a, b) ATOMIC(u32, "r", "dec.u32", a, b) ATOMIC(u64, "l", "add.u64", a, b)
    ATOMIC(u32, "r", "min.s32", a, b) ATOMIC(u32, "r", "max.u32", a, b) ATOMIC(u64, "l", "max.s64", a, b)
    GET64("atom.acq_rel.sys.exch.b64 %0, [%1], %2;", "l"(global), "l"(a))
    GET32("atom.global.cas.b32 %0, [%1], %2, %3;", "l"(global), "r"(u32(b)), "r"(u32(c)))
    GET(u16, "h", "atom.global.cas.b16 %0, [%1+4], %2, %3;", "l"(global), "h"(u16(b)), "h"(u16(c)))
    t.put(*(volatile u64*)global);
}

PROGRAM(float_atomics) {
    ATOMIC(u32, "r", "add.f32", t.operand(0, 0), t.operand(0, 1))
    ATOMIC(u16, "h", "add.noftz.f16", t.f16(0), t.f16(1))
    ATOMIC(u32, "r", "add.noftz.bf16x2", t.bf16(0), t.bf16(1))
    const u64 finite[] = {t.operand(1, 0) & ~(1ull << 62), t.operand(1, 1) & ~(1ull << 62)};
    ATOMIC(u64, "l", "add.f64", finite[0], finite[1])
    DO("st.shared.f32 [%0], %1; red.shared.add.f32 [%0], %2;", "r"(shared), "f"(t.f32(0)), "f"(t.f32(1)));
    GET32("ld.shared.b32 %0, [%1];", "r"(shared))
    DO("st.global.v2.f32 [%0], {%1, %2}; red.global.add.v2.f32 [%0], {%2, %3};", "l"(global), "f"(t.f32(0)), "f"(t.f32(1)), "f"(t.f32(2)));
    t.put(*(volatile u64*)global);
}

PROGRAM(asynchronous_copies) {
    const u64* source = t.operands + 16 * 256 + t.index / 2 * 2;
    DO("cp.async.cg.shared.global [%0], [%1], 16, %2; cp.async.commit_group;", "r"(shared), "l"(source), "r"(t.index % 17));
    DO("{.reg .pred p; setp.eq.u32 p, %2, 0; cp.async.ca.shared.global [%0+16], [%1], 8, p;} cp.async.commit_group;",
       "r"(shared), "l"(source), "r"(t.index % 3));
    DO("cp.async.ca.shared.global.L2::128B [%0+24], [%1], 8; cp.async.wait_group 1;", "r"(shared), "l"(source + 1));
    GET64("ld.shared.u64 %0, [%1];", "r"(shared))
    GET64("ld.shared.u64 %0, [%1+8];", "r"(shared))
    GET64("cp.async.wait_all; ld.shared.u64 %0, [%1+16];", "r"(shared))
    GET64("ld.shared.u64 %0, [%1+24];", "r"(shared))
}

#define WITH_FLAG(text) "{.reg .pred p, q; .reg .b32 r; setp.ne.u32 q, %2, 0; " text " selp.u32 %0, 0x10000, 0, p; xor.b32 %0, %0, r;}"

PROGRAM(collectives) {
    const u32 a = t.integer(0), few = t.integer(1) % 3, step = t.index < 128 ? 3 : 37;
    const u32 segment = (32 - (32 >> t.index / 32 % 4)) << 8;
    GET32(WITH_FLAG("shfl.sync.up.b32 r|p, %1, %2, %3, -1;"), "r"(a), "r"(step), "r"(segment))
    GET32(WITH_FLAG("shfl.sync.down.b32 r|p, %1, %2, %3, -1;"), "r"(a), "r"(step), "r"(segment | 31))
    GET32(WITH_FLAG("shfl.sync.bfly.b32 r|p, %1, %2, %3, -1;"), "r"(a), "r"(step + 8), "r"(segment | 31))
    GET32(WITH_FLAG("shfl.sync.idx.b32 r|p, %1, %2, %3, -1;"), "r"(a), "r"(step - few), "r"(segment | 31))
    const u32 vote = t.index < 64 ? t.index / 32 : few, half = t.index % 32 < 16 ? 0xFFFF : 0xFFFF0000;
    GET32(WITH_FLAG("vote.sync.any.pred p, q, %1; vote.sync.ballot.b32 r, !q, %1;"), "r"(half), "r"(vote))
    GET32(WITH_FLAG("vote.sync.all.pred p, q, %1; match.any.sync.b32 r, %2, %1;"), "r"(half), "r"(vote))
    GET32(WITH_FLAG("vote.sync.uni.pred p, q, %1; mov.b32 r, 0;"), "r"(half), "r"(vote))
    GET32(WITH_FLAG("match.all.sync.b32 r|p, %2, %1;"), "r"(half), "r"(vote))
    GET32(WITH_FLAG("elect.sync r|p, %1;"), "r"(~0u), "r"(vote))
    GET32("redux.sync.min.s32 %0, %1, %2;", "r"(a), "r"(half))
    GET32("redux.sync.add.u32 %0, %1, %2;", "r"(a), "r"(half))
    GET32("redux.sync.xor.b32 %0, %1, %2;", "r"(a), "r"(half))
    __syncwarp();
    if (t.index % 32 < 20) t.put(__activemask());
}

#define BARRIERS(name)                                                                          \
    *own = t.integer(0);                                                                        \
    DO(name ".sync 0;");                                                                        \
    t.put(*other);                                                                              \
    GET32("{.reg .pred q; setp.ne.u32 q, %1, 0; " name ".red.popc.u32 %0, 1, q;}", "r"(few))    \
    GET32(WITH_FLAG(name ".red.and.pred p, 2, 64, q; mov.b32 r, %1;"), "r"(0), "r"(few + blockIdx.x)) \
    GET32(WITH_FLAG(name ".red.or.pred p, 3, !q; mov.b32 r, %1;"), "r"(0), "r"(few + blockIdx.x)) \
    if (t.in_block < 32) {                                                                      \
        *own = t.integer(1);                                                                    \
        DO(name ".arrive 4, 64;");                                                              \
        t.put(0);                                                                               \
    } else {                                                                                    \
        DO(name ".sync 4, 64;");                                                                \
        t.put(*other);                                                                          \
    }                                                                                           \
    __syncthreads();

PROGRAM(barriers) {
    u64 *own = shared_cells[t.in_block].words, *other = shared_cells[63 - t.in_block].words;
    const u32 few = t.integer(1) % 3;
    BARRIERS("bar") BARRIERS("barrier")
}

PROGRAM(fences_and_hints) {
    if (t.in_block == 0) {
        global[1] = t.integer(0) + 5;
        DO("membar.gl; fence.sc.cta; fence.acq_rel.gpu; nanosleep.u32 4 * 5; pmevent 0;");
        DO("griddepcontrol.wait; griddepcontrol.launch_dependents;");
        *(volatile u64*)global = 0x600D;
    } else if (t.in_block == 32) {
        const volatile u64* first = global_cells[t.index - 32].words;
        while (*first != 0x600D) {}
        __threadfence();
        t.put(first[1]);
    }
}

#define SPECIAL(name) GET32("mov.u32 %0, %%" name ";", )
#define AXES(name) SPECIAL(name ".x") SPECIAL(name ".y") SPECIAL(name ".z")

PROGRAM(special_registers, __cluster_dims__(1, 2, 1)) {
    AXES("tid") AXES("ntid") AXES("ctaid") AXES("nctaid")
    AXES("cluster_ctaid") AXES("cluster_nctaid") AXES("clusterid") AXES("nclusterid")
    SPECIAL("cluster_ctarank") SPECIAL("cluster_nctarank") SPECIAL("laneid") SPECIAL("dynamic_smem_size")
    SPECIAL("lanemask_eq") SPECIAL("lanemask_lt") SPECIAL("lanemask_le") SPECIAL("lanemask_ge") SPECIAL("lanemask_gt")
}

PROGRAM(clusters, __cluster_dims__(2, 2, 1)) {
    const u32 next = (t.index / 64 + 1) % 4;
    u32 remote;
    asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(shared), "r"(next));
    t.put(shared >> 24), t.put(remote >> 24);
    GET32("getctarank.shared::cluster.u32 %0, %1;", "r"(remote))
    DO("st.shared.u64 [%0], %1; barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;", "r"(shared), "l"(t.integer(0)));
    GET64("ld.shared::cluster.u64 %0, [%1];", "r"(remote))
    GET32("{.reg .b64 far; mapa.u64 far, %1, %2; atom.add.u32 %0, [far], 3;}", "l"(shared_cells + t.in_block), "r"(next))
    DO("fence.acq_rel.cluster; barrier.cluster.arrive.relaxed; barrier.cluster.wait.acquire;");
    GET64("ld.shared.u64 %0, [%1];", "r"(shared))
}

struct Line {
    u32 slope, offsets[3];
};
__device__ __noinline__ u32 apply(Line line, u32 value) {
    if (value % 5 == 0) asm volatile("exit;");
    return line.slope * value + line.offsets[value % 3];
}

PROGRAM(branches_and_calls) {
    GET32("{table: .branchtargets zero, one, two; brx.idx %1, table; zero: mov.u32 %0, 10; bra done;"
          "one: mov.u32 %0, 21; bra done; two: mov.u32 %0, 32; done:}", "r"(t.index % 3))
    if (t.integer(0) == 0x1234567) __trap();
    t.put(apply({u32(t.integer(1)), {4, 5, 6}}, t.integer(0)));
}

// The first is Blackwell's instruction. The second is what the manual says that it does.
#if __CUDA_ARCH__ >= 1000
#define blackwell_or(instruction, otherwise) instruction
#else
#define blackwell_or(instruction, otherwise) otherwise
#endif
#define IN_PAIRS(opcode, x2, low, high)                                                             \
    GET64("{.reg .b64 a, b, c; .reg .f32 low, high; mov.b64 a, {%1, %2}; mov.b64 b, {%2, %3}; mov.b64 c, {%3, %1};" \
          blackwell_or(opcode ".f32x2 %0, " x2 ";}",                                                \
                       opcode ".f32 low, " low "; " opcode ".f32 high, " high "; mov.b64 %0, {low, high};}"), \
          "f"(t.f32(0)), "f"(t.f32(1)), "f"(t.f32(2)))
#define MIXED(opcode, type, narrow, wide)                                                           \
    GET32("{.reg .f32 a, b; cvt.f32." #type " a, %1; cvt.f32." #type " b, %2;"                      \
          blackwell_or(opcode ".f32." #type " %0, " narrow ", %3;}", opcode ".f32 %0, " wide ", %3;}"), \
          "h"(u16(t.type(0))), "h"(u16(t.type(1))), "f"(t.f32(2)))
#define OF_THREE(opcode)                                                                            \
    GET32(blackwell_or(opcode " %0, %1, %2, %3;", opcode " %0, %1, %2; " opcode " %0, %0, %3;"),    \
          "f"(t.f32(0)), "f"(t.f32(1)), "f"(t.f32(2)))

PROGRAM(blackwell_arithmetic) {
    IN_PAIRS("add.rn", "a, b", "%1, %2", "%2, %3") IN_PAIRS("sub.rz.ftz", "a, b", "%1, %2", "%2, %3")
    IN_PAIRS("mul.rp", "a, b", "%1, %2", "%2, %3") IN_PAIRS("fma.rn", "a, b, c", "%1, %2, %3", "%2, %3, %1")
    MIXED("add.rn", f16, "%1", "a") MIXED("sub.rm", bf16, "%1", "a") MIXED("fma.rn", f16, "%1, %2", "a, b")
    OF_THREE("min.f32") OF_THREE("max.NaN.f32")
}

// NVIDIA's headers use Blackwell's conversions where they can, and their own code elsewhere.
PROGRAM(blackwell_conversions) {
    const float2 pair = {t.f32(0), t.f32(1)};
    t.put(__nv_cvt_float2_to_fp4x2(pair, __NV_E2M1, cudaRoundNearest));
    const __half2_raw halves = __nv_cvt_fp4x2_to_halfraw2(t.index, __NV_E2M1);
    t.put(halves.x), t.put(halves.y);
    t.put(__nv_cvt_float2_to_e8m0x2(pair, __NV_SATFINITE, cudaRoundPosInf));
    t.put(__nv_cvt_float2_to_e8m0x2(pair, __NV_NOSAT, cudaRoundZero));
    t.put(__nv_cvt_bfloat162raw_to_e8m0x2({u16(t.bf16(0)), u16(t.bf16(1))}, __NV_NOSAT, cudaRoundPosInf));
    const __nv_bfloat162_raw scales = __nv_cvt_e8m0x2_to_bf162raw(t.index * 259);
    t.put(scales.x), t.put(scales.y);
}


PROGRAM(vector_atomics) {
    DO("st.global.v2.b32 [%0], {%1, %2};", "l"(global), "r"(t.f16(0)), "r"(t.f16(1)));
    GET64("{.reg .b32 a, b; atom.global.add.noftz.v2.f16x2 {a, b}, [%1], {%2, %3}; mov.b64 %0, {a, b};}",
          "l"(global), "r"(t.f16(1)), "r"(t.f16(2)))
    t.put(*(volatile u64*)global);
}

#include "asynchronous.cuh"
