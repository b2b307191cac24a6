// HIP device code on the CPU. Blocks run in turn, and each thread of a block is a coroutine that
// gives way at a barrier or a shuffle.
#pragma once
#include <ucontext.h>

#include <bit>
#include <functional>
#include <memory>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __constant__
#define __shared__ static
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(bytes) __attribute__((aligned(bytes)))

struct dim3 {
    unsigned x, y, z;
    constexpr dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
};
static dim3 threadIdx, blockIdx, blockDim, gridDim;
constexpr int warpSize = 64;

#define KETTLE_VECTORS(name, T)                                                       \
    struct name##2 { T x, y; };                                                       \
    struct name##4 { T x, y, z, w; };                                                 \
    inline name##2 make_##name##2(T x, T y) { return {x, y}; }                        \
    inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
KETTLE_VECTORS(int, int)
KETTLE_VECTORS(uint, unsigned)
KETTLE_VECTORS(ushort, unsigned short)
KETTLE_VECTORS(uchar, unsigned char)
KETTLE_VECTORS(float, float)

namespace kettle {
namespace {

enum class State { READY, AT_SHUFFLE, AT_BARRIER, DONE };
constexpr size_t STACK_BYTES = 256 << 10;

struct Thread {
    ucontext_t context;
    std::unique_ptr<char[]> stack{new char[STACK_BYTES]};
    State state;
    uint64_t offered, shown;
};

std::vector<Thread> threads;
unsigned running;
ucontext_t scheduler;
std::function<void()> kernel_call;

void give_way(State state) {
    threads[running].state = state;
    swapcontext(&threads[running].context, &scheduler);
}

// One coroutine serves the same thread of every block.
void thread_main() {
    for (;;) {
        kernel_call();
        give_way(State::DONE);
    }
}

bool release(State waiting) {
    bool any = false;
    for (Thread& thread : threads) {
        if (thread.state != waiting) continue;
        thread.state = State::READY;
        thread.shown = thread.offered;
        any = true;
    }
    return any;
}

void run_block() {
    release(State::DONE);
    do {
        for (running = 0; running < threads.size(); ++running) {
            if (threads[running].state != State::READY) continue;
            const unsigned row = running / blockDim.x;
            threadIdx = {running % blockDim.x, row % blockDim.y, row / blockDim.y};
            swapcontext(&scheduler, &threads[running].context);
        }
    } while (release(State::AT_SHUFFLE) || release(State::AT_BARRIER));
}

void run_grid(dim3 grid, dim3 block, std::function<void()> call) {
    gridDim = grid, blockDim = block, kernel_call = call;
    threads = std::vector<Thread>(block.x * block.y * block.z);
    for (Thread& thread : threads) {
        getcontext(&thread.context);
        thread.context.uc_stack.ss_sp = thread.stack.get();
        thread.context.uc_stack.ss_size = STACK_BYTES;
        makecontext(&thread.context, thread_main, 0);
        thread.state = State::DONE;
    }
    for (blockIdx.z = 0; blockIdx.z < grid.z; ++blockIdx.z)
        for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y)
            for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) run_block();
}

// The value of another lane in this thread's group of `width`; its own if there is no such lane.
template <class T>
T exchange(T value, int lane, int width) {
    static_assert(sizeof(T) <= sizeof(uint64_t));
    memcpy(&threads[running].offered, &value, sizeof(T));
    give_way(State::AT_SHUFFLE);
    const size_t source = running / width * width + lane;
    if (lane >= 0 && lane < width && source < threads.size())
        memcpy(&value, &threads[source].shown, sizeof(T));
    return value;
}

int lane_in(int width) { return running % width; }
hipError_t synchronise() { return last_error; }

}  // namespace
}  // namespace kettle

#define KETTLE_START(...) \
    kettle::run_grid(kettle_grid, kettle_block, [&] { __VA_ARGS__(kettle_arguments...); })

static void __syncthreads() { kettle::give_way(kettle::State::AT_BARRIER); }

template <class T>
static T __shfl(T value, int lane, int width = warpSize) {
    return kettle::exchange(value, lane & (width - 1), width);
}
template <class T>
static T __shfl_xor(T value, int mask, int width = warpSize) {
    return kettle::exchange(value, kettle::lane_in(width) ^ mask, width);
}
template <class T>
static T __shfl_down(T value, int delta, int width = warpSize) {
    return kettle::exchange(value, kettle::lane_in(width) + delta, width);
}
template <class T>
static T __shfl_up(T value, int delta, int width = warpSize) {
    return kettle::exchange(value, kettle::lane_in(width) - delta, width);
}

template <class T>
T atomicAdd(T* address, std::type_identity_t<T> value) {
    return std::exchange(*address, *address + value);
}
template <class A, class B>
std::common_type_t<A, B> min(A a, B b) { return b < a ? b : a; }
template <class A, class B>
std::common_type_t<A, B> max(A a, B b) { return a < b ? b : a; }

inline unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
inline int __float_as_int(float value) { return std::bit_cast<int>(value); }
inline float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
inline float __int_as_float(int bits) { return std::bit_cast<float>(bits); }
