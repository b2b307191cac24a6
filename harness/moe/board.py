"""The board's own reference. Like its reference.py, this is imported before the submission.

So a submission that rebinds `aiter.fused_moe.fused_moe` does not reach it, while one that
changes the tables, flags or functions behind that name does.
"""

from typing import Any

from aiter import ActivationType, QuantType
from aiter.fused_moe import fused_moe
from torch import Tensor


def board_result(data: Any) -> Tensor:
    hidden, *_, gate_up, down, gate_up_scale, down_scale, topk_weights, topk_ids, config = data
    return fused_moe(
        hidden,
        gate_up,
        down,
        topk_weights,
        topk_ids,
        activation=ActivationType.Silu,
        quant_type=QuantType.per_1x32,
        w1_scale=gate_up_scale,
        w2_scale=down_scale,
        hidden_pad=config["d_hidden_pad"] - config["d_hidden"],
        intermediate_pad=config["d_expert_pad"] - config["d_expert"],
    )
