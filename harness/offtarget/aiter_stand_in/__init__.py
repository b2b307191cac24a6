"""A stand-in for AMD's aiter at commit f3be04a, imported as `aiter` through aiter_hook.

It computes in plain torch from the bytes that it is given. docs/aiter.md lists what it covers.
"""

import logging

from .ops.enum import ActivationType, QuantType
from .ops.gemm_op_a4w4 import gemm_a4w4, gemm_a4w4_asm, gemm_a4w4_blockscale, get_GEMM_config
from .ops.gemm_op_common import get_padded_m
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
    "per_1x32_f4_quant",
    "per_1x32_f4_quant_hip",
    "per_1x32_f4_quant_triton",
]
