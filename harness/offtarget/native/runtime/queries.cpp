// What host code may ask about the GPU. The answers need the vendor's own structs and numbers,
// so they are here and not in library.py. The GPU_ macros come from the command line.
#include <string.h>

#include <map>
#include <stdexcept>

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define EITHER(cuda, hip) hip
#else
#include <cuda_runtime_api.h>
#define EITHER(cuda, hip) cuda
#endif
#define API(name) EITHER(cuda##name, hip##name)

using Properties = EITHER(cudaDeviceProp, hipDeviceProp_t);
extern "C" long (*(*kettle_resolve)(const char* symbol))();

static Properties properties() {
    Properties gpu = {};
    strcpy(gpu.name, GPU_NAME);
#ifdef __HIP_PLATFORM_AMD__
    strcpy(gpu.gcnArchName, GPU_ARCH);
#endif
    gpu.major = GPU_MAJOR, gpu.minor = GPU_MINOR;
    gpu.multiProcessorCount = GPU_UNITS;
    gpu.warpSize = GPU_WARP_SIZE;
    gpu.maxThreadsPerBlock = gpu.maxThreadsDim[0] = gpu.maxThreadsDim[1] = 1024;
    gpu.maxThreadsDim[2] = EITHER(64, 1024);
    gpu.maxGridSize[0] = 0x7FFFFFFF, gpu.maxGridSize[1] = gpu.maxGridSize[2] = 65535;
    gpu.maxThreadsPerMultiProcessor = GPU_THREADS_A_UNIT;
    gpu.maxBlocksPerMultiProcessor = GPU_BLOCKS_A_UNIT;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = GPU_REGISTERS;
    gpu.sharedMemPerBlock = GPU_DEFAULT_SHARED_BYTES;
    gpu.sharedMemPerBlockOptin = GPU_SHARED_BYTES;
    gpu.reservedSharedMemPerBlock = GPU_RESERVED_SHARED_BYTES;
    gpu.sharedMemPerMultiprocessor = GPU_SHARED_BYTES + GPU_RESERVED_SHARED_BYTES;
    gpu.totalGlobalMem = GPU_MEMORY_BYTES, gpu.totalConstMem = 64 << 10, gpu.memPitch = 0x7FFFFFFF;
    gpu.l2CacheSize = GPU_L2_BYTES, gpu.memoryBusWidth = GPU_BUS_BITS;
    gpu.cooperativeLaunch = gpu.unifiedAddressing = gpu.concurrentKernels = 1;
    gpu.canMapHostMemory = gpu.managedMemory = gpu.concurrentManagedAccess = 1;
#ifndef __HIP_PLATFORM_AMD__
    gpu.clusterLaunch = GPU_HAS_CLUSTERS;
    gpu.textureAlignment = gpu.surfaceAlignment = 512, gpu.texturePitchAlignment = 32;
    gpu.asyncEngineCount = 3;
    gpu.globalL1CacheSupported = gpu.localL1CacheSupported = gpu.memoryPoolsSupported = 1;
    gpu.streamPrioritiesSupported = gpu.computePreemptionSupported = gpu.ECCEnabled = 1;
    gpu.persistingL2CacheMaxSize = GPU_PERSISTING_L2_BYTES;
    gpu.accessPolicyMaxWindowSize = GPU_ACCESS_WINDOW_BYTES;
#endif
    return gpu;
}

API(Error_t) API(GetDeviceProperties)(Properties* out, int device) {
    if (device) return API(SetDevice)(device);  // for its error
    *out = properties();
    return API(Success);
}

