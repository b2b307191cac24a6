// A stub of torch's CUDA interface: see torch/types.h.
#pragma once
#include <cuda.h>
#include <torch/types.h>

namespace c10::cuda {

struct CUDAStream {
    operator cudaStream_t() const;
    cudaStream_t stream() const;
    void synchronize() const;
};
CUDAStream getCurrentCUDAStream(Any = {}), getDefaultCUDAStream(Any = {});
CUDAStream getStreamFromPool(Any = {}, Any = {});
cudaDeviceProp* getCurrentDeviceProperties();

struct CUDAGuard {
    CUDAGuard(Any);
};
using OptionalCUDAGuard = CUDAGuard;

}  // namespace c10::cuda

#define C10_CUDA_CHECK(...) (void)(__VA_ARGS__)
#define AT_CUDA_CHECK C10_CUDA_CHECK
#define C10_CUDA_KERNEL_LAUNCH_CHECK()
