// Enough of hipBLASLt's names to compile a file that calls its plain matmul. No call of it runs.
#pragma once
#include <hip/hip_runtime.h>
#include <hipblas-common/hipblas-common.h>

#include <memory>
#include <vector>

using hipblasLtHandle_t = void*;
using hipblasLtMatmulDesc_t = struct hipblasLtMatmulDescOpaque_t*;
using hipblasLtMatrixLayout_t = struct hipblasLtMatrixLayoutOpaque_t*;
using hipblasLtMatmulPreference_t = struct hipblasLtMatmulPreferenceOpaque_t*;

struct hipblasLtMatmulAlgo_t {
    uint8_t data[16];
    size_t max_workspace_bytes;
};
struct hipblasLtMatmulHeuristicResult_t {
    hipblasLtMatmulAlgo_t algo;
    size_t workspaceSize = 0;
    hipblasStatus_t state = HIPBLAS_STATUS_SUCCESS;
    float wavesCount = 1;
    int reserved[4];
};

enum hipblasLtEpilogue_t { HIPBLASLT_EPILOGUE_DEFAULT = 1, HIPBLASLT_EPILOGUE_BIAS = 4 };
enum hipblasLtOrder_t { HIPBLASLT_ORDER_COL, HIPBLASLT_ORDER_ROW };
enum hipblasLtMatmulPreferenceAttributes_t { HIPBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1 };
enum hipblasLtMatrixLayoutAttribute_t {
    HIPBLASLT_MATRIX_LAYOUT_BATCH_COUNT,
    HIPBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
    HIPBLASLT_MATRIX_LAYOUT_TYPE,
    HIPBLASLT_MATRIX_LAYOUT_ORDER,
};
enum hipblasLtMatmulMatrixScale_t {
    HIPBLASLT_MATMUL_MATRIX_SCALE_SCALAR_32F,
    HIPBLASLT_MATMUL_MATRIX_SCALE_VEC16_UE4M3,
    HIPBLASLT_MATMUL_MATRIX_SCALE_VEC32_UE8M0,
    HIPBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
};
enum hipblasLtMatmulDescAttributes_t {
    HIPBLASLT_MATMUL_DESC_TRANSA,
    HIPBLASLT_MATMUL_DESC_TRANSB,
    HIPBLASLT_MATMUL_DESC_EPILOGUE,
    HIPBLASLT_MATMUL_DESC_BIAS_POINTER,
    HIPBLASLT_MATMUL_DESC_BIAS_DATA_TYPE,
    HIPBLASLT_MATMUL_DESC_A_SCALE_POINTER,
    HIPBLASLT_MATMUL_DESC_B_SCALE_POINTER,
    HIPBLASLT_MATMUL_DESC_C_SCALE_POINTER,
    HIPBLASLT_MATMUL_DESC_D_SCALE_POINTER,
    HIPBLASLT_MATMUL_DESC_A_SCALE_MODE = 31,
    HIPBLASLT_MATMUL_DESC_B_SCALE_MODE,
    HIPBLASLT_MATMUL_DESC_COMPUTE_INPUT_TYPE_A_EXT = 100,
    HIPBLASLT_MATMUL_DESC_COMPUTE_INPUT_TYPE_B_EXT,
};

// Each kind of descriptor has these calls, and a `Create` of its own.
#define KETTLE_DESCRIPTOR(Name, Attribute)                                        \
    hipblasStatus_t Name##Destroy(Name##_t);                                      \
    hipblasStatus_t Name##SetAttribute(Name##_t, Attribute, const void*, size_t); \
    hipblasStatus_t Name##GetAttribute(Name##_t, Attribute, void*, size_t, size_t*);

extern "C" {
KETTLE_DESCRIPTOR(hipblasLtMatmulDesc, hipblasLtMatmulDescAttributes_t)
KETTLE_DESCRIPTOR(hipblasLtMatrixLayout, hipblasLtMatrixLayoutAttribute_t)
KETTLE_DESCRIPTOR(hipblasLtMatmulPreference, hipblasLtMatmulPreferenceAttributes_t)
hipblasStatus_t hipblasLtCreate(hipblasLtHandle_t*);
hipblasStatus_t hipblasLtDestroy(hipblasLtHandle_t);
hipblasStatus_t hipblasLtMatmulDescCreate(hipblasLtMatmulDesc_t*, hipblasComputeType_t, hipDataType);
hipblasStatus_t hipblasLtMatrixLayoutCreate(hipblasLtMatrixLayout_t*, hipDataType, uint64_t, uint64_t, int64_t);
hipblasStatus_t hipblasLtMatmulPreferenceCreate(hipblasLtMatmulPreference_t*);
hipblasStatus_t hipblasLtMatmulAlgoGetHeuristic(
    hipblasLtHandle_t, hipblasLtMatmulDesc_t, hipblasLtMatrixLayout_t, hipblasLtMatrixLayout_t,
    hipblasLtMatrixLayout_t, hipblasLtMatrixLayout_t, hipblasLtMatmulPreference_t, int,
    hipblasLtMatmulHeuristicResult_t*, int*);
hipblasStatus_t hipblasLtMatmul(
    hipblasLtHandle_t, hipblasLtMatmulDesc_t, const void*, const void*, hipblasLtMatrixLayout_t,
    const void*, hipblasLtMatrixLayout_t, const void*, const void*, hipblasLtMatrixLayout_t, void*,
    hipblasLtMatrixLayout_t, const hipblasLtMatmulAlgo_t*, void*, size_t, hipStream_t);
}
