// The convolution by FFT, after which the sums at risk are added up again in the reference's order.
//
// A block redoes the queued jobs of one region for a few filters. Each term takes a load from
// shared memory, which sets the pace, so a warp's 32 outputs must start in 32 different banks.
// Some banks have longer queues than others. To even that out, half of each warp lags a row
// behind, which moves its loads to other banks.
#include "product.cuh"
#include "risk.cuh"

// A knob: the warps for each filter.
constexpr int REDO_WARPS = 2;

constexpr int PLANES = 4;  // filters of a block
constexpr int HELD = cdiv(12, REDO_WARPS);  // outputs that a thread can hold
constexpr int REDO_THREADS = PLANES * REDO_WARPS * LANES;

// Take a job from up to 32 queues, one for each lane. Lanes from 16 on lag. `left` is the
// length of this lane's queue. An idle lane gets a free bank - 32 as its place.
__device__ Job take(int& left, const Job* jobs, int pitch, int capacity) {
    const int lane = threadIdx.x % LANES;
    auto beside = [&](int value, int rows) {
        return __shfl_sync(~0u, value, (lane + rows * pitch) & (LANES - 1));
    };
    // Bank `lane` serves its own queue or, lagging, the next. The 16 banks lag for which the queues
    // that way are longest, beside those the other way.
    int pull = 0, rank = 0;
    for (int i = 0; i < 3; ++i) pull += (beside(left, 1 + i) - beside(left, -i)) * (4 >> i);
    pull = pull * LANES + lane;
    #pragma unroll 4
    for (int other = 0; other < LANES; ++other) rank += __shfl_sync(~0u, pull, other) < pull;
    const bool lags = rank >= LANES / 2;

    const int own = lags ? -1 : --left;
    const int given = beside(lags, -1) ? --left : -1, next = beside(given, 1);
    left = max(left, 0);
    const int bank = (lane + lags * pitch) % LANES, index = lags ? next : own;
    const Job job = index < 0 ? Job{bank - LANES, 0} : jobs[bank * capacity + index];
    // It goes to the lane whose number is the bank's rank.
    int from = 0;
    #pragma unroll
    for (int bit = 1; bit < LANES; bit *= 2)
        from |= __ballot_sync(~0u, rank & bit) ^ (lane & bit ? ~0u : 0);
    from = __ffs(~from) - 1;
    return {__shfl_sync(~0u, job.place, from), __shfl_sync(~0u, job.after, from)};
}

// Add one channel's terms to the first `held` sums, in the reference's order.
template <int N> __device__ __forceinline__ void add_channel(
    int held, float* sums, const int* starts, const float* pixels, const float* weights,
    int width, int pitch
) {
    if constexpr (N > 0) {
        if (held < N) return add_channel<N - 1>(held, sums, starts, pixels, weights, width, pitch);
        const int lag = threadIdx.x % LANES / (LANES / 2);
        #pragma unroll 1
        for (int step = 0; step <= width; ++step) {
            __syncwarp();
            const int row = step - lag;
            if (row < 0 || row == width) continue;
            auto add = [&](int column, float weight) {
                #pragma unroll
                for (int i = 0; i < N; ++i)
                    sums[i] = fmaf((pixels + row * pitch + starts[i])[column], weight, sums[i]);
            };
            if (width == 32) {  // the ranked case: unrolled, and with four weights to a load
                #pragma unroll
                for (int column = 0; column < 32; column += 4) {
                    const float4 w = *reinterpret_cast<const float4*>(weights + row * 32 + column);
                    add(column, w.x), add(column + 1, w.y);
                    add(column + 2, w.z), add(column + 3, w.w);
                }
            } else {
                #pragma unroll 2
                for (int i = 0; i < width; ++i) add(i, weights[row * width + i]);
            }
        }
    }
}

// Lays out each region of each channel as redo_kernel wants it in shared memory, since copies of 16
// bytes could not make rows of an odd length.
__global__ void regions_kernel(Shape s, const float* __restrict__ x, Queues q, float* regions) {
    const int region = blockIdx.x % (q.across * q.across);
    const int top = region / q.across * q.side, left = region % q.across * q.side;
    x += long(blockIdx.x / (q.across * q.across)) * s.size * s.size;
    #pragma unroll 4
    for (int i = threadIdx.x; i < q.pixels; i += blockDim.x) {
        const int row = top + i / q.pitch, column = left + i % q.pitch;
        regions[long(blockIdx.x) * q.pixels + i] =
            row < s.size && column < s.size ? x[row * s.size + column] : 0;
    }
}