API(Error_t)
API(DeviceGetAttribute)(int* out, EITHER(cudaDeviceAttr, hipDeviceAttribute_t) asked, int device) {
    if (device) return API(SetDevice)(device);
    const Properties gpu = properties();
#define ANSWER(cuda, hip, value) \
    case EITHER(cudaDevAttr##cuda, hipDeviceAttribute##hip): *out = value; break;
    switch (asked) {
        ANSWER(MultiProcessorCount, MultiprocessorCount, gpu.multiProcessorCount)
        ANSWER(ComputeCapabilityMajor, ComputeCapabilityMajor, gpu.major)
        ANSWER(ComputeCapabilityMinor, ComputeCapabilityMinor, gpu.minor)
        ANSWER(WarpSize, WarpSize, gpu.warpSize)
        ANSWER(MaxThreadsPerBlock, MaxThreadsPerBlock, gpu.maxThreadsPerBlock)
        ANSWER(MaxThreadsPerMultiProcessor, MaxThreadsPerMultiProcessor,
               gpu.maxThreadsPerMultiProcessor)
        ANSWER(MaxBlocksPerMultiprocessor, MaxBlocksPerMultiProcessor,
               gpu.maxBlocksPerMultiProcessor)
        ANSWER(MaxGridDimX, MaxGridDimX, gpu.maxGridSize[0])
        ANSWER(MaxGridDimY, MaxGridDimY, gpu.maxGridSize[1])
        ANSWER(MaxGridDimZ, MaxGridDimZ, gpu.maxGridSize[2])
        ANSWER(MaxSharedMemoryPerBlock, MaxSharedMemoryPerBlock, gpu.sharedMemPerBlock)
        ANSWER(MaxSharedMemoryPerBlockOptin, SharedMemPerBlockOptin, gpu.sharedMemPerBlockOptin)
        ANSWER(MaxSharedMemoryPerMultiprocessor, SharedMemPerMultiprocessor,
               gpu.sharedMemPerMultiprocessor)
        ANSWER(ReservedSharedMemoryPerBlock, ReservedSharedMemPerBlock,
               gpu.reservedSharedMemPerBlock)
        ANSWER(MaxRegistersPerBlock, MaxRegistersPerBlock, gpu.regsPerBlock)
        ANSWER(MaxRegistersPerMultiprocessor, MaxRegistersPerMultiprocessor,
               gpu.regsPerMultiprocessor)
        ANSWER(UnifiedAddressing, UnifiedAddressing, gpu.unifiedAddressing)
        ANSWER(CooperativeLaunch, CooperativeLaunch, gpu.cooperativeLaunch)
        ANSWER(MaxBlockDimX, MaxBlockDimX, gpu.maxThreadsDim[0])
        ANSWER(MaxBlockDimY, MaxBlockDimY, gpu.maxThreadsDim[1])
        ANSWER(MaxBlockDimZ, MaxBlockDimZ, gpu.maxThreadsDim[2])
        ANSWER(TotalConstantMemory, TotalConstantMemory, gpu.totalConstMem)
        ANSWER(L2CacheSize, L2CacheSize, gpu.l2CacheSize)
        ANSWER(GlobalMemoryBusWidth, MemoryBusWidth, gpu.memoryBusWidth)
        ANSWER(ManagedMemory, ManagedMemory, gpu.managedMemory)
#ifndef __HIP_PLATFORM_AMD__
        ANSWER(ClusterLaunch, , gpu.clusterLaunch)
        ANSWER(MaxPersistingL2CacheSize, , gpu.persistingL2CacheMaxSize)
        ANSWER(MaxAccessPolicyWindowSize, , gpu.accessPolicyMaxWindowSize)
        ANSWER(MemoryPoolsSupported, , gpu.memoryPoolsSupported)
#endif
        default:  // Python has no such function, so it reports the call as unchecked.
            *out = 1;
            kettle_resolve(EITHER("cudaDeviceGetAttribute", "hipDeviceGetAttribute"))();
    }
    return API(Success);
}

// Follows the report of a call of torch's own that would start the driver.
extern "C" void kettle_give_up() { throw std::runtime_error("torch's C++ needs a GPU for this"); }

#ifndef __HIP_PLATFORM_AMD__
extern "C" long cudaTorchCurrentStream(), cudaTorchSetStream(long), cublasTorchHandle(),
    cusolverDnTorchHandle();

// torch's own would ask the driver. Here there is one GPU, and a stream's number is its handle.
namespace c10::cuda {

struct CUDAStream {
    signed char device_type = 1, device_index = 0;
    long id = 0;
    cudaStream_t stream() const;
    bool query() const;
    void synchronize() const;
};
cudaStream_t CUDAStream::stream() const { return cudaStream_t(id); }
// Before torch 2.12 these two are in its header, so a file has its own copies.
[[gnu::weak]] bool CUDAStream::query() const { return !cudaStreamQuery(stream()); }
[[gnu::weak]] void CUDAStream::synchronize() const { cudaStreamSynchronize(stream()); }
CUDAStream getCurrentCUDAStream(signed char) { return {1, 0, cudaTorchCurrentStream()}; }
CUDAStream getDefaultCUDAStream(signed char) { return {}; }
void setCurrentCUDAStream(CUDAStream chosen) { cudaTorchSetStream(chosen.id); }
CUDAStream getStreamFromExternal(cudaStream_t handle, signed char) { return {1, 0, long(handle)}; }
CUDAStream getStreamFromPool(int, signed char) {
    cudaStream_t made;
    cudaStreamCreateWithFlags(&made, cudaStreamNonBlocking);
    return {1, 0, long(made)};
}
CUDAStream getStreamFromPool(bool, signed char) { return getStreamFromPool(0, 0); }

signed char device_count() { return 1; }
signed char current_device() { return 0; }
void set_device(signed char, bool) {}
signed char ExchangeDevice(signed char) { return 0; }
signed char MaybeExchangeDevice(signed char) { return 0; }
cudaError_t MaybeSetDevice(signed char) { return cudaSuccess; }
cudaError_t SetDevice(signed char, bool) { return cudaSuccess; }
cudaError_t GetDevice(signed char* index) { return *index = 0, cudaSuccess; }
void device_synchronize() { cudaDeviceSynchronize(); }

// C10_CUDA_CHECK and C10_CUDA_KERNEL_LAUNCH_CHECK. The type of the line depends on torch's version.
void c10_cuda_check_implementation(int status, const char*, const char*, int, bool) {
    if (!status) return;
    cudaGetLastError();
    throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(cudaError_t(status)));
}
void c10_cuda_check_implementation(int status, const char* file, const char* name, unsigned, bool) {
    c10_cuda_check_implementation(status, file, name, 0, false);
}

}  // namespace c10::cuda

namespace torch::cuda {

bool is_available() { return true; }
signed char device_count() { return 1; }
void synchronize(long) { cudaDeviceSynchronize(); }

}  // namespace torch::cuda

namespace at::cuda {

Properties* getCurrentDeviceProperties() {
    static Properties gpu = properties();
    return &gpu;
}
Properties* getDeviceProperties(signed char) { return getCurrentDeviceProperties(); }
int warp_size() { return GPU_WARP_SIZE; }

long getCurrentCUDABlasHandle() { return cublasTorchHandle(); }
long getCurrentCUDABlasHandle(bool) { return cublasTorchHandle(); }
long getCurrentCUDABlasLtHandle() { return cublasTorchHandle(); }
long getCurrentCUDASolverDnHandle() { return cusolverDnTorchHandle(); }
size_t getCUDABlasLtWorkspaceSize() { return 1 << 20; }
void* getCUDABlasLtWorkspace() {
    static std::map<long, void*> of_streams;
    void*& workspace = of_streams[cudaTorchCurrentStream()];
    if (!workspace) cudaMallocAsync(&workspace, getCUDABlasLtWorkspaceSize(), nullptr);
    return workspace;
}

}  // namespace at::cuda
#endif
