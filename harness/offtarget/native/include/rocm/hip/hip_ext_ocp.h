// The storage types of ROCm's hip_ext_ocp.h, and its two helpers for pairs of fp4 codes.
#pragma once
#include <hip/hip_bf16.h>
#include <hip/hip_fp16.h>

using __amd_fp8_storage_t = unsigned char;
using __amd_fp8x2_storage_t = unsigned short;
using __amd_fp4x2_storage_t = unsigned char;
using __amd_fp4x8_storage_t = unsigned;
using __amd_scale_t = signed char;

KETTLE_BOTH unsigned char __amd_extract_fp4(__amd_fp4x2_storage_t pair, size_t index) {
    return index ? pair >> 4 : pair & 15;
}
KETTLE_BOTH __amd_fp4x2_storage_t __amd_create_fp4x2(unsigned char low, unsigned char high) {
    return low | high << 4;
}
