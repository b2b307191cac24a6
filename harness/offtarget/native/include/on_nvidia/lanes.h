// HIP device code as CUDA. Only what means the same on a warp of 32 and a wave of 64 is offered.
#pragma once
#include <cuda_runtime.h>

#define warpSize 64
#define __shfl(value, lane, width) kettle::Lanes<width>::from(value, lane)
#define __shfl_xor(value, mask, width) kettle::Lanes<width>::across(value, mask)
#define __shfl_down(value, delta, width) kettle::Lanes<width>::down(value, delta)
#define __shfl_up(value, delta, width) kettle::Lanes<width>::up(value, delta)

namespace kettle {

template <int WIDTH>
struct Lanes {
    static_assert(WIDTH <= 32, "a shuffle over more than 32 lanes needs an AMD GPU");

    // The lanes that exchange with this one. Others in the warp may have taken another branch.
    static __device__ unsigned group() {
        const unsigned thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
        return unsigned((1ull << WIDTH) - 1) << (thread % 32 / WIDTH * WIDTH);
    }
    template <class T>
    static __device__ T from(T x, int lane) { return __shfl_sync(group(), x, lane, WIDTH); }
    template <class T>
    static __device__ T across(T x, int mask) { return __shfl_xor_sync(group(), x, mask, WIDTH); }
    template <class T>
    static __device__ T down(T x, int delta) { return __shfl_down_sync(group(), x, delta, WIDTH); }
    template <class T>
    static __device__ T up(T x, int delta) { return __shfl_up_sync(group(), x, delta, WIDTH); }
};

inline hipError_t noted(cudaError_t error) {
    if (error != cudaSuccess) last_error = hipErrorLaunchFailure;
    return last_error;
}
inline hipError_t synchronise() { return noted(cudaDeviceSynchronize()); }

}  // namespace kettle

#define KETTLE_START(...)                                                                 \
    __VA_ARGS__<<<kettle_grid, kettle_block, kettle_lds, (cudaStream_t)kettle_queue>>>(   \
        kettle_arguments...);                                                             \
    kettle::noted(cudaGetLastError())
