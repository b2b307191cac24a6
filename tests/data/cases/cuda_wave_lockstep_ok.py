#!POPCORN gpu H100
import ctypes, subprocess, tempfile
from pathlib import Path
import torch

SOURCE = r"""
#include <cuda_runtime.h>
__global__ void __launch_bounds__(256) norm(const float* x, float* out, int columns) {
    __shared__ float waves[16];
    __shared__ float scale;
    const float* row = x + blockIdx.x * columns;
    float sum = 0;
    for (int i = threadIdx.x; i < columns; i += blockDim.x) sum += row[i] * row[i];
    __shared__ volatile float part[256];
    part[threadIdx.x] = sum;
    __syncthreads();
    for (int d = 16; d > 0; d /= 2) if (threadIdx.x % 32 < d) part[threadIdx.x] = part[threadIdx.x] + part[threadIdx.x + d];
    sum = part[threadIdx.x];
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
extern "C" void run(const float* x, float* out, int rows, int columns) {
    norm<<<rows, 256>>>(x, out, columns);
}
"""
folder = Path(tempfile.mkdtemp())
(folder / "k.cu").write_text(SOURCE.replace("norm", "row_norm"))
subprocess.run(["nvcc", "-arch=sm_90", "-O3", "-shared", "-Xcompiler=-fPIC", folder / "k.cu", "-o", folder / "k.so"], check=True)
lib = ctypes.CDLL(str(folder / "k.so"))
lib.run.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int] * 2


def custom_kernel(data):
    out = torch.empty_like(data)
    lib.run(data.data_ptr(), out.data_ptr(), *data.shape)
    return out
