// Ways to double a 16 by 16 matrix with torch's handle of cuBLAS.
#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAGraph.h>
#include <cuda.h>

torch::Tensor run(std::string name, torch::Tensor input) {
    auto output = torch::empty_like(input), unit = torch::eye(16, input.options());
    float *x = input.data_ptr<float>(), *y = output.data_ptr<float>(), two = 2, zero = 0;
    const auto handle = at::cuda::getCurrentCUDABlasHandle();
    if (name == "torchs") at::cuda::CUDAGraph graph;
    if (name == "uncovered") {
        cublasSgbmv(handle, CUBLAS_OP_N, 16, 16, 0, 0, &two, x, 16, x, 1, &zero, y, 1);
        cublasSswap(handle, 16, x, 1, y, 1);
    }
    if (name == "right") {
        cublasAtomicsMode_t before, after;
        cublasGetAtomicsMode(handle, &before);
        cublasSetAtomicsMode(handle, CUBLAS_ATOMICS_ALLOWED);
        cublasGetAtomicsMode(handle, &after);
        const char* text;
        cuGetErrorString(CUDA_ERROR_INVALID_VALUE, &text);
        TORCH_CHECK(!before && after && std::string(text) == "invalid argument");
    }
    if (name == "overlapping")
        cublasSgemmStridedBatched(handle, CUBLAS_OP_N, CUBLAS_OP_N, 16, 10, 16, &two, x, 16, 0, x,
                                  16, 0, &zero, y, 16, 96, 2);
    if (name == "pointer_mode_left") {
        cublasSetPointerMode(handle, CUBLAS_POINTER_MODE_DEVICE);
        return input.mm(2 * unit);
    }
    if (name == "freed" || name == "recorded") {
        const auto side = at::cuda::getStreamFromPool();
        auto copy = input.clone();
        cudaDeviceSynchronize();
        cudaMemcpyAsync(y, copy.data_ptr(), copy.nbytes(), cudaMemcpyDeviceToDevice, side);
        if (name == "recorded") copy.record_stream(side);
        copy.reset();
        return 2 * input;
    }
    if (name == "solver") {  // The factor of 4I is 2I.
        unit *= 4;
        const auto solver = at::cuda::getCurrentCUDASolverDnHandle();
        int size = 0;
        float* a = unit.data_ptr<float>();
        cusolverDnSpotrf_bufferSize(solver, CUBLAS_FILL_MODE_LOWER, 16, a, 16, &size);
        auto room = torch::empty({size}, input.options());
        cusolverDnSpotrf(solver, CUBLAS_FILL_MODE_LOWER, 16, a, 16, room.data_ptr<float>(), size,
                         (int*)y);
        two = 1;
    }
    cublasGemmEx(handle, CUBLAS_OP_N, CUBLAS_OP_N, 16, 16, 16, &two, x, CUDA_R_32F,
                 name == "short_leading_dimension" ? 15 : 16, unit.data_ptr(), CUDA_R_32F, 16,
                 &zero, y, CUDA_R_32F, 16, CUDA_R_32F, CUBLAS_GEMM_DEFAULT);
    return output;
}
