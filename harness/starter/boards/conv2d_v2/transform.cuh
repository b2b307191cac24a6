// The Fourier transform of tiles of 64 by 64 real values, a warp to each.
#pragma once
#include <cuda_runtime.h>

// A knob: the groups of channels whose sums are transformed back apart.
constexpr int GROUPS = 8;

constexpr int LANES = 32, TILE = 64, HALF = TILE / 2, FREQUENCIES = TILE * HALF;

__host__ __device__ constexpr int cdiv(int a, int b) { return (a + b - 1) / b; }

// A filter is `width` wide. A tile gives `step` outputs each way, and a row has `across` tiles.
struct Shape {
    int batch, channels, size, width, out_size, step, across;

    Shape(int batch, int channels, int size, int width)
        : batch(batch), channels(channels), size(size), width(width), out_size(size - width + 1),
          step(TILE - width + 1), across(cdiv(out_size, step)) {}
    int tiles() const { return batch * channels * across * across; }
    __device__ int first_channel(int group) const { return channels * group / GROUPS; }
};

// exp(i pi n / TILE), by its series so that the compiler works it out.
__host__ __device__ constexpr float2 root(int n) {
    double re = 0, im = 0, term = 1;
    for (int i = 0; i < 40; ++i) {
        (i % 2 ? im : re) += i % 4 < 2 ? term : -term;
        term *= 3.141592653589793 * n / TILE / (i + 1);
    }
    return {float(re), float(im)};
}

// Multiply v[i] by root(i * STEP).
template <int N, int STEP> __device__ __forceinline__ void twist(float2* v) {
    if constexpr (N > 1) {
        constexpr float2 w = root((N - 1) * STEP);
        const float2 a = v[N - 1];
        v[N - 1] = {a.x * w.x - a.y * w.y, a.x * w.y + a.y * w.x};
        twist<N - 1, STEP>(v);
    }
}

// An FFT in one thread's registers. The frequencies come out shuffled, and go back in that way.
template <int N, bool BACK> __device__ __forceinline__ void fft(float2* v) {
    if constexpr (N > 1) {
        constexpr int H = N / 2;
        if (BACK) fft<H, BACK>(v), fft<H, BACK>(v + H), twist<H, -TILE / H>(v + H);
        #pragma unroll
        for (int i = 0; i < H; ++i) {
            const float2 a = v[i], b = v[H + i];
            v[i] = {a.x + b.x, a.y + b.y};
            v[H + i] = {a.x - b.x, a.y - b.y};
        }
        if (!BACK) twist<H, TILE / H>(v + H), fft<H, BACK>(v), fft<H, BACK>(v + H);
    }
}

// A warp transforms a tile: first a column to each lane, then a row. A column's halves become the
// two parts of 32 complex numbers, and with a twist their FFT has all that the real column holds.
__global__ void __launch_bounds__(LANES)
transform_kernel(const float* __restrict__ images, int size, int step, int across, float2* out) {
    __shared__ float2 turned[HALF][TILE + 1];
    const int lane = threadIdx.x, tile = blockIdx.x % (across * across);
    const int top = tile / across * step, left = tile % across * step;
    images += (long(blockIdx.x / (across * across)) * size + top) * size + left;
    float2 v[TILE];
    #pragma unroll 1
    for (int column = lane; column < TILE; column += LANES) {
        const int rows = left + column < size ? size - top : 0;
        auto pixel = [&](int row) { return row < rows ? images[row * size + column] : 0; };
        #pragma unroll
        for (int i = 0; i < HALF; ++i) v[i] = {pixel(i), pixel(HALF + i)};
        twist<HALF, 1>(v), fft<HALF, false>(v);
        #pragma unroll
        for (int i = 0; i < HALF; ++i) turned[i][column] = v[i];
    }
    __syncwarp();
    #pragma unroll
    for (int i = 0; i < TILE; ++i) v[i] = turned[lane][i];
    fft<TILE, false>(v);
    out += long(blockIdx.x) * FREQUENCIES + lane;
    #pragma unroll
    for (int i = 0; i < TILE; ++i) out[i * LANES] = v[i];
}

// A tile of the output, whose groups' sums a block transforms back: by rows, then by columns.
struct OutputTile {
    static constexpr int THREADS = LANES * (GROUPS % 4 == 0 ? 4 : GROUPS % 3 == 0 ? 3 : GROUPS);
    // Past `step`, the filter has wrapped around the tile's edge, so those columns are not kept.
    static int shared_bytes(Shape s) { return GROUPS * HALF * (s.step | 1) * sizeof(float2); }

    long plane;
    int top, left, rows, columns, pitch;

    __device__ OutputTile(Shape s, const float2* __restrict__ sums) : pitch(s.step | 1) {
        const int lane = threadIdx.x % LANES, tile = blockIdx.x % (s.across * s.across);
        plane = blockIdx.x / (s.across * s.across);
        top = tile / s.across * s.step, left = tile % s.across * s.step;
        rows = min(s.step, s.out_size - top), columns = min(s.step, s.out_size - left);

        float2 v[TILE];
        #pragma unroll 1
        for (int group = threadIdx.x / LANES; group < GROUPS; group += THREADS / LANES) {
            const float2* from = sums + (long(blockIdx.x) * GROUPS + group) * FREQUENCIES + lane;
            #pragma unroll
            for (int i = 0; i < TILE; ++i) v[i] = __ldcs(from + i * LANES);
            fft<TILE, true>(v);
            #pragma unroll
            for (int i = 0; i < TILE; ++i)
                if (i < columns) at(group, lane, i) = v[i];
        }
        __syncthreads();
        #pragma unroll 1
        for (int index = threadIdx.x; index < GROUPS * columns; index += THREADS) {
            const int group = index / columns, column = index % columns;
            #pragma unroll
            for (int i = 0; i < HALF; ++i) v[i] = at(group, i, column);
            fft<HALF, true>(v), twist<HALF, -1>(v);
            #pragma unroll
            for (int i = 0; i < HALF; ++i) at(group, i, column) = v[i];
        }
        __syncthreads();
    }
    __device__ float2& at(int group, int row, int column) const {
        extern __shared__ float2 parts[];
        return parts[(group * HALF + row) * pitch + column];
    }
    __device__ float part(int group, int row, int column) const {
        return (&at(group, row % HALF, column).x)[row / HALF] / FREQUENCIES;
    }
};
