"""fused_moe's quantiser, which also sorts the scales by slot."""

import torch
from torch import Tensor

from harness import mxfp4
from harness.offtarget.aiter.moe_slots import sorted_scales
from harness.offtarget.aiter.quantise import run_quantiser


def fused_dynamic_mxfp4_quant_moe_sort(
    x: Tensor,
    sorted_ids: Tensor,
    num_valid_ids: Tensor,
    token_num: int,
    topk: int,
    block_size: int = 32,
    scaling_mode: str = "even",
) -> tuple[Tensor, Tensor]:
    assert block_size % 32 == 0, f"a block of {block_size} rows is not a multiple of 32"
    codes, scales = run_quantiser("fused_dynamic_mxfp4_quant_moe_sort", x, mxfp4.MOE_ACTIVATIONS)
    by_slot = sorted_scales(scales, sorted_ids, num_valid_ids, token_num, topk)
    return codes.view(torch.float4_e2m1fn_x2), by_slot
