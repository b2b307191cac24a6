from .fused_mxfp4_quant import fused_dynamic_mxfp4_quant_moe_sort
from .quant import _mxfp4_quant_op, dynamic_mxfp4_quant

__all__ = ["_mxfp4_quant_op", "dynamic_mxfp4_quant", "fused_dynamic_mxfp4_quant_moe_sort"]
