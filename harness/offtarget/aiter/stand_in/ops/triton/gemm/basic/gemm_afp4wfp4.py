"""Wrappers of the kernels for an A that is already quantised."""

import torch
from torch import Tensor

from harness.aiter_facts import triton_gemm
from harness.offtarget.aiter.calls import uncovered
from harness.offtarget.aiter.triton_wrapper import Config, fit_split, run_gemm

from ..._triton_kernels.gemm.basic.gemm_afp4wfp4 import (
    _gemm_afp4wfp4_kernel,
    _gemm_afp4wfp4_preshuffle_kernel,
    _gemm_afp4wfp4_reduce_kernel,
    _get_config,
)
from ...utils.common_utils import deserialize_str, serialize_dict


def get_splitk(K: int, BLOCK_SIZE_K: int, NUM_KSPLIT: int) -> tuple[int, int, int]:
    return triton_gemm.fit_split(2 * K, BLOCK_SIZE_K, NUM_KSPLIT)


def gemm_afp4wfp4_(
    x: Tensor,
    w: Tensor,
    x_scales: Tensor,
    w_scales: Tensor,
    dtype: torch.dtype = torch.bfloat16,
    y: Tensor | None = None,
    config: str | None = None,
    skip_reduce: bool = False,
) -> Tensor:
    (m, _), (n, packed_k) = x.shape, w.shape
    chosen = _get_config(m, n, packed_k)[0] if config is None else deserialize_str(config)
    fit_split(chosen, 2 * packed_k)
    chosen["BLOCK_SIZE_K"] = max(chosen["BLOCK_SIZE_K"], 128)
    kernels = (_gemm_afp4wfp4_kernel, _gemm_afp4wfp4_reduce_kernel)
    operands = (x, w.T, x_scales, w_scales)
    return run_gemm(kernels, operands, (m, n, packed_k), y, dtype, chosen, skip_reduce)


def gemm_afp4wfp4(
    x: Tensor,
    w: Tensor,
    x_scales: Tensor,
    w_scales: Tensor,
    dtype: torch.dtype = torch.bfloat16,
    y: Tensor | None = None,
    config: Config | None = None,
    skip_reduce: bool = False,
) -> Tensor:
    text = None if config is None else serialize_dict(config)
    return gemm_afp4wfp4_(x, w, x_scales, w_scales, dtype, y, text, skip_reduce)


def gemm_afp4wfp4_preshuffle(
    x: Tensor,
    w: Tensor,
    x_scales: Tensor,
    w_scales: Tensor,
    dtype: torch.dtype = torch.bfloat16,
    y: Tensor | None = None,
    config: Config | None = None,
    use_aot: bool | None = True,
    skip_reduce: bool = False,
) -> Tensor:
    (m, _), (groups, group_bytes) = x.shape, w.shape
    m, n, packed_k = shape = (m, 16 * groups, group_bytes // 16)
    chosen = _get_config(m, n, packed_k, True)[0] if config is None else config
    asked = chosen["NUM_KSPLIT"]
    fit_split(chosen, 2 * packed_k)
    if skip_reduce and asked > 1 and chosen["NUM_KSPLIT"] == 1:
        uncovered("gemm_afp4wfp4_preshuffle with skip_reduce and a split that it cancels")
    chosen["BLOCK_SIZE_N"] = max(chosen["BLOCK_SIZE_N"], triton_gemm.SHUFFLED_N_STEP)
    assert (m < 32) == (chosen["BLOCK_SIZE_M"] < 32), (
        "x_scales are plain below 32 rows and shuffled from there on, "
        "so M and BLOCK_SIZE_M must be on the same side of 32"
    )
    kernels = (_gemm_afp4wfp4_preshuffle_kernel, _gemm_afp4wfp4_reduce_kernel)
    return run_gemm(kernels, (x, w, x_scales, w_scales), shape, y, dtype, chosen, skip_reduce)
