"""The GEMM kernels that quantise a bf16 A as they go."""

from harness.aiter_facts.triton_gemm import CONFIG_NAMES
from harness.offtarget.aiter.triton_gemm import gemm_kernel
from harness.offtarget.aiter.triton_wrapper import Config

from ....utils.gemm_config_utils import get_gemm_config

_gemm_a16wfp4_kernel = gemm_kernel("a16wfp4", "ATOMIC_ADD")
_gemm_a16wfp4_preshuffle_kernel = gemm_kernel("a16wfp4_preshuffle", "PREQUANT")


def _get_config(M: int, N: int, K: int, shuffle: bool = False) -> tuple[Config, bool]:
    name = CONFIG_NAMES["a16wfp4_preshuffle" if shuffle else "a16wfp4"]
    return get_gemm_config(name, M, N, 2 * K)
