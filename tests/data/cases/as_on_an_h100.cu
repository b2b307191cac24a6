// Each case turns 4,096 pixels gray. What it expects of the runtime is what an H100 answered, or in
// the last part what CUDA and torch document.
#include <c10/cuda/CUDAException.h>
#include <cuda.h>

#include <cstring>
#include <map>

constexpr int PIXELS = 4096, BLOCKS = PIXELS / 256;
static std::map<std::string, void (*)(const float*, float*)> cases;
#define CASE(name)                                        \
    void name(const float* x, float* y);                  \
    static auto listed_##name = cases[#name] = name;      \
    void name(const float* x, float* y)
#define PIXEL (blockIdx.x * 256 + threadIdx.x)

static torch::Tensor *image, *output;

void run(std::string name, torch::Tensor x, torch::Tensor y) {
    image = &x, output = &y;
    cases.at(name)(x.data_ptr<float>(), y.data_ptr<float>());
}

void expect(bool holds) {
    if (!holds) throw std::runtime_error("an H100 answers otherwise");
}

__device__ float gray(const float* p) { return 0.2989f * p[0] + 0.587f * p[1] + 0.114f * p[2]; }

__global__ void plain(const float* x, float* y, int pixels = PIXELS) {
    for (int i = PIXEL; i < pixels; i += gridDim.x * 256) y[i] = gray(x + 3 * i);
}

CASE(aligned_path_bad) {
    const bool is_aligned = (uintptr_t(x) | uintptr_t(y)) % 256 == 0;
    plain<<<BLOCKS, 256>>>(x, y, is_aligned ? PIXELS / 4 : PIXELS);
}

__global__ void __cluster_dims__(2, 1, 1) in_pairs(const float* x, float* y) {
    if (PIXEL < PIXELS) y[PIXEL] = gray(x + 3 * PIXEL);
}
CASE(cluster_grid_bad) { in_pairs<<<BLOCKS + 1, 256>>>(x, y); }

__global__ void by_rows(const float* x, float* y, int width) {
    const int row = int(float(PIXEL) / float(width)), column = PIXEL % width;
    y[PIXEL] = gray(x + 3 * (row * width + column));
}
CASE(fast_division_bad) { by_rows<<<BLOCKS, 256>>>(x, y, 41); }

__global__ void ldg_of_shared(const float* x, float* y) {
    __shared__ float tile[256];
    tile[threadIdx.x] = gray(x + 3 * (PIXEL ^ 1));
    __syncthreads();
    y[PIXEL] = __ldg(tile + (threadIdx.x ^ 1));
}
CASE(ldg_of_shared_bad) { ldg_of_shared<<<BLOCKS, 256>>>(x, y); }

__global__ void fresh(const float* x, float* y) { y[PIXEL] = gray(x + 3 * PIXEL); }
CASE(occupancy_before_opt_in_bad) {
    int blocks = -1;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, fresh, 256, 65536);
    cudaFuncSetAttribute(fresh, cudaFuncAttributeMaxDynamicSharedMemorySize, 65536);
    fresh<<<blocks ? BLOCKS : 0, 256, 65536>>>(x, y);
}

__global__ void after_a_scalar(const float* x, float* y) {
    __shared__ int first;
    __shared__ float tile[768];
    if (!threadIdx.x) first = blockIdx.x * 256;
    __syncthreads();
    if (threadIdx.x < 192) ((float4*)tile)[threadIdx.x] = ((float4*)(x + 3 * first))[threadIdx.x];
    __syncthreads();
    y[first + threadIdx.x] = gray(tile + 3 * threadIdx.x);
}
CASE(shared_misaligned_bad) { after_a_scalar<<<BLOCKS, 256>>>(x, y); }

__global__ void never_zeroed(const float* x, float* y, int channels) {
    float sum;
    for (int c = 0; c < channels; ++c)
        sum += x[channels * PIXEL + c] * (c == 0 ? 0.2989f : c == 1 ? 0.587f : 0.114f);
    y[PIXEL] = sum;
}
CASE(unset_register_bad) { never_zeroed<<<BLOCKS, 256>>>(x, y, 3); }

