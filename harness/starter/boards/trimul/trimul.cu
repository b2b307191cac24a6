#include <cmath>
#include "project.cuh"
#include "gemm.cuh"
#include "finish.cuh"

struct Matrices { const float4 *of[MATRICES]; };

__global__ void to_fp16_kernel(const __grid_constant__ Matrices matrices, uint2 *out) {
  const u32 matrix = blockIdx.y, i = blockIdx.x * blockDim.x + threadIdx.x;
  const float factor = matrix == TO_OUT ? GATE_UNIT : matrix >= LEFT_GATE ? 0.5f : 1;
  const float4 v = matrices.of[matrix][i];
  out[matrix * (HIDDEN * DIM / 4) + i] = {pack(v.x * factor, v.y * factor),
                                          pack(v.z * factor, v.w * factor)};
}

// The scratch memory holds the weights, both sides, and the gates.
struct Scratch {
  half *weights, *sides;
  Gates *gates;

  Scratch(half *start, Shape shape)
      : weights(start), sides(start + MATRICES * HIDDEN * DIM),
        gates(reinterpret_cast<Gates *>(sides + u64(shape.slabs()) * 64 * 2 * HIDDEN)) {}
};

// A sum of n products could leave fp16's range, so the product is made sqrt(n) times too small.
// The second layer norm undoes that, given an epsilon that is n times too small.
extern "C" int project_sides(const float *x, const float *mask, const float *norm_weight,
                             const float *norm_bias, const float4 *left, const float4 *right,
                             const float4 *left_gate, const float4 *right_gate,
                             const float4 *out_gate, const float4 *to_out, half *memory, long batch,
                             long n) {
  const Shape shape = {u32(batch), u32(n)};
  const Scratch scratch(memory, shape);
  const Matrices matrices = {left, right, left_gate, right_gate, out_gate, to_out};
  to_fp16_kernel<<<dim3(HIDDEN * DIM / 4 / 256, MATRICES), 256>>>(
      matrices, reinterpret_cast<uint2 *>(scratch.weights));
  project::launch(scratch.weights, scratch.sides,
                  {shape, x, mask, norm_weight, norm_bias, scratch.gates, powf(n, -0.25f)});
  return cudaGetLastError();
}

extern "C" int multiply_sides(half *memory, half *product, long batch, long n) {
  const Shape shape = {u32(batch), u32(n)};
  const Scratch scratch(memory, shape);
  Planes left = shape.channels(scratch.sides, 2);
  left.count /= 2;
  Planes right = left;
  right.start = scratch.sides + left.count * left.plane_stride;
  gemm::multiply<false>(left, right, shape.channels(product));
  return cudaGetLastError();
}

extern "C" int project_back(half *memory, half *product, const float *norm_weight,
                            const float *norm_bias, half *out, long batch, long n) {
  const Shape shape = {u32(batch), u32(n)};
  const Scratch scratch(memory, shape);
  finish::launch(scratch.weights, product, out,
                 {shape, scratch.gates, norm_weight, norm_bias, EPSILON / n});
  return cudaGetLastError();
}
