"""The stage kernels of CK, on fp4 activations, and of CKTile, on bf16 ones, and a sorter."""

import operator
from typing import SupportsIndex

import torch
from torch import Tensor

from harness import trace
from harness.aiter_facts import moe_dispatch, moe_kernels
from harness.findings import Code, Severity
from harness.moe.arithmetic import gated
from harness.offtarget.aiter.builds import note_build
from harness.offtarget.aiter.calls import launch, uncovered
from harness.offtarget.aiter.memory import Pointer
from harness.offtarget.aiter.moe_slots import grouped
from harness.offtarget.aiter.moe_stages import Stage

from .enum import ActivationType, QuantType

UNKNOWN_KERNEL = Code(
    "moe-unknown-kernel",
    Severity.WARNING,
    "A row names a CK kernel that aiter does not have. aiter logs that and runs its default.",
    "Use one of the kernels in docs/backends/aiter-moe.md.",
)
WRONG_STAGE = Code(
    "moe-wrong-stage",
    Severity.ERROR,
    "A CK kernel of one stage is named for the other. aiter launches it all the same.",
    "Name a gemm1 kernel in kernelName1 and a gemm2 kernel in kernelName2.",
)

_CK_BUILD_SECONDS = 113
_CKTILE_BUILD_SECONDS = 99
_Catalogue = dict[str, tuple[int, str, int]]
_CK_KERNELS: _Catalogue = {
    kernel.name: (stage, tile, kernel.block_m)
    for stage, catalogue in ((1, moe_kernels.STAGE1), (2, moe_kernels.CK_STAGE2))
    for tile, kernel in catalogue.items()
}
_WEIGHTS_FIRST_KERNELS: _Catalogue = {
    name.replace(f"MulRoutedWeight{stage - 1}", f"MulRoutedWeight{2 - stage}"): (stage, tile, m)
    for name, (stage, tile, m) in _CK_KERNELS.items()
}


