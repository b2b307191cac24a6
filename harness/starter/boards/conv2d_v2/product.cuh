// The products of the tiles' and the filters' spectra, summed over each group of channels.
#pragma once
#include <cuda_pipeline.h>
#include "transform.cuh"

// Knobs: the variant's values take the place of these three.
constexpr int FILTERS_PER_THREAD = 8;
constexpr int TILE_SETS = 4;
constexpr int STAGES = 8;

// At one frequency, a thread sums each group of channels for a few tiles and filters. A block does
// so for SPAN frequencies, while the next channels are on their way to shared memory.
constexpr int TILES = 7, FILTERS = FILTERS_PER_THREAD, FILTER_SETS = 4;
constexpr int BLOCK_TILES = TILE_SETS * TILES, BLOCK_FILTERS = FILTER_SETS * FILTERS;
constexpr int SPAN = 8, PRODUCT_THREADS = SPAN * TILE_SETS * FILTER_SETS;

__global__ void __launch_bounds__(PRODUCT_THREADS, 1)
product_kernel(Shape s, const float2* x, const float2* w, float2* sums) {
    constexpr int ROWS = BLOCK_TILES + BLOCK_FILTERS;
    constexpr int COPIES = cdiv(ROWS * SPAN / 2, PRODUCT_THREADS);
    __shared__ __align__(16) float2 stages[STAGES][ROWS * SPAN];
    const int tiles = s.across * s.across, blocks = cdiv(s.channels, BLOCK_FILTERS);
    const int first_filter = blockIdx.x % blocks * BLOCK_FILTERS;
    const int first_tile = blockIdx.x / blocks % cdiv(tiles, BLOCK_TILES) * BLOCK_TILES;
    const long first_plane = blockIdx.x / blocks / cdiv(tiles, BLOCK_TILES) * long(s.channels);

    // A stage has a row for each tile and then for each filter. Past the end, the last is repeated.
    const float2* from[COPIES];
    int stride[COPIES];
    #pragma unroll
    for (int i = 0; i < COPIES; ++i) {
        const int index = 2 * (i * PRODUCT_THREADS + threadIdx.x), row = index / SPAN;
        const long tile = min(first_tile + row, tiles - 1);
        const long filter = min(first_filter + row - BLOCK_TILES, s.channels - 1);
        from[i] = row < BLOCK_TILES ? x + (first_plane * tiles + tile) * FREQUENCIES
                                    : w + filter * s.channels * FREQUENCIES;
        from[i] += blockIdx.y * SPAN + index % SPAN;
        stride[i] = (row < BLOCK_TILES ? tiles : 1) * FREQUENCIES;
    }
    auto fetch = [&](int channel) {
        #pragma unroll
        for (int i = 0; i < COPIES; ++i) {
            const int index = 2 * (i * PRODUCT_THREADS + threadIdx.x);
            if (channel < s.channels && index < ROWS * SPAN)
                __pipeline_memcpy_async(stages[channel % STAGES] + index, from[i], 16);
            from[i] += stride[i];
        }
        __pipeline_commit();
    };
    for (int channel = 0; channel < STAGES - 1; ++channel) fetch(channel);

    const int lane = threadIdx.x % SPAN, filter_set = threadIdx.x / SPAN % FILTER_SETS;
    const int tile_set = threadIdx.x / SPAN / FILTER_SETS;
    for (int group = 0, channel = 0; group < GROUPS; ++group) {
        float2 total[TILES][FILTERS] = {};
        #pragma unroll 1
        for (; channel < s.first_channel(group + 1); ++channel) {
            __pipeline_wait_prior(STAGES - 2);
            __syncthreads();
            fetch(channel + STAGES - 1);
            const float2* stage = stages[channel % STAGES] + lane;
            #pragma unroll
            for (int i = 0; i < TILES * FILTERS; ++i) {
                const int t = i / FILTERS, f = i % FILTERS;
                const float2 a = stage[(t * TILE_SETS + tile_set) * SPAN];
                const float2 b = stage[(BLOCK_TILES + f * FILTER_SETS + filter_set) * SPAN];
                // By the conjugate, because torch's convolution does not flip its filter.
                total[t][f].x = fmaf(a.x, b.x, fmaf(a.y, b.y, total[t][f].x));
                total[t][f].y = fmaf(a.y, b.x, fmaf(-a.x, b.y, total[t][f].y));
            }
        }
        const int tile = first_tile + tile_set, filter = first_filter + filter_set;
        const long spectrum = ((first_plane + filter) * tiles + tile) * GROUPS + group;
        float2* to = sums + spectrum * FREQUENCIES + blockIdx.y * SPAN + lane;
        #pragma unroll
        for (int i = 0; i < TILES * FILTERS; ++i) {
            const int t = i % TILES * TILE_SETS, f = i / TILES * FILTER_SETS;
            if (tile + t < tiles && filter + f < s.channels)
                to[(long(f) * tiles + t) * GROUPS * FREQUENCIES] = total[i % TILES][i / TILES];
        }
    }
}

extern "C" int multiply_spectra(const float* x, const float* w, float2* x_spectra,
                                float2* w_spectra, float2* sums, long batch, long channels,
                                long size, long width) {
    const Shape s(batch, channels, size, width);
    transform_kernel<<<s.channels * s.channels, LANES>>>(w, s.width, 0, 1, w_spectra);
    transform_kernel<<<s.tiles(), LANES>>>(x, s.size, s.step, s.across, x_spectra);
    const int blocks =
        s.batch * cdiv(s.across * s.across, BLOCK_TILES) * cdiv(channels, BLOCK_FILTERS);
    product_kernel<<<dim3(blocks, FREQUENCIES / SPAN), PRODUCT_THREADS>>>(
        s, x_spectra, w_spectra, sums);
    return cudaGetLastError();
}
