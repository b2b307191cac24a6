#!POPCORN gpu H100
import torch
from torch.utils.cpp_extension import load_inline
SOURCE = r"""#include <cuda_runtime.h>
__global__ void __launch_bounds__(256) row_norm(const float* x, float* out, int columns) {
    __shared__ float waves[16];
    __shared__ float scale;
    const float* row = x + blockIdx.x * columns;
    float sum = 0;
    for (int i = threadIdx.x; i < columns; i += blockDim.x) sum += row[i] * row[i];
    for (int d = 16; d > 0; d /= 2) sum += __shfl_down_sync(~0u, sum, d);
    if (threadIdx.x % 32 == 0) waves[threadIdx.x / 32] = sum;
    __syncthreads(); // first
    if (threadIdx.x == 0) {
        float total = 0;
        for (int w = 0; w < blockDim.x / 32; ++w) total += waves[w];
        scale = 1.0f / sqrtf(total / columns);
    }
    __syncthreads(); // second
    for (int i = threadIdx.x; i < columns; i += blockDim.x) out[blockIdx.x * columns + i] = row[i] * scale;
}
void run(torch::Tensor x, torch::Tensor out) { row_norm<<<x.size(0), 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), x.size(1)); }
"""
mod = load_inline("m", cpp_sources="void run(torch::Tensor, torch::Tensor);", cuda_sources=SOURCE, functions=["run"])


def custom_kernel(data):
    out = torch.empty_like(data)
    mod.run(data, out)
    return out