def ck_moe_stage1_fwd(
    hidden_states: Tensor,
    w1: Tensor,
    w2: Tensor,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    out: Tensor,
    topk: int,
    kernelName: str = "",
    w1_scale: Tensor | None = None,
    a1_scale: Tensor | None = None,
    block_m: int = 32,
    sorted_weights: Tensor | None = None,
    quant_type: QuantType = QuantType.No,
    activation: ActivationType = ActivationType.Silu,
    splitk: int | None = 1,
    use_non_temporal_load: bool | None = False,
    dst_type: torch.dtype | None = None,
) -> Tensor:
    name, shuffled = "ck_moe_stage1", getattr(w1, "is_shuffled", False)
    if (splitk or 1) > 1 or a1_scale is None:
        uncovered(f"{name} with a split or without scales")
    kernels = _enter_ck(quant_type, activation, shuffled, weights_first=sorted_weights is not None)
    tile, tile_m = _ck_tile(1, kernelName, kernels, block_m, w1.shape[1] // 2, shuffled)
    routing = (sorted_token_ids, sorted_expert_ids, num_valid_ids)
    stage = Stage(name, tile_m, hidden_states, a1_scale, w1, w1_scale, shuffled, *routing)
    if stage.launch(out, kernel=tile if sorted_weights is None else f"{tile} weighted"):
        # CK weights the gate and the up half before the activation, which is not linear.
        slots, gate_up = stage.weighted_products(sorted_weights)
        out.view(-1, out.shape[-1])[slots.rows(topk)] = gated(gate_up).bfloat16()
    return out


def ck_moe_stage2_fwd(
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
    block_m: int = 32,
    sorted_weights: Tensor | None = None,
    quant_type: QuantType = QuantType.No,
    activation: ActivationType = ActivationType.Silu,
    use_non_temporal_load: bool | None = False,
) -> Tensor:
    name, shuffled = "ck_moe_stage2", getattr(w2, "is_shuffled", False)
    if a2_scale is None:
        uncovered(f"{name} without scales")
    kernels = _enter_ck(quant_type, activation, shuffled, weights_first=sorted_weights is None)
    tile, tile_m = _ck_tile(2, kernelName, kernels, block_m, 2 * w2.shape[2], shuffled)
    routing = (sorted_token_ids, sorted_expert_ids, num_valid_ids)
    stage = Stage(name, tile_m, inter_states, a2_scale, w2, w2_scale, shuffled, *routing)
    if stage.launch(out, kernel=f"{tile} unweighted" if sorted_weights is None else tile):
        out += stage.weighted_sum(sorted_weights, topk)
    return out


def moe_cktile2stages_gemm1(
    XQ: Tensor,
    WQ: Tensor,
    Y: Tensor,
    sorted_ids: Tensor,
    sorted_expert_ids: Tensor,
    max_token_ids: Tensor,
    topk: int,
    n_padded_zeros: int | None = 0,
    k_padded_zeros: int | None = 0,
    topk_weight: Tensor | None = None,
    x_scale: Tensor | None = None,
    w_scale: Tensor | None = None,
    exp_bias: Tensor | None = None,
    activation: SupportsIndex | None = 0,
    block_m: int = 32,
    split_k: int = 1,
) -> Tensor:
    name = "cktile_moe_gemm1"
    _enter_cktile(block_m, n_padded_zeros or k_padded_zeros, x_scale, exp_bias, topk_weight)
    if split_k not in (1, *moe_dispatch.splits(XQ.shape[1])):
        uncovered(f"{name} cutting K={XQ.shape[1]} into {split_k} slices that are not whole tiles")
    if split_k == 1 and operator.index(activation or 0) != ActivationType.Silu.value:
        uncovered(f"{name} for {activation}")
    routing = (sorted_ids, sorted_expert_ids, max_token_ids)
    stage = Stage(name, block_m, XQ, None, WQ, w_scale, True, *routing)
    if stage.launch(Y, split_k=split_k):
        slots, gate_up = stage.products(split_k)
        rows = Y.view(-1, Y.shape[-1])
        if split_k > 1:
            rows[slots.rows(topk)] += gate_up.bfloat16()
        else:
            # This kernel applies the activation, and takes gate and up rows to alternate by 16.
            halves = gate_up.unflatten(1, (-1, 2, 16)).transpose(1, 2).flatten(1)
            rows[slots.rows(topk)] = gated(halves).bfloat16()
    return Y


def moe_cktile2stages_gemm2(
    XQ: Tensor,
    WQ: Tensor,
    Y: Tensor,
    sorted_ids: Tensor,
    sorted_expert_ids: Tensor,
    max_token_ids: Tensor,
    topk: int,
    n_padded_zeros: int | None = 0,
    k_padded_zeros: int | None = 0,
    topk_weight: Tensor | None = None,
    x_scale: Tensor | None = None,
    w_scale: Tensor | None = None,
    exp_bias: Tensor | None = None,
    activation: object = 0,
    block_m: int = 32,
    split_k: int = 1,
) -> Tensor:
    name = "cktile_moe_gemm2"
    _enter_cktile(block_m, n_padded_zeros or k_padded_zeros, x_scale, exp_bias)
    if topk_weight is None or split_k != 1:
        uncovered(f"{name} with a split or without routing weights")
    routing = (sorted_ids, sorted_expert_ids, max_token_ids)
    stage = Stage(name, block_m, XQ, None, WQ, w_scale, True, *routing)
    if stage.launch(Y):
        Y += stage.weighted_sum(topk_weight, topk)
    return Y


def moe_align_block_size(
    topk_ids: Tensor,
    num_experts: int,
    block_size: int,
    sorted_token_ids: Tensor,
    experts_ids: Tensor,
    token_nums: Tensor,
    num_tokens_post_pad: Tensor,
) -> None:
    """Group the flat indices of `topk_ids` by expert. Padding slots are left as they are."""
    name, count = "moe_align_block_size", topk_ids.numel()
    outputs = (sorted_token_ids, experts_ids, token_nums, num_tokens_post_pad)
    if topk_ids.is_floating_point() or any(out.dtype != torch.int32 for out in outputs):
        raise RuntimeError(f"{name} needs integer ids and int32 outputs")
    note_build("module_moe_asm")
    if not launch(name, {"topk_ids": topk_ids, "experts": num_experts, "block_m": block_size}):
        return

    def first(size: int, key: str, tensor: Tensor) -> Tensor:
        return Pointer(name, key, tensor).target((size,), (1,))

    # Atomics settle the order within an expert. Going backwards shows a file that counts on it.
    ids = Pointer(name, "topk_ids", topk_ids).read((count,), (1,)).flip(0)
    order, positions, owners = grouped(name, ids, num_experts, block_size)
    slots = first(int(positions[-1]) + 1, "sorted_token_ids", sorted_token_ids)
    slots[positions] = (count - 1 - order).int()
    first(len(owners), "experts_ids", experts_ids).copy_(owners)
    blocks_before = torch.arange(len(owners)).to(owners) - torch.searchsorted(owners, owners)
    rows_left = ids.long().bincount()[owners] - blocks_before * block_size
    first(len(owners), "token_nums", token_nums).copy_(rows_left)
    first(1, "num_tokens_post_pad", num_tokens_post_pad).fill_(len(owners) * block_size)


def _enter_ck(
    quant_type: QuantType, activation: ActivationType, shuffled: bool, weights_first: bool
) -> _Catalogue:
    """Return the kernels of the module that aiter builds for these settings."""
    if (quant_type, activation) != (QuantType.per_1x32, ActivationType.Silu):
        uncovered(f"CK's MoE kernels for {quant_type} and {activation}")
    module = f"module_moe_ck2stages_preshuffle_{'on' if shuffled else 'off'}"
    note_build(f"{module}_mulWeightStage1" if weights_first else module, _CK_BUILD_SECONDS)
    return _WEIGHTS_FIRST_KERNELS if weights_first else _CK_KERNELS


def _enter_cktile(block_m: int, padding: int | None, *absent: Tensor | None) -> None:
    if padding or any(tensor is not None for tensor in absent):
        uncovered("CKTile with padding, a bias, quantised activations or weights in stage 1")
    note_build("module_moe_cktile2stages", _CKTILE_BUILD_SECONDS)
    if block_m not in moe_kernels.CKTILE_BLOCK_SIZES:
        raise RuntimeError(f"CKTile has no MoE kernel for block_m {block_m}")


def _ck_tile(
    stage: int, name: str, kernels: _Catalogue, block_m: int, inter: int, shuffled: bool
) -> tuple[str, int]:
    """The kernel that really runs, and the rows of its tile."""
    if shuffled and name in kernels:
        own_stage, tile, tile_m = kernels[name]
        if own_stage != stage:
            trace.report(WRONG_STAGE(f"Stage {stage} is given the kernel {name}."))
        return tile, tile_m
    # Plain weights have kernels of their own, among which the shuffled ones are never found.
    if name and not shuffled and name not in _CK_KERNELS:
        uncovered(f"the kernel {name} for weights without is_shuffled")
    if block_m not in moe_dispatch.BLOCK_SIZES:
        raise RuntimeError(f"CK has no default MoE kernel for block_m {block_m}")
    tile = moe_kernels.unnamed_kernel(stage, block_m, inter) if shuffled else "for plain weights"
    if name:
        trace.report(UNKNOWN_KERNEL(f"aiter does not find {name}, and runs the kernel {tile}."))
    return tile, block_m
