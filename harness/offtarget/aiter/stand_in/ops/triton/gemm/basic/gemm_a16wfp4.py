"""Wrappers of the kernels that quantise a bf16 A. A trailing underscore takes JSON configs."""

import torch
from torch import Tensor

from harness.aiter_facts.triton_gemm import SHUFFLED_N_STEP
from harness.offtarget.aiter.triton_wrapper import Config, fit_split, run_gemm

from ..._triton_kernels.gemm.basic.gemm_a16wfp4 import (
    _gemm_a16wfp4_kernel,
    _gemm_a16wfp4_preshuffle_kernel,
    _get_config,
)
from ..._triton_kernels.gemm.basic.gemm_afp4wfp4 import _gemm_afp4wfp4_reduce_kernel
from ...utils.common_utils import deserialize_str, serialize_dict
from .gemm_afp4wfp4 import get_splitk as get_splitk


def gemm_a16wfp4_(
    x: Tensor,
    w: Tensor,
    w_scales: Tensor,
    atomic_add: bool | None = False,
    dtype: torch.dtype = torch.bfloat16,
    y: Tensor | None = None,
    config: str | None = None,
) -> Tensor:
    (m, _), (n, packed_k) = x.shape, w.shape
    chosen = _get_config(m, n, packed_k)[0] if config is None else deserialize_str(config)
    if atomic_add:
        # The first slice then spans all of K, and the others have nothing to do.
        asked = chosen["NUM_KSPLIT"] if chosen["BLOCK_SIZE_K"] < 2 * packed_k else 1
        chosen["NUM_KSPLIT"] = 1
        fit_split(chosen, 2 * packed_k)
        chosen["NUM_KSPLIT"] = asked
        y = x.new_zeros((m, n), dtype=dtype) if y is None else y
    else:
        fit_split(chosen, 2 * packed_k)
    chosen["BLOCK_SIZE_K"] = max(chosen["BLOCK_SIZE_K"], 64)
    chosen = dict(**chosen, ATOMIC_ADD=atomic_add)
    kernels = (_gemm_a16wfp4_kernel, _gemm_afp4wfp4_reduce_kernel)
    return run_gemm(kernels, (x, w.T, w_scales), (m, n, packed_k), y, dtype, chosen)


def gemm_a16wfp4(
    x: Tensor,
    w: Tensor,
    w_scales: Tensor,
    atomic_add: bool | None = False,
    dtype: torch.dtype = torch.bfloat16,
    y: Tensor | None = None,
    config: Config | None = None,
) -> Tensor:
    text = serialize_dict(config) if config else None
    return gemm_a16wfp4_(x, w, w_scales, atomic_add, dtype, y, text)


def gemm_a16wfp4_preshuffle_(
    x: Tensor,
    w: Tensor,
    w_scales: Tensor,
    prequant: bool | None = True,
    dtype: torch.dtype = torch.bfloat16,
    y: Tensor | None = None,
    config: str | None = None,
    skip_reduce: bool = False,
) -> Tensor:
    assert prequant, "aiter has no kernel for prequant=False"
    (m, _), (groups, group_bytes) = x.shape, w.shape
    m, n, packed_k = shape = (m, 16 * groups, group_bytes // 16)
    chosen = _get_config(m, n, packed_k, True)[0] if config is None else deserialize_str(config)
    fit_split(chosen, 2 * packed_k)
    chosen["BLOCK_SIZE_N"] = max(chosen["BLOCK_SIZE_N"], SHUFFLED_N_STEP)
    chosen = dict(**chosen, PREQUANT=prequant)
    kernels = (_gemm_a16wfp4_preshuffle_kernel, _gemm_afp4wfp4_reduce_kernel)
    return run_gemm(kernels, (x, w, w_scales), shape, y, dtype, chosen, skip_reduce)


def gemm_a16wfp4_preshuffle(
    x: Tensor,
    w: Tensor,
    w_scales: Tensor,
    prequant: bool | None = True,
    dtype: torch.dtype = torch.bfloat16,
    y: Tensor | None = None,
    config: Config | None = None,
    skip_reduce: bool = False,
) -> Tensor:
    if config is None:
        config = _get_config(len(x), 16 * len(w), w.shape[1] // 16, True)[0]
    text = serialize_dict(config)
    return gemm_a16wfp4_preshuffle_(x, w, w_scales, prequant, dtype, y, text, skip_reduce)
