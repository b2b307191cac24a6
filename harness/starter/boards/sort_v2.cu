#include <cuda_runtime.h>

// Knobs: the variant's values take the place of these five.
constexpr unsigned THREADS = 1024;
constexpr unsigned KEYS_PER_THREAD = 64;
constexpr unsigned WINDOW = 24576;  // bins that a block counts in shared memory
constexpr unsigned WRITE_THREADS = 256;
constexpr unsigned PIECE = 32768;  // the most outputs that a block writes

using u64 = unsigned long long;
// A key's bin is its lowest 24 bits, so the counting need not wait to know the keys' range.
constexpr unsigned BINS = 1 << 24, CHUNK = 2048, CHUNKS = BINS / CHUNK;

// The outputs from `begin` to `end`. Their chunk starts with `first_key`, at output `start`.
struct alignas(16) Piece { unsigned first_key, start, begin, end; };

// All zeros at first, and followed by the pieces.
struct alignas(128) Tables {
    unsigned is_unsortable, highest, lowest_inverted;
    unsigned totals[CHUNKS];
    alignas(128) u64 counts[BINS / 2];  // two bins to a word, to halve the atomics

    __device__ Piece* pieces() { return reinterpret_cast<Piece*>(this + 1); }
    __device__ void add(unsigned key, u64 pair) { atomicAdd(counts + key % BINS / 2, pair); }
    __device__ void add_total(unsigned key, unsigned count) {
        atomicAdd(totals + key % BINS / CHUNK, count);
    }
};

// Atomics on global memory are slow unless a warp's addresses are adjacent. So a block counts the
// keys near its own average in shared memory, and then adds those counts up side by side.
__global__ void __launch_bounds__(THREADS, 2)
count_kernel(const unsigned* __restrict__ keys, unsigned size, Tables* tables) {
    constexpr unsigned TILE = THREADS * KEYS_PER_THREAD, LOADS = 4, STRIP = 512;
    extern __shared__ __align__(8) unsigned near[];
    __shared__ unsigned extremes[2];
    const unsigned lane = threadIdx.x % 32;
    keys += blockIdx.x * TILE;
    size = min(size - blockIdx.x * TILE, TILE);

    const unsigned sample = keys[(2 * lane + 1) * size / 64];  // the same 32 in every warp
    for (unsigned i = threadIdx.x; i < WINDOW; i += THREADS) near[i] = 0;
    if (threadIdx.x < 2) extremes[threadIdx.x] = 0;
    const unsigned first = (__reduce_add_sync(~0u, sample / 32) - WINDOW / 2) / STRIP * STRIP;
    __syncthreads();

    unsigned lowest = sample, highest = sample;
    const auto count = [&](unsigned key) {
        lowest = min(lowest, key), highest = max(highest, key);
        if (key - first < WINDOW) {
            atomicAdd(near + (key - first), 1);
        } else if (key - first + 2 * BINS < 4 * BINS) {  // further off, torch will sort anyway
            tables->add(key, u64(1) << key % 2 * 32);
            tables->add_total(key, 1);
        }
    };
    const uint4* quads = reinterpret_cast<const uint4*>(keys);
    for (unsigned quad = threadIdx.x; quad < size / 4; quad += LOADS * THREADS) {
        uint4 held[LOADS];
        #pragma unroll
        for (unsigned i = 0; i < LOADS; ++i)
            if (quad + i * THREADS < size / 4) held[i] = __ldcs(quads + quad + i * THREADS);
        #pragma unroll
        for (unsigned i = 0; i < LOADS; ++i)
            if (quad + i * THREADS < size / 4)
                count(held[i].x), count(held[i].y), count(held[i].z), count(held[i].w);
    }
    if (threadIdx.x < size % 4) count(keys[size - 1 - threadIdx.x]);
    lowest = __reduce_min_sync(~0u, lowest), highest = __reduce_max_sync(~0u, highest);
    if (lane == 0) atomicMax(extremes, highest), atomicMax(extremes + 1, ~lowest);
    __syncthreads();

    if (threadIdx.x == 0)
        atomicMax(&tables->highest, extremes[0]), atomicMax(&tables->lowest_inverted, extremes[1]);
    for (unsigned strip = threadIdx.x / 32 * STRIP; strip < WINDOW; strip += THREADS / 32 * STRIP) {
        unsigned total = 0;
        #pragma unroll
        for (unsigned i = 0; i < STRIP; i += 64) {
            const unsigned bin = strip + i + 2 * lane;
            const uint2 pair = *reinterpret_cast<uint2*>(near + bin);
            if (pair.x | pair.y) tables->add(first + bin, u64(pair.y) << 32 | pair.x);
            total += pair.x + pair.y;
        }
        total = __reduce_add_sync(~0u, total);
        if (lane == 0 && total) tables->add_total(first + strip, total);
    }
}

