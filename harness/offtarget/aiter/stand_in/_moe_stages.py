"""The stage functions of `aiter.fused_moe`, which adapt each family of kernels to one call.

Submissions bind these into a `MOEMetadata` of their own, so the signatures are aiter's.
"""

from typing import Any

import aiter
import torch
from torch import Tensor

from harness.offtarget.aiter.calls import uncovered

from .ops import flydsl
from .ops.enum import ActivationType, QuantType


def ck_moe_stage1(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    out: Tensor,
    topk: int,
    block_m: int,
    a1_scale: Tensor | None,
    w1_scale: Tensor | None,
    kernelName: str = "",
    sorted_weights: Tensor | None = None,
    quant_type: QuantType = QuantType.No,
    activation: ActivationType = ActivationType.Gelu,
    splitk: int = 1,
    use_non_temporal_load: bool = False,
    dtype: torch.dtype | None = None,
) -> Tensor:
    # CK splits only fp8 products, so `splitk` stops here.
    aiter.ck_moe_stage1_fwd(
        *(hidden_states, w1, w2, sorted_token_ids, sorted_expert_ids, num_valid_ids, out, topk),
        *(kernelName, w1_scale, a1_scale, block_m, sorted_weights, quant_type, activation),
        *(0, use_non_temporal_load, out.dtype),
    )
    return out


def cktile_moe_stage1(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    out: Tensor,
    topk: int,
    block_m: int,
    a1_scale: Tensor | None,
    w1_scale: Tensor | None,
    sorted_weights: Tensor | None = None,
    n_pad_zeros: int = 0,
    k_pad_zeros: int = 0,
    bias1: Tensor | None = None,
    activation: ActivationType = ActivationType.Silu,
    split_k: int = 1,
    dtype: torch.dtype = torch.bfloat16,
) -> Tensor:
    """Returns a new tensor; `out` is left alone."""
    if activation != ActivationType.Silu:
        uncovered(f"cktile_moe_stage1 for {activation}")
    tokens, width = len(hidden_states), w1.shape[1]
    result = hidden_states.new_empty((tokens, topk, width // 2), dtype=dtype)
    target = hidden_states.new_zeros((tokens, topk, width)) if split_k > 1 else result
    aiter.moe_cktile2stages_gemm1(
        *(hidden_states, w1, target, sorted_token_ids, sorted_expert_ids, num_valid_ids, topk),
        *(n_pad_zeros, k_pad_zeros, sorted_weights, a1_scale, w1_scale, bias1, activation),
        *(block_m, split_k),
    )
    if split_k > 1:
        aiter.silu_and_mul(result, target)
    return result


def cktile_moe_stage2(
    a2: Tensor,
    w1: Tensor,
    w2: Tensor,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    out: Tensor,
    topk: int,
    w2_scale: Tensor | None,
    a2_scale: Tensor | None,
    block_m: int,
    activation: ActivationType = ActivationType.Swiglu,
    sorted_weights: Tensor | None = None,
    zeros_out: bool = False,
    n_pad_zeros: int = 0,
    k_pad_zeros: int = 0,
    bias2: Tensor | None = None,
) -> Tensor:
    # Swiglu selects kernels for another layout of the weights.
    if activation != ActivationType.Silu:
        uncovered(f"cktile_moe_stage2 for {activation}")
    aiter.moe_cktile2stages_gemm2(
        *(a2, w2, out, sorted_token_ids, sorted_expert_ids, num_valid_ids, topk),
        *(n_pad_zeros, k_pad_zeros, sorted_weights, a2_scale, w2_scale, bias2, activation, block_m),
    )
    return out


def _flydsl_stage2_wrapper(
    inter_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    out: Tensor,
    topk: int,
    kernelName: str = "",
    w2_scale: Tensor | None = None,
    a2_scale: Tensor | None = None,
    sorted_weights: Tensor | None = None,
    **_kwargs: Any,
) -> None:
    known = flydsl.moe_kernels.get_flydsl_kernel_params(kernelName)
    if known is None:
        raise ValueError(f"FlyDSL has no kernel named {kernelName}")
    names = ("tile_m", "tile_n", "tile_k", "a_dtype", "b_dtype", "out_dtype")
    flydsl.flydsl_moe_stage2(
        *(inter_states, w2, sorted_token_ids, sorted_expert_ids, num_valid_ids, out, topk),
        **{name: known[name] for name in names},
        mode=known.get("mode", "atomic"),
        w2_scale=w2_scale,
        a2_scale=a2_scale,
        sorted_weights=sorted_weights,
    )
