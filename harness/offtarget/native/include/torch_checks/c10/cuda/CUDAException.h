// torch's check of CUDA's errors, without the library behind it. A build of torch for CPUs lacks
// that library, and from torch 2.14 on it asks the real driver even when there is no error.
#pragma once
#include_next <c10/cuda/CUDAException.h>

#undef C10_CUDA_CHECK
#define C10_CUDA_CHECK(...)                                                           \
    do {                                                                              \
        const cudaError_t kettle_error = __VA_ARGS__;                                 \
        if (kettle_error) cudaGetLastError();                                         \
        TORCH_CHECK(!kettle_error, "CUDA error: ", cudaGetErrorString(kettle_error)); \
    } while (0)