// The sum of `value` over the block's earlier threads.
template <class Number> __device__ Number sum_before(Number value) {
    __shared__ Number of_warp[32];
    Number running = value;
    for (unsigned back = 1; back < 32; back *= 2) {
        const Number earlier = __shfl_up_sync(~0u, running, back);
        if (threadIdx.x % 32 >= back) running += earlier;
    }
    if (threadIdx.x % 32 == 31) of_warp[threadIdx.x / 32] = running;
    __syncthreads();
    for (unsigned warp = 0; warp < threadIdx.x / 32; ++warp) running += of_warp[warp];
    return running - value;
}

// Cuts each chunk's outputs into pieces. All blocks do the same sums, and share the writing, since
// one chunk may have all the keys.
constexpr unsigned PLAN_THREADS = 1024;
__global__ void __launch_bounds__(PLAN_THREADS) plan_kernel(Tables* tables) {
    constexpr unsigned EACH = CHUNKS / PLAN_THREADS;
    const unsigned lowest_chunk = ~tables->lowest_inverted / CHUNK, highest = tables->highest;
    if (blockIdx.x + threadIdx.x == 0)
        tables->is_unsortable = highest >> 31 || highest / CHUNK - lowest_chunk >= CHUNKS;
    const unsigned first_chunk = lowest_chunk + threadIdx.x * EACH;
    const auto pieces_for = [](unsigned total) { return (total + PIECE - 1) / PIECE; };
    unsigned totals[EACH];
    u64 both = 0;  // pieces above, outputs below
    #pragma unroll
    for (unsigned i = 0; i < EACH; ++i) {
        totals[i] = tables->totals[(first_chunk + i) % CHUNKS];
        both += u64(pieces_for(totals[i])) << 32 | totals[i];
    }
    both = sum_before(both);
    unsigned start = both, piece = both >> 32;
    #pragma unroll
    for (unsigned i = 0; i < EACH; ++i) {
        const unsigned end = start + totals[i];
        for (unsigned p = (blockIdx.x + i) % gridDim.x; p < pieces_for(totals[i]); p += gridDim.x)
            tables->pieces()[piece + p] = {(first_chunk + i) * CHUNK, start, start + p * PIECE,
                                           min(start + (p + 1) * PIECE, end)};
        start = end, piece += pieces_for(totals[i]);
    }
}

// An output's bin is the first that ends after it. Every fourth output finds that by bisection.
__global__ void __launch_bounds__(WRITE_THREADS) write_kernel(Tables* tables, unsigned* out) {
    constexpr unsigned PAIRS = CHUNK / 2 / WRITE_THREADS;
    __shared__ unsigned ends[CHUNK];
    const Piece piece = tables->pieces()[blockIdx.x];
    if (piece.begin == piece.end) return;

    u64 pairs[PAIRS], sums = 0;
    #pragma unroll
    for (unsigned i = 0; i < PAIRS; ++i)
        sums += pairs[i] = tables->counts[piece.first_key % BINS / 2 + threadIdx.x * PAIRS + i];
    unsigned end = piece.start + sum_before(unsigned(sums + (sums >> 32)));
    #pragma unroll
    for (unsigned i = 0; i < 2 * PAIRS; ++i)
        ends[threadIdx.x * 2 * PAIRS + i] = end += unsigned(pairs[i / 2] >> i % 2 * 32);
    __syncthreads();

    for (unsigned at = piece.begin / 128 * 128 + 4 * threadIdx.x; at < piece.end;
         at += 4 * WRITE_THREADS) {
        const unsigned* bin = ends;
        #pragma unroll
        for (unsigned step = CHUNK / 2; step > 0; step /= 2)
            if (bin[step - 1] <= at) bin += step;
        unsigned keys[4], bin_end = *bin;
        #pragma unroll
        for (unsigned i = 0; i < 4; ++i) {
            while (bin_end <= min(at + i, piece.end - 1)) bin_end = *++bin;
            keys[i] = piece.first_key + unsigned(bin - ends);
        }
        if (at >= piece.begin && at + 4 <= piece.end) {
            __stcs(reinterpret_cast<uint4*>(out + at), {keys[0], keys[1], keys[2], keys[3]});
            continue;
        }
        #pragma unroll
        for (unsigned i = 0; i < 4; ++i)
            if (at + i >= piece.begin && at + i < piece.end) out[at + i] = keys[i];
    }
}

static unsigned most_pieces(long size) { return (size < CHUNKS ? size : CHUNKS) + size / PIECE; }

extern "C" int table_words(int size) {
    return (sizeof(Tables) + most_pieces(size) * sizeof(Piece)) / 4;
}

extern "C" int count_keys(const unsigned* keys, long size, Tables* tables) {
    constexpr unsigned TILE = THREADS * KEYS_PER_THREAD, BYTES = WINDOW * sizeof(unsigned);
    cudaFuncSetAttribute(count_kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, BYTES);
    count_kernel<<<(size + TILE - 1) / TILE, THREADS, BYTES>>>(keys, size, tables);
    plan_kernel<<<size / (128 * PIECE) + 1, PLAN_THREADS>>>(tables);
    return cudaGetLastError();
}

extern "C" int write_keys(Tables* tables, long size, unsigned* out) {
    write_kernel<<<most_pieces(size), WRITE_THREADS>>>(tables, out);
    return cudaGetLastError();
}
