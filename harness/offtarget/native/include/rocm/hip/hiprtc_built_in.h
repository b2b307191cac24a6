// What hiprtc's source has without any #include. Under __HIPCC_RTC__ the first leaves out the rest.
#pragma once
#include <hip/hip_runtime.h>
#include <hip/amd_detail/device_library_decls.h>
#include <hip/amd_detail/math_fwd.h>
#include <hip/amd_detail/hip_ldg.h>
#include <hip/amd_detail/amd_warp_functions.h>
#include <hip/amd_detail/amd_device_functions.h>
#include <hip/amd_detail/amd_warp_sync_functions.h>
#include <hip/amd_detail/amd_hip_unsafe_atomics.h>
#include <hip/amd_detail/amd_hip_atomic.h>
#include <hip/amd_detail/amd_math_functions.h>
#include <hip/hip_bfloat16.h>
#include <hip/hip_fp16.h>
