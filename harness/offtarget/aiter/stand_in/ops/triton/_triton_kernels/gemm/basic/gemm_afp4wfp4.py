"""The GEMM kernels for an A that is already quantised, and the reduction of a split K."""

from harness.offtarget.aiter.triton_gemm import gemm_kernel, reduce_kernel
from harness.offtarget.aiter.triton_wrapper import Config, default_config

_gemm_afp4wfp4_kernel = gemm_kernel("afp4wfp4")
_gemm_afp4wfp4_preshuffle_kernel = gemm_kernel("afp4wfp4_preshuffle")
_gemm_afp4wfp4_reduce_kernel = reduce_kernel()


def _get_config(M: int, N: int, K: int, shuffle: bool = False) -> tuple[Config, bool]:
    return default_config("afp4wfp4", M, N, K, shuffle)
