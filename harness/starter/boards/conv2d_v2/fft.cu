// The plain convolution by FFT, with all channels in one group.
#include "product.cuh"

__global__ void __launch_bounds__(OutputTile::THREADS)
output_kernel(Shape s, const float2* sums, float* out) {
    const OutputTile tile(s, sums);
    for (int i = threadIdx.x; i < tile.rows * tile.columns; i += OutputTile::THREADS) {
        const int row = i / tile.columns, column = i % tile.columns;
        out[(tile.plane * s.out_size + tile.top + row) * s.out_size + tile.left + column] =
            tile.part(0, row, column);
    }
}

extern "C" int write_outputs(const float2* sums, float* out, long batch, long channels, long size,
                             long width) {
    const Shape s(batch, channels, size, width);
    output_kernel<<<s.tiles(), OutputTile::THREADS, OutputTile::shared_bytes(s)>>>(s, sums, out);
    return cudaGetLastError();
}
