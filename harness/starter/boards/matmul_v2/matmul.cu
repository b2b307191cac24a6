#include "gemm.cuh"

extern "C" int matmul(void *a, void *b, void *c, u64 m, u64 n, u64 k) {
  gemm::multiply<true>({a, 1, m, k, m * k, k}, {b, 1, k, n, k * n, n}, {c, 1, m, n, m * n, n});
  return cudaGetLastError();
}
