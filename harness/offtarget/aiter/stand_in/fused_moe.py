"""fused_moe for MXFP4 and Silu: sort, quantise, stage 1, quantise, stage 2.

Submissions patch this module's names and clear its caches. So the names, the caches and the
moment at which each setting is read are aiter's, and the functions find each other as globals.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import aiter
import torch
from torch import Tensor

from harness.aiter_facts import moe_dispatch, moe_kernels
from harness.offtarget.aiter import moe_flags, moe_slots, moe_tables
from harness.offtarget.aiter.calls import uncovered

from ._moe_stages import _flydsl_stage2_wrapper, ck_moe_stage1, cktile_moe_stage1, cktile_moe_stage2
from .jit.core import AITER_CONFIGS
from .jit.utils.chip_info import get_cu_num
from .ops.enum import ActivationType, QuantType
from .ops.flydsl.utils import is_flydsl_available
from .ops.quant import get_hip_quant as get_quant
from .ops.triton.quant.fused_mxfp4_quant import fused_dynamic_mxfp4_quant_moe_sort
from .utility import dtypes, fp4_utils

BLOCK_SIZE_M = 32
_SORTER_FLAG_AT_IMPORT = os.environ.get(moe_flags.SORTER_FLAG)
_USE_OPUS_MOE_SORTING = _SORTER_FLAG_AT_IMPORT == "1"
_COVERED = (dtypes.bf16, dtypes.fp4x2, dtypes.fp4x2, QuantType.per_1x32, True, ActivationType.Silu)

cfg_2stages: dict[tuple, dict[str, Any]] | None = None


@dataclass
class MOEMetadata:
    stage1: Callable
    stage2: Callable
    block_m: int
    ksplit: int
    run_1stage: bool = False
    has_bias: bool = False
    use_non_temporal_load: bool = True


def get_padded_M(M: int) -> int:
    return moe_dispatch.padded_tokens(M)


@lru_cache(maxsize=2048)
def get_inter_dim(w1_shape: torch.Size, w2_shape: torch.Size) -> tuple[int, int, int]:
    experts, hidden, packed_inter = w2_shape
    return experts, hidden, packed_inter * (hidden // w1_shape[2])


@lru_cache(maxsize=2048)
def get_block_size_M(token: int, topk: int, expert: int, inter_dim: int) -> int:
    return moe_dispatch.untuned_block_m(token, topk, expert, inter_dim, get_cu_num())


@lru_cache(maxsize=2048)
def use_nt(token: int, topk: int, e: int) -> bool:
    forced = int(os.environ.get("AITER_USE_NT", -1))
    return token * topk // e < 64 if forced == -1 else forced != 0


@lru_cache(maxsize=2048)
def get_ksplit(token: int, topk: int, expert: int, inter_dim: int, model_dim: int) -> int:
    forced = int(os.environ.get("AITER_KSPLIT", 0))
    return forced or moe_dispatch.untuned_split(
        token, topk, expert, inter_dim, model_dim, get_cu_num()
    )


@lru_cache(maxsize=2048)
def get_2stage_cfgs(
    token: int,
    model_dim: int,
    inter_dim: int,
    expert: int,
    topk: int,
    dtype: torch.dtype,
    q_dtype_a: torch.dtype,
    q_dtype_w: torch.dtype,
    q_type: QuantType,
    use_g1u1: bool,
    activation: ActivationType,
    doweight_stage1: bool,
    hidden_pad: int,
    intermediate_pad: int,
    is_shuffled: bool = True,
) -> MOEMetadata:
    form = (dtype, q_dtype_a, q_dtype_w, q_type, use_g1u1, activation)
    if form != _COVERED:
        uncovered(f"fused_moe for {', '.join(map(str, form))}")
    types = map(str, (activation, dtype, q_dtype_a, q_dtype_w, q_type))
    sizes = (get_cu_num(), token, model_dim, inter_dim, expert, topk)
    row = _tuned_row((*sizes, *types, use_g1u1, doweight_stage1))
    if row is None:
        block_m = get_block_size_M(token, topk, expert, inter_dim)
        split = get_ksplit(token, topk, expert, inter_dim, model_dim)
        name1, name2, non_temporal = "", "", use_nt(token, topk, expert)
    else:
        block_m, split = row["block_m"], row["ksplit"]
        name1, name2, non_temporal = row["kernelName1"], row["kernelName2"], False
        if row.get("run_1stage"):
            uncovered("fused_moe's one-stage assembly kernels")

    if split > 1 and is_shuffled:
        n_pad, k_pad = intermediate_pad // 64 * 128, hidden_pad // 128 * 128
        first = partial(cktile_moe_stage1, n_pad_zeros=n_pad, k_pad_zeros=k_pad, split_k=split)
        n_pad, k_pad = hidden_pad // 64 * 64, intermediate_pad // 128 * 128
        second = partial(cktile_moe_stage2, n_pad_zeros=n_pad, k_pad_zeros=k_pad)
        return MOEMetadata(
            partial(first, activation=activation),
            partial(second, activation=activation),
            moe_kernels.cktile_block_m(token),
            split,
        )
    # A blank cell is NaN, so these two tests raise for it, as aiter's do.
    if name1 and "ck2stages" not in name1:
        uncovered(f"the assembly stage 1, which aiter takes for the name {name1}")
    ck: dict[str, Any] = {"activation": activation, "quant_type": q_type}
    ck["use_non_temporal_load"] = non_temporal
    if name2 and name2.startswith("flydsl_") and is_flydsl_available():
        stage2 = partial(_flydsl_stage2_wrapper, kernelName=name2)
    else:
        stage2 = partial(aiter.ck_moe_stage2_fwd, kernelName=name2, **ck)
    stage1 = partial(ck_moe_stage1, kernelName=name1, dtype=dtype, splitk=split, **ck)
    return MOEMetadata(stage1, stage2, block_m, int(split))


def _tuned_row(key: tuple) -> dict[str, Any] | None:
    global cfg_2stages
    table_file = AITER_CONFIGS.AITER_CONFIG_FMOE_FILE
    if cfg_2stages is None:
        cfg_2stages = moe_tables.rows_by_key(table_file)
    row = cfg_2stages.get(key)
    if row is None and os.environ.get("AITER_ONLINE_TUNE") == "1":
        uncovered("the tuner that AITER_ONLINE_TUNE starts")
    if row and str(row.get("kernelName2")).startswith("flydsl_") and not is_flydsl_available():
        row = moe_tables.rows_by_key(table_file, moe_tables.FLYDSL_FALLBACK).get(key)
    return None if int(os.environ.get("AITER_BYPASS_TUNE_CONFIG", 0)) else row


def moe_sorting(
    topk_ids: Tensor,
    topk_weights: Tensor,
    num_experts: int,
    model_dim: int,
    moebuf_dtype: torch.dtype,
    block_size: int = BLOCK_SIZE_M,
    expert_mask: Tensor | None = None,
    num_local_tokens: Tensor | None = None,
    dispatch_policy: int = 0,
) -> tuple[Tensor, ...]:
    return _moe_sorting_impl(
        *(topk_ids, topk_weights, num_experts, model_dim, moebuf_dtype, block_size),
        *(expert_mask, num_local_tokens, dispatch_policy),
        use_opus=_USE_OPUS_MOE_SORTING,
    )


def _moe_sorting_impl(
    topk_ids: Tensor,
    topk_weights: Tensor,
    num_experts: int,
    model_dim: int,
    moebuf_dtype: torch.dtype,
    block_size: int,
    expert_mask: Tensor | None,
    num_local_tokens: Tensor | None,
    dispatch_policy: int,
    use_opus: bool,
) -> tuple[Tensor, ...]:
    tokens, topk = topk_ids.shape
    block = int(block_size)
    slots = (tokens - 1) * topk + num_experts * block
    outputs = (
        topk_ids.new_empty(slots, dtype=dtypes.i32),
        topk_ids.new_empty(slots, dtype=dtypes.fp32),
        topk_ids.new_empty(-(-slots // block), dtype=dtypes.i32),
        topk_ids.new_empty(2, dtype=dtypes.i32),
        topk_ids.new_empty((tokens, model_dim), dtype=moebuf_dtype),
    )
    sort = aiter.moe_sorting_opus_fwd if use_opus else aiter.moe_sorting_fwd
    options = (expert_mask, num_local_tokens, dispatch_policy)
    sort(topk_ids, topk_weights, *outputs, num_experts, block, *options)
    return outputs


def fused_moe(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk_weight: Tensor,
    topk_ids: Tensor,
    expert_mask: Tensor | None = None,
    activation: ActivationType = ActivationType.Silu,
    quant_type: QuantType = QuantType.No,
    doweight_stage1: bool = False,
    w1_scale: Any = None,
    w2_scale: Any = None,
    a1_scale: Tensor | None = None,
    a2_scale: Tensor | None = None,
    block_size_M: int | None = None,
    num_local_tokens: Tensor | None = None,
    moe_sorting_dispatch_policy: int = 0,
    dtype: torch.dtype | None = None,
    hidden_pad: int = 0,
    intermediate_pad: int = 0,
    bias1: Tensor | None = None,
    bias2: Tensor | None = None,
    splitk: int = 0,
) -> Tensor:
    activation, quant_type = ActivationType(activation.value), QuantType(quant_type.value)
    experts, hidden, inter = get_inter_dim(w1.shape, w2.shape)
    assert w1.shape[1] in (inter, 2 * inter), f"weights {w1.shape} and {w2.shape} do not fit"
    dtype = dtype or hidden_states.dtype
    assert dtype in (dtypes.fp16, dtypes.bf16), f"fused_moe cannot return {dtype}"
    (tokens, topk), gated = topk_ids.shape, w1.shape[1] != inter
    metadata = get_2stage_cfgs(
        *(get_padded_M(tokens), hidden, inter, experts, topk),
        *(dtype, dtypes.fp4x2, w1.dtype, quant_type, gated, activation, doweight_stage1),
        *(hidden_pad, intermediate_pad, getattr(w1, "is_shuffled", False)),
    )
    if metadata.run_1stage:
        uncovered("fused_moe's one-stage assembly kernels")
    moe_flags.report_dead_environment(_SORTER_FLAG_AT_IMPORT, metadata.ksplit)
    if splitk:
        moe_flags.report_dead("fused_moe's argument splitk", "aiter never passes it on")

    block_m = int(block_size_M if block_size_M and block_size_M != -1 else metadata.block_m)
    ids, weights, owners, valid, out = moe_sorting(
        *(topk_ids, topk_weight, experts, hidden, dtype, block_m),
        *(expert_mask, num_local_tokens, moe_sorting_dispatch_policy),
    )
    if block_m == metadata.block_m:
        moe_slots.note_shared_settings(owners)
    return fused_moe_2stages(
        *(hidden_states, w1, w2, topk, ids, weights, owners, valid, out, gated, block_m),
        activation=activation,
        quant_type=quant_type,
        doweight_stage1=doweight_stage1,
        q_dtype_a=dtypes.fp4x2,
        q_dtype_w=w1.dtype,
        w1_scale=w1_scale,
        w2_scale=w2_scale,
        a1_scale=a1_scale,
        a2_scale=a2_scale,
        hidden_pad=hidden_pad,
        intermediate_pad=intermediate_pad,
    )


def fused_moe_2stages(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    topk: int,
    sorted_ids: Tensor,
    sorted_weights: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    moe_out: Tensor,
    isG1U1: bool,
    block_size_M: int,
    activation: ActivationType = ActivationType.Silu,
    quant_type: QuantType = QuantType.No,
    doweight_stage1: bool = False,
    q_dtype_a: torch.dtype | None = None,
    q_dtype_w: torch.dtype | None = None,
    w1_scale: Any = None,
    w2_scale: Any = None,
    a1_scale: Tensor | None = None,
    a2_scale: Tensor | None = None,
    num_local_tokens: Tensor | None = None,
    hidden_pad: int = 0,
    intermediate_pad: int = 0,
    bias1: Tensor | None = None,
    bias2: Tensor | None = None,
) -> Tensor:
    tokens, shuffled = len(hidden_states), getattr(w1, "is_shuffled", False)
    experts, hidden, inter = get_inter_dim(w1.shape, w2.shape)
    metadata = get_2stage_cfgs(
        *(get_padded_M(tokens), hidden, inter, experts, topk),
        *(moe_out.dtype, q_dtype_a, q_dtype_w, quant_type, isG1U1, activation, doweight_stage1),
        *(hidden_pad, intermediate_pad, shuffled),
    )
    # Submissions replace the quantisers, so these get their arguments by name, as from aiter.
    slots: dict[str, Any] = {"sorted_ids": sorted_ids, "num_valid_ids": num_valid_ids}
    slots |= {"token_num": tokens, "block_size": block_size_M}

    def quantised(x: Tensor, scale: Tensor | None, per_token: int) -> tuple[Tensor, Tensor | None]:
        if metadata.ksplit > 1 and shuffled:
            return x.to(moe_out.dtype), None
        if tokens <= moe_dispatch.FUSED_QUANTISER_TOKENS:
            return fused_dynamic_mxfp4_quant_moe_sort(x, **slots, topk=per_token)
        codes, scales = get_quant(quant_type)(
            x, scale=scale, quant_dtype=q_dtype_a, num_rows=num_local_tokens
        )
        scales = scales.view(tokens, per_token, -1).squeeze(1)
        return codes, fp4_utils.moe_mxfp4_sort(scales, **slots)

    operands = (w1, w2, sorted_ids, sorted_expert_ids, num_valid_ids)
    x, scales = quantised(hidden_states, a1_scale, 1)
    intermediate = metadata.stage1(
        *(x, *operands, moe_out.new_empty((tokens, topk, inter)), topk),
        block_m=block_size_M,
        a1_scale=scales,
        w1_scale=w1_scale.view(dtypes.fp8_e8m0),
        sorted_weights=sorted_weights if doweight_stage1 else None,
    )
    x, scales = quantised(intermediate.view(-1, inter), a2_scale, topk)
    metadata.stage2(
        *(x.view(tokens, topk, -1), *operands, moe_out, topk),
        w2_scale=w2_scale.view(dtypes.fp8_e8m0),
        a2_scale=scales,
        block_m=block_size_M,
        sorted_weights=None if doweight_stage1 else sorted_weights,
    )
    return moe_out
