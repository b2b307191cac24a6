// Each program means to copy x to out. It is run as "name how", and `how` chooses its fault.
#include "cases.h"

// It starts as zeros.
struct Scratch {
    alignas(128) float staged[N];
    unsigned counter, unrelated, lock, flags[64];
};

static Scratch* new_scratch() {
    static Scratch* scratch;
    if (!scratch) cudaMalloc(&scratch, sizeof(Scratch));
    cudaMemset(scratch, 0, sizeof(Scratch));
    return scratch;
}

#define PROGRAM(name, ...) __global__ void __VA_ARGS__ name##_kernel(const float* x, float* out, Scratch* s, int how)
#define LITMUS(name, blocks, threads, ...)                                                   \
    PROGRAM(name, __VA_ARGS__);                                                              \
    HOST(name) { name##_kernel<<<blocks, threads>>>(x, out, new_scratch(), parameters[0]); } \
    PROGRAM(name, __VA_ARGS__)
#define B int(blockIdx.x)
#define DO(text, ...) asm volatile(text ::__VA_ARGS__ : "memory")
#define SHARED(pointer) "r"(unsigned(__cvta_generic_to_shared(pointer)))

__device__ inline void set_up(unsigned long long* barrier, int arrivals) {
    DO("mbarrier.init.shared::cta.b64 [%0], %1;", SHARED(barrier), "r"(arrivals));
}
__device__ inline void arrive(unsigned long long* barrier) {
    DO("mbarrier.arrive.shared::cta.b64 _, [%0];", SHARED(barrier));
}
__device__ inline void expect(unsigned long long* barrier, int bytes) {
    DO("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;", SHARED(barrier), "r"(bytes));
}
__device__ inline void wait(unsigned long long* barrier, int parity) {
    DO("{.reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again;}",
       SHARED(barrier), "r"(parity));
}
__device__ inline void fetch(void* to, const void* from, int bytes, unsigned long long* barrier) {
    DO("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];",
       SHARED(to), "l"(from), "r"(bytes), SHARED(barrier));
}
__device__ inline void meet_cluster() { DO("barrier.cluster.arrive; barrier.cluster.wait;"); }
