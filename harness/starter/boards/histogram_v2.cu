#include <cooperative_groups.h>

// Knobs: the variant's values take the place of these two.
constexpr unsigned THREADS = 1024;
constexpr unsigned LOADS = 1;  // 16-byte loads that a thread has in flight

constexpr unsigned BINS = 256, LANES = 32;
static_assert(THREADS % BINS == 0);
// With 256 bytes to a bin, one instruction makes a counter's address from a byte and a lane.
struct Bin { uint4 counts[LANES / 4], unused[LANES / 4]; };

__device__ void count(Bin* bins, unsigned bytes, unsigned which) {
    const unsigned offset = __byte_perm(bytes, threadIdx.x % LANES * 4, 0x5504 + 16 * which);
    atomicAdd(reinterpret_cast<unsigned*>(reinterpret_cast<char*>(bins) + offset), 1);
}

__global__ void __launch_bounds__(THREADS)
histogram_kernel(const unsigned char* __restrict__ bytes, long size, unsigned long long* out) {
    extern __shared__ Bin bins[];
    const uint4* chunks = reinterpret_cast<const uint4*>(bytes);
    const unsigned whole = size / 16, stride = gridDim.x * THREADS;
    const unsigned thread = blockIdx.x * THREADS + threadIdx.x;
    uint4 held[LOADS];
    #pragma unroll
    for (unsigned i = 0; i < LOADS; ++i)
        if (thread + i * stride < whole) held[i] = __ldcs(chunks + thread + i * stride);

    // Zeroing the result here saves a launch. The wait for it comes only after the counting.
    if (thread < BINS) out[thread] = 0;
    #pragma unroll
    for (unsigned first = 0; first < BINS; first += THREADS / 8)
        bins[first + threadIdx.x / 8].counts[threadIdx.x % 8] = {};
    const auto grid = cooperative_groups::this_grid();
    auto zeroed = grid.barrier_arrive();

    #pragma unroll 1
    for (unsigned first = thread; first < whole; first += LOADS * stride) {
        #pragma unroll
        for (unsigned i = 0; i < LOADS; ++i) {
            if (first + i * stride >= whole) break;
            const unsigned words[] = {held[i].x, held[i].y, held[i].z, held[i].w};
            const unsigned next = first + (i + LOADS) * stride;
            if (next < whole) held[i] = __ldcs(chunks + next);
            #pragma unroll
            for (unsigned byte = 0; byte < 16; ++byte) count(bins, words[byte / 4], byte % 4);
        }
    }
    if (thread < size % 16) count(bins, bytes[size - 1 - thread], 0);
    grid.barrier_wait(std::move(zeroed));

    if (const unsigned bin = threadIdx.x; bin < BINS) {
        unsigned total = 0;
        // Neighbours start in different columns, to keep to banks of their own here too.
        #pragma unroll
        for (unsigned i = 0; i < 8; ++i) {
            const uint4 four = bins[bin].counts[(bin + i) % 8];
            total += four.x + four.y + four.z + four.w;
        }
        atomicAdd(out + bin, static_cast<unsigned long long>(total));
    }
}

extern "C" int histogram(const unsigned char* bytes, long size, long* out, long blocks) {
    constexpr int BYTES = BINS * sizeof(Bin);
    void* arguments[] = {&bytes, &size, &out};
    cudaFuncSetAttribute(histogram_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
    return cudaLaunchCooperativeKernel((void*)histogram_kernel, blocks, THREADS, arguments, BYTES);
}
