"""The other token sorter."""

from torch import Tensor

from harness.offtarget.aiter.moe_slots import sort_tokens


def moe_sorting_opus_fwd(
    topk_ids: Tensor,
    topk_weights: Tensor,
    sorted_token_ids: Tensor,
    sorted_weights: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    moe_buf: Tensor,
    num_experts: int,
    unit_size: int,
    local_expert_mask: Tensor | None = None,
    num_local_tokens: Tensor | None = None,
    dispatch_policy: int = 0,
) -> None:
    outputs = (sorted_token_ids, sorted_weights, sorted_expert_ids, num_valid_ids, moe_buf)
    parallel = local_expert_mask is not None or num_local_tokens is not None
    name = "moe_sorting_opus_fwd"
    sort_tokens(name, topk_ids, topk_weights, outputs, num_experts, unit_size, parallel)
