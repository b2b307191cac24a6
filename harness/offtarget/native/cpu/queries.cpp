// What host code may ask about the GPU. The answers need the vendor's own structs and numbers,
// so they are here and not in runtime.py. The GPU_ macros come from the command line.
#include <string.h>

#ifdef __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#define EITHER(cuda, hip) hip
#else
#include <cuda_runtime_api.h>
#define EITHER(cuda, hip) cuda
#endif
#define API(name) EITHER(cuda##name, hip##name)

using Properties = EITHER(cudaDeviceProp, hipDeviceProp_t);
extern "C" long kettle_runtime_call(const char* name, const long* arguments);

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
    const int version = GPU_MAJOR * 10 + GPU_MINOR;
    gpu.maxThreadsPerMultiProcessor = version == 75 ? 1024 : version == 89 ? 1536 : 2048;
    gpu.maxBlocksPerMultiProcessor = version == 75 ? 16 : version == 89 ? 24 : 32;
    gpu.regsPerBlock = gpu.regsPerMultiprocessor = 65536;
    gpu.sharedMemPerBlock = EITHER(48 << 10, GPU_SHARED_BYTES);
    gpu.sharedMemPerBlockOptin = GPU_SHARED_BYTES;
    gpu.reservedSharedMemPerBlock = EITHER(version >= 80 ? 1024 : 0, 0);
    gpu.sharedMemPerMultiprocessor = GPU_SHARED_BYTES + gpu.reservedSharedMemPerBlock;
    gpu.totalConstMem = 64 << 10;
    gpu.cooperativeLaunch = gpu.unifiedAddressing = 1;
    return gpu;
}

API(Error_t) API(GetDeviceProperties)(Properties* out, int) {
    *out = properties();
    return API(Success);
}

API(Error_t)
API(DeviceGetAttribute)(int* out, EITHER(cudaDeviceAttr, hipDeviceAttribute_t) asked, int) {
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
        default:
            const long arguments[12] = {};
            *out = 1;
            kettle_runtime_call(EITHER("cudaDeviceGetAttribute", "hipDeviceGetAttribute"),
                                arguments);
    }
    return API(Success);
}

#ifndef __HIP_PLATFORM_AMD__
// torch's own would ask the driver. Here there is one GPU, with its default stream.
namespace c10::cuda {

struct CUDAStream {
    signed char device_type = 1, device_index = 0;
    long id = 0;
    cudaStream_t stream() const;
};
cudaStream_t CUDAStream::stream() const { return nullptr; }
CUDAStream getCurrentCUDAStream(signed char) { return {}; }
CUDAStream getDefaultCUDAStream(signed char) { return {}; }

signed char current_device() { return 0; }
signed char ExchangeDevice(signed char) { return 0; }
signed char MaybeExchangeDevice(signed char) { return 0; }
cudaError_t MaybeSetDevice(signed char) { return cudaSuccess; }
cudaError_t SetDevice(signed char, bool) { return cudaSuccess; }
cudaError_t GetDevice(signed char* index) { return *index = 0, cudaSuccess; }

}  // namespace c10::cuda

namespace at::cuda {

Properties* getCurrentDeviceProperties() {
    static Properties gpu = properties();
    return &gpu;
}
Properties* getDeviceProperties(signed char) { return getCurrentDeviceProperties(); }

}  // namespace at::cuda
#endif
