// Chooses the groups of channels in which the reference's rounding could take an output past its
// tolerance, and queues them to be added up again.
//
// The rounding of an addition depends on the term and on the running sum's power of two, but not on
// that sum's last bits. So a group can be redone from the FFT's running sum, whatever came before.
#pragma once
#include "transform.cuh"

// Not a knob to tune: less is quicker, and fails now and then.
constexpr float MARGIN = 3.3;

// One group of one output. `after` is the sum of the next groups, up to one that is redone too.
struct alignas(8) Job { int place; float after; };

// The output is cut into `across` by `across` regions that are `side` wide, each of which reads
// `pixels` in rows of `pitch`. Each plane, region, group and bank of shared memory has a queue.
struct Queues {
    int* counts;
    Job* jobs;
    int across, side, pitch, pixels, capacity;

    __device__ long first(long plane, int region, int group) const {
        return ((plane * across * across + region) * GROUPS + group) * LANES;
    }
    // Queues an output for each group whose bit is set in `groups`.
    __device__ void add(long plane, int row, int column, int groups, const float* afters) const {
        const int place = row % side * pitch + column % side;
        const long queue = first(plane, row / side * across + column / side, 0) + place % LANES;
        int slots[GROUPS];  // all asked for before any is used, so as to wait only once
        #pragma unroll
        for (int g = 0; g < GROUPS; ++g)
            if (groups >> g & 1) slots[g] = atomicAdd(counts + queue + g * LANES, 1);
        #pragma unroll
        for (int g = 0; g < GROUPS; ++g)
            if (groups >> g & 1)
                jobs[(queue + g * LANES) * capacity + slots[g]] = {place, afters[g]};
    }
};

// The mean square of one group's sum, from a sample of the tile's outputs.
__device__ float spread_of(const OutputTile& tile) {
    float spread = 0;
    for (int i = threadIdx.x % LANES; i < 4 * LANES; i += LANES) {
        const int output = i * tile.rows * tile.columns / (4 * LANES);
        #pragma unroll
        for (int group = 0; group < GROUPS; ++group) {
            const float sample = tile.part(group, output / tile.columns, output % tile.columns);
            spread += sample * sample / (4 * GROUPS * LANES);
        }
    }
    for (int other = 16; other > 0; other /= 2) spread += __shfl_xor_sync(~0u, spread, other);
    return spread;
}

// Writes each output's sum up to its first group at risk.
__global__ void __launch_bounds__(OutputTile::THREADS, 3)
output_kernel(Shape s, const float2* sums, Queues queues, float* out) {
    const OutputTile tile(s, sums);
    const float spread = spread_of(tile);
    // The FFT's own rounding is like that of 512 more terms.
    const float terms = float(cdiv(s.channels, GROUPS)) * s.width * s.width + 512;

    for (int i = threadIdx.x; i < tile.rows * tile.columns; i += OutputTile::THREADS) {
        const int row = i / tile.columns, column = i % tile.columns;
        // A group's rounding has a variance in proportion to the running sum's mean square. We know
        // that sum at both ends, and let it wander between: a little in each group, and far in one.
        float variances[GROUPS], sum = 0, total = 0, reserve = 1.75f * spread * terms;
        #pragma unroll
        for (int g = 0; g < GROUPS; ++g) {
            const float before = sum;
            sum += tile.part(g, row, column);
            const float square = (before * before + before * sum + sum * sum) * (1.0f / 3);
            total += variances[g] = (square + 0.2f * spread) * terms;
            reserve += 64 * square;  // a redone group is still out by a last place or two
        }
        const float tolerance = 1e-3f + 1e-3f * fabsf(sum);
        const auto is_safe = [&](float variance) {
            return MARGIN * 0x1p-24f * sqrtf(variance + reserve) <= tolerance && isfinite(total);
        };
        if (!is_safe(total)) {
            // Leave the quietest groups as they are, as many as is safe.
            float afters[GROUPS];
            int at_risk = 0;
            sum = 0;
            #pragma unroll
            for (int g = GROUPS - 1; g >= 0; --g) {
                float no_louder = 0;
                #pragma unroll
                for (float other : variances) no_louder += other <= variances[g] ? other : 0;
                if (is_safe(no_louder)) sum += tile.part(g, row, column);
                else at_risk |= 1 << g, afters[g] = sum, sum = 0;
            }
            queues.add(tile.plane, tile.top + row, tile.left + column, at_risk, afters);
        }
        out[(tile.plane * s.out_size + tile.top + row) * s.out_size + tile.left + column] = sum;
    }
}
