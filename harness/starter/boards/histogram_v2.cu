#include <torch/types.h>

// Knobs: the variant's values take the place of these two.
constexpr int THREADS = 1024;
constexpr int LOADS = 2;  // 16-byte loads that a thread has in flight
constexpr int BINS = 256, LANES = 32;

__device__ void count_four(unsigned* column, unsigned bytes) {
    #pragma unroll
    for (int shift = 0; shift < 32; shift += 8) atomicAdd(column + (bytes >> shift & 255) * LANES, 1);
}

__global__ void __launch_bounds__(THREADS)
histogram_kernel(const unsigned char* __restrict__ bytes, long size, unsigned long long* out) {
    __shared__ unsigned counts[BINS * LANES];
    unsigned* column = counts + threadIdx.x % LANES;
    for (int i = threadIdx.x; i < BINS * LANES; i += THREADS) counts[i] = 0;
    __syncthreads();

    const uint4* chunks = reinterpret_cast<const uint4*>(bytes);
    const long whole = size / 16, stride = long(gridDim.x) * THREADS;
    const long thread = long(blockIdx.x) * THREADS + threadIdx.x;
    for (long first = thread; first < whole; first += LOADS * stride) {
        uint4 held[LOADS];
        #pragma unroll
        for (int i = 0; i < LOADS; ++i)
            if (first + i * stride < whole) held[i] = __ldcs(chunks + first + i * stride);
        #pragma unroll
        for (int i = 0; i < LOADS; ++i)
            if (first + i * stride < whole) {
                count_four(column, held[i].x);
                count_four(column, held[i].y);
                count_four(column, held[i].z);
                count_four(column, held[i].w);
            }
    }
    if (whole * 16 + thread < size) atomicAdd(column + bytes[whole * 16 + thread] * LANES, 1);
    __syncthreads();

    for (int bin = threadIdx.x; bin < BINS; bin += THREADS) {
        unsigned total = 0;
        // Each thread starts in another column, to keep to a bank of its own here too.
        #pragma unroll
        for (int i = 0; i < LANES; ++i) total += counts[bin * LANES + (bin + i) % LANES];
        atomicAdd(out + bin, static_cast<unsigned long long>(total));
    }
}

void histogram(torch::Tensor x, torch::Tensor out, int64_t blocks) {
    auto* counts = reinterpret_cast<unsigned long long*>(out.data_ptr<int64_t>());
    cudaMemsetAsync(counts, 0, BINS * sizeof(*counts));
    histogram_kernel<<<blocks, THREADS>>>(x.data_ptr<uint8_t>(), x.numel(), counts);
}
