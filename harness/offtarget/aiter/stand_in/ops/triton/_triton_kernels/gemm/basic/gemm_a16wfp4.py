"""The GEMM kernels that quantise a bf16 A as they go."""

from harness.offtarget.aiter.triton_gemm import gemm_kernel
from harness.offtarget.aiter.triton_wrapper import Config, default_config

from ...quant.quant import _mxfp4_quant_op as _mxfp4_quant_op

_gemm_a16wfp4_kernel = gemm_kernel("a16wfp4", "ATOMIC_ADD")
_gemm_a16wfp4_preshuffle_kernel = gemm_kernel("a16wfp4_preshuffle", "PREQUANT")


def _get_config(M: int, N: int, K: int, shuffle: bool = False) -> tuple[Config, bool]:
    return default_config("a16wfp4", M, N, K, shuffle)
