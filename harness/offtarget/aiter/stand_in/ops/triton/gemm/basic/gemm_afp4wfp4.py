"""Wrappers of the kernels for an A that is already quantised."""

from typing import Any

import torch
from torch import Tensor

from harness.aiter_facts import triton_gemm
from harness.offtarget.aiter.calls import uncovered
from harness.offtarget.aiter.triton_wrapper import Config, fit_split, run_gemm

from ..._triton_kernels.gemm.basic.gemm_afp4wfp4 import (
    _gemm_afp4wfp4_kernel,
    _gemm_afp4wfp4_kernel_preshuffle_scales,
    _gemm_afp4wfp4_preshuffle_kernel,
    _gemm_afp4wfp4_reduce_kernel,
    _get_config,
)
from ...utils.common_utils import deserialize_str, serialize_dict

_USE_GEMM_SPLITK_BF16 = False


def set_use_gemm_splitk_bf16(value: bool) -> None:
    global _USE_GEMM_SPLITK_BF16
    _USE_GEMM_SPLITK_BF16 = value


def _partials_type(y: Any, slices: int) -> torch.dtype:
    """With the flag set, a split needs the caller's `y`, and raises without one as aiter does."""
    return y.dtype if _USE_GEMM_SPLITK_BF16 and slices > 1 else torch.float32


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
    partials = _partials_type(y, chosen["NUM_KSPLIT"])
    return run_gemm(kernels, operands, (m, n, packed_k), y, dtype, chosen, skip_reduce, partials)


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
    text = serialize_dict(_get_config(len(x), len(w), x.shape[1])[0] if config is None else config)
    return gemm_afp4wfp4_(x, w, x_scales, w_scales, dtype, y, text, skip_reduce)


def gemm_afp4wfp4_preshuffled_scales(
    x: Tensor,
    w: Tensor,
    x_scales: Tensor,
    w_scales: Tensor,
    dtype: torch.dtype = torch.bfloat16,
    y: Tensor | None = None,
    config: Config | None = None,
) -> Tensor:
    (m, _), (n, packed_k) = x.shape, w.shape
    assert m >= 32, f"shuffled scales need at least 32 rows of x, not {m}"
    y = x.new_empty((m, n), dtype=dtype) if y is None else y
    chosen = _get_config(m, n, packed_k)[0] if config is None else config
    fit_split(chosen, 2 * packed_k)
    chosen["BLOCK_SIZE_N"] = max(chosen["BLOCK_SIZE_N"], triton_gemm.SHUFFLED_N_STEP)
    kernels = (_gemm_afp4wfp4_kernel_preshuffle_scales, _gemm_afp4wfp4_reduce_kernel)
    operands, partials = (x, w.T, x_scales, w_scales), _partials_type(y, chosen["NUM_KSPLIT"])
    return run_gemm(kernels, operands, (m, n, packed_k), y, dtype, chosen, partials=partials)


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
    operands, partials = (x, w, x_scales, w_scales), _partials_type(y, asked)
    return run_gemm(kernels, operands, shape, y, dtype, chosen, skip_reduce, partials)
