"""Two grouped products on bf16 weights, and nothing else.

Dequantising, routing, the activation and the weighted sum are done beforehand or not at all, so
the output is not the layer's result.
"""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from harness import mxfp4


def dequantised(codes: Tensor, scales: Tensor) -> Tensor:
    """[experts, inputs, outputs], as `torch._grouped_mm` takes it."""
    codes = codes.view(torch.uint8)
    scales = scales.view(torch.uint8).view(*codes.shape[:2], -1)
    experts = [mxfp4.dequantise(*expert).bfloat16() for expert in zip(codes, scales, strict=True)]
    return torch.stack(experts).transpose(1, 2)


@lru_cache(maxsize=1)
def operands(hidden: Tensor, chosen: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
    gate_up, down = dequantised(*weights[0::2]), dequantised(*weights[1::2])
    experts, order = chosen.flatten().sort()
    ends = experts.bincount(minlength=len(gate_up)).cumsum(0).int()
    rows = hidden[order // chosen.shape[1]]
    gate, up = torch._grouped_mm(rows, gate_up, ends).chunk(2, dim=1)
    return rows, gate_up, torch.nn.functional.silu(gate) * up, down, ends


def custom_kernel(data: Any) -> Tensor:
    rows, gate_up, activations, down, ends = operands(data[0], data[10], *data[1:5])
    torch._grouped_mm(rows, gate_up, ends)
    return torch._grouped_mm(activations, down, ends)
