from .quant import _mxfp4_quant_op, dynamic_mxfp4_quant

__all__ = ["_mxfp4_quant_op", "dynamic_mxfp4_quant"]
