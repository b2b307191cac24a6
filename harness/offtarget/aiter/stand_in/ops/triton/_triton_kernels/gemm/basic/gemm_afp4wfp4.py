"""The GEMM kernels for an A that is already quantised, and the reduction of a split K."""

from harness.aiter_facts.triton_gemm import CONFIG_NAMES, M_BOUNDS
from harness.offtarget.aiter.triton_gemm import SHUFFLED_SCALES, gemm_kernel, reduce_kernel
from harness.offtarget.aiter.triton_wrapper import Config

from ....utils.gemm_config_utils import get_gemm_config

_gemm_afp4wfp4_kernel = gemm_kernel("afp4wfp4")
_gemm_afp4wfp4_kernel_preshuffle_scales = gemm_kernel(SHUFFLED_SCALES)
_gemm_afp4wfp4_preshuffle_kernel = gemm_kernel("afp4wfp4_preshuffle")
_gemm_afp4wfp4_reduce_kernel = reduce_kernel()


def _get_config(M: int, N: int, K: int, shuffle: bool = False) -> tuple[Config, bool]:
    if not shuffle:
        return get_gemm_config(CONFIG_NAMES["afp4wfp4"], M, N, 2 * K)
    bounds = tuple(sorted((*M_BOUNDS, 31)))  # A's scales change their layout at 32 rows
    return get_gemm_config(CONFIG_NAMES["afp4wfp4_preshuffle"], M, N, 2 * K, bounds=bounds)
