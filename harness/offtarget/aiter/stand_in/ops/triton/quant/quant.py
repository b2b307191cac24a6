"""The quantiser of the GEMM board's reference."""

from torch import Tensor

from harness import mxfp4
from harness.offtarget.aiter.quantise import run_quantiser

from .._triton_kernels.quant.quant import _mxfp4_quant_op as _mxfp4_quant_op


def dynamic_mxfp4_quant(x: Tensor, scaling_mode: str = "even") -> tuple[Tensor, Tensor]:
    m, n = x.shape
    assert n // 2 % 2 == 0
    codes, scales = run_quantiser("dynamic_mxfp4_quant", x, mxfp4.REFERENCE)
    # aiter stores these scales column by column.
    return codes, scales.new_empty((scales.shape[1], m)).T.copy_(scales)
