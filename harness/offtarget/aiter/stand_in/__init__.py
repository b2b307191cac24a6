"""A stand-in for AMD's aiter at commit f3be04a, imported as `aiter` through `hook`.

It computes in plain torch from the bytes that it is given. docs/aiter.md lists what it covers.
"""

import logging

from .jit import core
from .ops.activation import silu_and_mul
from .ops.enum import ActivationType, QuantType
from .ops.gemm_op_a4w4 import gemm_a4w4, gemm_a4w4_asm, gemm_a4w4_blockscale, get_GEMM_config
from .ops.gemm_op_common import get_padded_m
from .ops.moe_op import (
    ck_moe_stage1_fwd,
    ck_moe_stage2_fwd,
    moe_cktile2stages_gemm1,
    moe_cktile2stages_gemm2,
)
from .ops.moe_sorting import moe_sorting_fwd
from .ops.moe_sorting_opus import moe_sorting_opus_fwd
from .ops.quant import (
    get_hip_quant,
    get_torch_quant,
    get_triton_quant,
    per_1x32_f4_quant,
    per_1x32_f4_quant_hip,
    per_1x32_f4_quant_triton,
)
from .utility import dtypes, fp4_utils

logger = logging.getLogger("aiter")

__all__ = [
    "ActivationType",
    "QuantType",
    "ck_moe_stage1_fwd",
    "ck_moe_stage2_fwd",
    "core",
    "dtypes",
    "fp4_utils",
    "gemm_a4w4",
    "gemm_a4w4_asm",
    "gemm_a4w4_blockscale",
    "get_GEMM_config",
    "get_hip_quant",
    "get_padded_m",
    "get_torch_quant",
    "get_triton_quant",
    "logger",
    "moe_cktile2stages_gemm1",
    "moe_cktile2stages_gemm2",
    "moe_sorting_fwd",
    "moe_sorting_opus_fwd",
    "per_1x32_f4_quant",
    "per_1x32_f4_quant_hip",
    "per_1x32_f4_quant_triton",
    "silu_and_mul",
]
