#include <torch/types.h>

// Knobs: the variant's values take the place of these three.
constexpr int THREADS = 512;
constexpr int KEYS_PER_THREAD = 64;
constexpr int WINDOW = 12288;
constexpr int TILE = THREADS * KEYS_PER_THREAD;

__global__ void __launch_bounds__(THREADS)
count_kernel(const int* __restrict__ keys, int size, int lowest, int* __restrict__ counts) {
    __shared__ int near[WINDOW];
    for (int i = threadIdx.x; i < WINDOW; i += THREADS) near[i] = 0;
    keys += blockIdx.x * TILE;
    size = min(size - int(blockIdx.x) * TILE, TILE);

    // Every warp averages the same 32 keys.
    unsigned sum = keys[threadIdx.x % 32 * size / 32] - lowest;
    for (int lane = 16; lane > 0; lane /= 2) sum += __shfl_xor_sync(~0u, sum, lane);
    const int first = int(sum / 32) - WINDOW / 2;
    __syncthreads();

    constexpr int LOADS = 8;  // in flight for each thread
    for (int start = threadIdx.x; start < size; start += LOADS * THREADS) {
        int bins[LOADS];
        #pragma unroll
        for (int i = 0; i < LOADS; ++i)
            bins[i] = start + i * THREADS < size ? __ldcs(keys + start + i * THREADS) - lowest : -1;
        #pragma unroll
        for (int bin : bins) {
            if (bin < 0) continue;
            if (unsigned(bin - first) < WINDOW) atomicAdd(near + (bin - first), 1);
            else atomicAdd(counts + bin, 1);
        }
    }
    __syncthreads();

    for (int i = threadIdx.x; i < WINDOW; i += THREADS)
        if (near[i]) atomicAdd(counts + first + i, near[i]);
}

void count_keys(torch::Tensor keys, int64_t lowest, torch::Tensor counts) {
    const int size = keys.numel();
    count_kernel<<<(size + TILE - 1) / TILE, THREADS>>>(
        keys.data_ptr<int>(), size, lowest, counts.data_ptr<int>());
}