// Starts a copy of whole quads to shared memory, by this many threads.
template <int THREADS> __device__ void copy(float* to, const float* from, int floats) {
    for (int i = 4 * (threadIdx.x % THREADS); i < floats; i += 4 * THREADS)
        __pipeline_memcpy_async(to + i, from + i, 16);
}

__global__ void __launch_bounds__(REDO_THREADS, 1)
redo_kernel(Shape s, const float* x, const float* w, Queues q, float* out) {
    const int lane = threadIdx.x % LANES, warp = threadIdx.x / LANES, mine = warp / REDO_WARPS;
    const int regions = q.across * q.across, region = blockIdx.x % regions;
    const long filter = blockIdx.y * PLANES + mine, image = blockIdx.x / regions;
    const long plane = image * s.channels + filter;
    const int top = region / q.across * q.side, left = region % q.across * q.side;
    out += (plane * s.out_size + top) * s.out_size + left;
    const auto output = [&](Job job) -> float& {
        return out[job.place / q.pitch * s.out_size + job.place % q.pitch];
    };

    // Two buffers, each with a channel of the region and the filters. One fills while one is read.
    extern __shared__ float4 buffers[];
    const int area = cdiv(s.width * s.width, 4) * 4;
    const auto pixels_of = [&](int channel) {
        return reinterpret_cast<float*>(buffers) + channel % 2 * (q.pixels + PLANES * area);
    };
    const auto weights_of = [&](int channel) {
        return pixels_of(channel) + q.pixels + mine * area;
    };
    const auto fetch = [&](int channel) {
        const long index = (image * s.channels + channel) * regions + region;
        copy<REDO_THREADS>(pixels_of(channel), x + index * q.pixels, q.pixels);
        if (filter < s.channels)
            copy<REDO_WARPS * LANES>(weights_of(channel),
                                     w + (filter * s.channels + channel) * area, area);
        __pipeline_commit();
    };

    for (int group = 0; group < GROUPS; ++group) {
        const int first = s.first_channel(group), end = s.first_channel(group + 1);
        const long queue = q.first(plane, region, group);
        int waiting = filter < s.channels ? q.counts[queue + lane] : 0;
        while (__syncthreads_or(waiting)) {
            if (first < end) fetch(first);
            // A filter's warps all work out the same turns, and each keeps its share.
            Job jobs[HELD];
            int starts[HELD], held = 0;
            float sums[HELD];
            #pragma unroll
            for (int i = 0; i < HELD; ++i) {
                jobs[i] = {-LANES, 0};
                #pragma unroll 1
                for (int turn = 0; turn < REDO_WARPS && __any_sync(~0u, waiting); ++turn) {
                    const Job job = take(waiting, q.jobs + queue * q.capacity, q.pitch, q.capacity);
                    if (turn == warp % REDO_WARPS) jobs[i] = job, ++held;
                }
                starts[i] = jobs[i].place + (jobs[i].place < 0) * LANES;
                sums[i] = jobs[i].place < 0 ? 0 : output(jobs[i]);
            }
            for (int channel = first; channel < end; ++channel) {
                __pipeline_wait_prior(0);
                __syncthreads();
                if (channel + 1 < end) fetch(channel + 1);
                add_channel<HELD>(held, sums, starts, pixels_of(channel), weights_of(channel),
                                  s.width, q.pitch);
            }
            #pragma unroll
            for (int i = 0; i < HELD; ++i)
                if (jobs[i].place >= 0) output(jobs[i]) = sums[i] + jobs[i].after;
        }
    }
}

// Each filter of `w` is padded to whole quads.
extern "C" int write_outputs(const float* x, const float* w, const float2* sums, float* regions,
                             int* counts, Job* jobs, float* out, long batch, long channels,
                             long size, long width, long across, long side, long pitch, long pixels,
                             long capacity, long redo_bytes) {
    const Shape s(batch, channels, size, width);
    const Queues q = {counts, jobs, int(across), int(side), int(pitch), int(pixels), int(capacity)};
    constexpr auto LIMIT = cudaFuncAttributeMaxDynamicSharedMemorySize;
    const int tile_bytes = OutputTile::shared_bytes(s);
    cudaFuncSetAttribute(output_kernel, LIMIT, tile_bytes);
    output_kernel<<<s.tiles(), OutputTile::THREADS, tile_bytes>>>(s, sums, q, out);

    regions_kernel<<<batch * channels * across * across, 512>>>(s, x, q, regions);
    const dim3 grid(batch * across * across, cdiv(channels, PLANES));
    cudaFuncSetAttribute(redo_kernel, LIMIT, redo_bytes);
    redo_kernel<<<grid, REDO_THREADS, redo_bytes>>>(s, regions, w, q, out);
    return cudaGetLastError();
}