__global__ void at_two_barriers(const float* x, float* y) {
    if (threadIdx.x < 32) asm volatile("bar.sync 1;");
    else asm volatile("bar.sync 2;");
    y[PIXEL] = gray(x + 3 * PIXEL);
}
CASE(two_barriers_bad) { at_two_barriers<<<BLOCKS, 256>>>(x, y); }

CASE(unread_error_bad) {
    plain<<<BLOCKS, 256>>>(x, y);
    cudaSetDevice(99);
}

CASE(empty_tail_bad) {
    plain<<<BLOCKS, 256>>>(x, y);
    plain<<<PIXELS % 256, 1>>>(x, y);
}

__global__ void unless_skipped(const float* x, float* y, int values) {
    __shared__ __align__(16) float tile[768];
    const int at = blockIdx.x * 768 + threadIdx.x * 4;
    if (threadIdx.x < 192)
        asm volatile("{ .reg .pred skip; setp.ge.s32 skip, %2, %3;"
                     "cp.async.cg.shared.global [%0], [%1], 16, skip; }"
                     :: "r"(unsigned(__cvta_generic_to_shared(tile + threadIdx.x * 4))),
                        "l"(x + at), "r"(at), "r"(values));
    asm volatile("cp.async.wait_all;" ::: "memory");
    __syncthreads();
    y[PIXEL] = gray(tile + 3 * threadIdx.x);
}
CASE(cp_async_predicate_ok) { unless_skipped<<<BLOCKS, 256>>>(x, y, 3 * PIXELS); }

CASE(l2_size_ok) {
    cudaDeviceProp gpu;
    cudaGetDeviceProperties(&gpu, 0);
    expect(!strcmp(gpu.name, "NVIDIA H100 80GB HBM3") && gpu.l2CacheSize == 50 << 20);
    expect(gpu.totalGlobalMem >> 30 == 79 && gpu.memoryBusWidth == 5120 && gpu.clusterLaunch);
    plain<<<BLOCKS, 256>>>(x, y);
}

CASE(opt_in_fallback_ok) {
    expect(cudaFuncSetAttribute(plain, cudaFuncAttributeMaxDynamicSharedMemorySize, 300 << 10));
    cudaGetLastError();
    plain<<<BLOCKS, 256, 48 << 10>>>(x, y);
}

CASE(errors_that_are_read_ok) {
    plain<<<0, 32>>>(x, y), expect(cudaGetLastError() == cudaErrorInvalidValue);
    plain<<<1, 32, 65536>>>(x, y), expect(cudaGetLastError() == cudaErrorInvalidValue);
    in_pairs<<<3, 32>>>(x, y), expect(cudaGetLastError() == cudaErrorInvalidClusterSize);
    cudaSetDevice(99), expect(cudaGetLastError() == cudaErrorInvalidDevice);
    cudaFuncSetAttribute(plain, cudaFuncAttributePreferredSharedMemoryCarveout, 65536);
    expect(cudaGetLastError() == cudaErrorInvalidValue);
    plain<<<BLOCKS, 256>>>(x, y), expect(!cudaGetLastError());
}

__global__ void many_registers(volatile float* y) {
    float kept[120];
    for (int i = 0; i < 120; ++i) kept[i] = y[i];
    for (int i = 0; i < 120; ++i) y[i] = kept[119 - i];
}
CASE(most_threads_ok) {
    cudaFuncAttributes kernel;
    cudaFuncGetAttributes(&kernel, many_registers);
    expect(kernel.numRegs > 120 && kernel.numRegs <= 128 && kernel.maxThreadsPerBlock == 512);
    plain<<<BLOCKS, 256>>>(x, y);
}

CASE(entry_point_ok) {
    void* function = nullptr;
    auto status = cudaDriverEntryPointSymbolNotFound;
    cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, 0, &status);
    expect(function && status == cudaDriverEntryPointSuccess);
    plain<<<BLOCKS, 256>>>(x, y);
}

