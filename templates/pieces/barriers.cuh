// mbarriers, by which the warps of a Hopper kernel hand each other parts of shared memory.
#pragma once

using u8 = unsigned char;
using u32 = unsigned;
using u64 = unsigned long long;

__host__ __device__ constexpr u32 ceil_div(u32 a, u32 b) { return (a + b - 1) / b; }
__host__ __device__ constexpr u32 least(u32 a, u32 b) { return a < b ? a : b; }

__device__ inline u32 shared_address(const void *pointer) {
  return __cvta_generic_to_shared(pointer);
}

// The block's dynamic shared memory.
template <class Layout>
__device__ Layout &shared_memory() {
  extern __shared__ __align__(1024) u8 bytes[];
  return *reinterpret_cast<Layout *>(bytes);
}

// Tells the compiler that a whole warp has the same value.
__device__ inline u32 uniform(u32 value) { return __shfl_sync(~0u, value, 0); }

// True in one lane of the warp.
__device__ inline bool is_elected() {
  u32 elected;
  asm volatile("{ .reg .pred p; elect.sync _|p, -1; selp.u32 %0, 1, 0, p; }" : "=r"(elected));
  return elected;
}

// Four warps make a warpgroup. This waits for the warps of that one.
__device__ inline void sync_warpgroup(u32 group) {
  asm volatile("bar.sync %0, 128;" :: "r"(1 + group) : "memory");
}

// Lets wgmma and the copy engine see ordinary stores to shared memory.
__device__ inline void fence_for_async() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// A phase ends once all arrivals, and all bytes that they announced, are in. Phase -1 has ended.
struct Barrier {
  u64 state;
  __device__ u32 address() { return shared_address(&state); }
  __device__ void set_up(u32 arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" :: "r"(address()), "r"(arrivals) : "memory");
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" :: "r"(address()) : "memory");
  }
  __device__ void arrive_as_warp() {
    __syncwarp();
    if (threadIdx.x % 32 == 0) arrive();
  }
  __device__ void arrive_expecting(u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;"
                 :: "r"(address()), "r"(bytes) : "memory");
  }
  // Once this thread's cp.async copies have landed.
  __device__ void arrive_when_copied() {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" :: "r"(address()) : "memory");
  }
  // At this barrier's twin in a block of the cluster.
  __device__ void arrive_in(u32 block) {
    asm volatile("{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1;"
                 "mbarrier.arrive.shared::cluster.b64 _, [twin]; }"
                 :: "r"(address()), "r"(block) : "memory");
  }
  __device__ void wait(u32 phase) {
    asm volatile("{ .reg .pred over; AGAIN: mbarrier.try_wait.parity.shared.b64 over, [%0], %1;"
                 "@!over bra AGAIN; }" :: "r"(address()), "r"(phase % 2) : "memory");
  }
  // Also sees what other blocks of the cluster have written.
  __device__ void wait_for_cluster(u32 phase) {
    asm volatile("{ .reg .pred over; AGAIN:"
                 "mbarrier.try_wait.parity.acquire.cluster.shared.b64 over, [%0], %1;"
                 "@!over bra AGAIN; }" :: "r"(address()), "r"(phase % 2) : "memory");
  }
};

// Comes after setting up barriers that other blocks, or the copy engine, will signal.
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}
