// Cases that use cub.
#include <cub/block/block_reduce.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

#include "cases.h"

KERNEL(block_sums, 4, 256) {
    using Reduce = cub::BlockReduce<float, 256>;
    __shared__ Reduce::TempStorage storage;
    const float sum = Reduce(storage).Sum(x[I]);
    if (T == 0) out[blockIdx.x] = sum;
}
HOST(device_scan) {
    void* scratch = nullptr;
    size_t bytes;
    cub::DeviceScan::InclusiveSum(scratch, bytes, x, out, N);
    cudaMalloc(&scratch, bytes);
    cub::DeviceScan::InclusiveSum(scratch, bytes, x, out, N);
    cudaFree(scratch);
}
HOST(device_sum) {
    void* scratch = nullptr;
    size_t bytes;
    cub::DeviceReduce::Sum(scratch, bytes, x, out, N);
    cudaMalloc(&scratch, bytes);
    cub::DeviceReduce::Sum(scratch, bytes, x, out, N);
    cudaFree(scratch);
}