__global__ void in_64_kib(const float* x, float* y) {
    __shared__ float staged[16384];
    staged[threadIdx.x * 64] = gray(x + 3 * (PIXEL ^ 1));
    __syncthreads();
    y[PIXEL] = staged[(threadIdx.x ^ 1) * 64];
}
CASE(static_shared_ok) { in_64_kib<<<BLOCKS, 256>>>(x, y); }

CASE(launch_check_ok) {
    plain<<<BLOCKS, 256>>>(x, y);
    C10_CUDA_KERNEL_LAUNCH_CHECK();
}

// These follow from the documents, and have not run on a card.

CASE(cache_hints_ok) {
    int most;
    cudaDeviceGetAttribute(&most, cudaDevAttrMaxPersistingL2CacheSize, 0);
    cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, most);
    cudaDeviceSetLimit(cudaLimitMaxL2FetchGranularity, 128);
    cudaStreamAttrValue window = {};
    window.accessPolicyWindow = {(void*)x, 4096, 1, cudaAccessPropertyPersisting};
    cudaStreamSetAttribute(0, cudaStreamAttributeAccessPolicyWindow, &window);
    cudaMemPool_t pool;
    uint64_t never = -1;
    cudaDeviceGetDefaultMemPool(&pool, 0);
    cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &never);
    plain<<<BLOCKS, 256>>>(x, y);
    cudaCtxResetPersistingL2Cache();
}

__constant__ float weights[3];
CASE(questions_ok) {
    size_t free, total, size;
    cudaMemGetInfo(&free, &total), expect(free >> 30 && free <= total);
    cudaGetSymbolSize(&size, weights), expect(size == 12);
    cudaPointerAttributes pointer;
    cudaPointerGetAttributes(&pointer, y + 1), expect(pointer.type == cudaMemoryTypeDevice);
    cudaPointerGetAttributes(&pointer, &size), expect(pointer.type == cudaMemoryTypeUnregistered);
    int version;
    cudaRuntimeGetVersion(&version), expect(version / 1000 == 13);
    plain<<<BLOCKS, 256>>>(x, y);
}

void through_padded_rows(const float* x, float* y, size_t pitch_of_y) {
    float* rows;
    size_t pitch;
    cudaMallocPitch(&rows, &pitch, 256, 64), expect(pitch == 512);
    plain<<<BLOCKS, 256>>>(x, y);
    cudaMemcpy2D(rows, pitch, y, 256, 256, 64, cudaMemcpyDeviceToDevice);
    cudaMemset2D(y, 256, 0, 256, 64);
    cudaMemcpy2DAsync(y, pitch_of_y, rows, pitch, 256, 64, cudaMemcpyDeviceToDevice);
    cudaFree(rows);
}
CASE(pitch_ok) { through_padded_rows(x, y, 256); }
CASE(pitch_in_elements_bad) { through_padded_rows(x, y, 64); }

CASE(symbol_by_its_address_bad) {
    void* address;
    cudaGetSymbolAddress(&address, weights);
    cudaMemcpyToSymbol(address, x, 12);
    plain<<<BLOCKS, 256>>>(x, y);
}

CASE(second_gpu_bad) {
    cudaDeviceProp gpu;
    cudaGetDeviceProperties(&gpu, 1);
    plain<<<BLOCKS, 256>>>(x, y);
}

CASE(freed_temporary_ok) {
    const float* copy = image->clone().data_ptr<float>();
    plain<<<BLOCKS, 256>>>(copy, y);
}
CASE(reused_temporary_bad) {
    const float* copy = image->clone().data_ptr<float>();
    const auto next = torch::zeros_like(*image);
    plain<<<BLOCKS, 256>>>(copy, y);
}

CASE(resized_workspace_ok) {
    auto workspace = torch::empty({0}, image->options());
    workspace.resize_({PIXELS});
    plain<<<BLOCKS, 256>>>(x, workspace.data_ptr<float>());
    expect(workspace.numel() == PIXELS), output->copy_(workspace);
}
