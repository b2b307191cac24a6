// HIP's launch interface on an NVIDIA GPU. Source that needs more than this and lanes.h
// fails to build, and is reported as unchecked.
#pragma once
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <math.h>
#include <string>
#include <type_traits>
#include <utility>

#define __HIP_PLATFORM_AMD__ 1
enum hipError_t { hipSuccess = 0, hipErrorInvalidConfiguration = 9, hipErrorLaunchFailure = 719 };
using hipStream_t = struct KettleQueue*;

namespace kettle {
static hipError_t last_error = hipSuccess;
enum Answer { RUN, SKIP, REFUSE };
}

#include "../lanes.h"

// The worker sets this when it loads the library.
extern "C" {
int (*kettle_on_launch)(const char* name, const unsigned* sizes, const char* values) = nullptr;
}

inline hipError_t hipPeekAtLastError() { return kettle::last_error; }
inline hipError_t hipGetLastError() { return std::exchange(kettle::last_error, hipSuccess); }
inline hipError_t hipDeviceSynchronize() { return kettle::synchronise(); }
inline const char* hipGetErrorString(hipError_t error) {
    return error == hipSuccess ? "no error" : "the launch failed";
}

namespace kettle {

template <class Value>
std::string describe(const Value& value) {
    if constexpr (std::is_arithmetic_v<Value>) return std::to_string(value);
    return std::is_pointer_v<Value> ? "pointer" : "struct";
}

// `start` names the kernel, so that the compiler still deduces its template arguments.
template <class Start>
auto launcher(const char* name, Start start, dim3 grid, dim3 block, size_t lds = 0,
              hipStream_t queue = nullptr) {
    return [=](auto... arguments) {
        const unsigned sizes[] = {grid.x, grid.y, grid.z, block.x, block.y, block.z, unsigned(lds)};
        std::string values;
        ((values += (values.empty() ? "" : ", ") + describe(arguments)), ...);
        const int answer = kettle_on_launch(name, sizes, values.c_str());
        if (answer == RUN) start(grid, block, lds, queue, arguments...);
        if (answer == REFUSE) last_error = hipErrorInvalidConfiguration;
    };
}

}  // namespace kettle

#define KETTLE_BARE(...) __VA_ARGS__
#define KETTLE_LAUNCHER(kernel, ...)                                                          \
    kettle::launcher(                                                                         \
        #kernel,                                                                              \
        [&](dim3 kettle_grid, dim3 kettle_block, size_t kettle_lds, hipStream_t kettle_queue, \
            auto... kettle_arguments) { KETTLE_START(KETTLE_BARE kernel); },                  \
        __VA_ARGS__)
#define HIP_KERNEL_NAME(...) (__VA_ARGS__)
#define hipLaunchKernelGGL(kernel, grid, block, lds, queue, ...) \
    KETTLE_LAUNCHER((kernel), grid, block, lds, queue)(__VA_ARGS__)
