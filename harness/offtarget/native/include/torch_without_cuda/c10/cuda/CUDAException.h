// torch's checks of CUDA's errors, for a build of torch that lacks the library behind them.
#pragma once
#include <c10/util/Exception.h>
#include <cuda.h>
#include <cuda_runtime_api.h>

#define C10_CUDA_CHECK(...)                                                                \
    do {                                                                                   \
        const cudaError_t kettle_error = __VA_ARGS__;                                      \
        if (kettle_error) cudaGetLastError();                                              \
        TORCH_CHECK(!kettle_error, "CUDA error: ", cudaGetErrorString(kettle_error));      \
    } while (0)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define C10_CUDA_CHECK_WARN(...) (void)(__VA_ARGS__, cudaGetLastError())
#define C10_CUDA_IGNORE_ERROR C10_CUDA_CHECK_WARN
#define C10_CUDA_CLEAR_ERROR() (void)cudaGetLastError()
#define C10_CUDA_ERROR_HANDLED(...) __VA_ARGS__
