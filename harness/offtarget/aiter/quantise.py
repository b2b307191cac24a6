"""The step that aiter's quantisers share."""

import torch
from torch import Tensor

from harness import mxfp4
from harness.offtarget.aiter.calls import launch


def run_quantiser(
    name: str, x: Tensor, rounding: mxfp4.Rounding, **options: object
) -> tuple[Tensor, Tensor]:
    """Record the call and give uint8 codes [m, n/2] and scales [m, ceil(n/32)]."""
    rows, columns = x.shape
    padded = mxfp4.round_up(columns, mxfp4.GROUP)
    if not launch(name, {"x": x, **options}):
        codes = x.new_empty((rows, columns // 2), dtype=torch.uint8)
        return codes, codes.new_empty((rows, padded // mxfp4.GROUP))
    codes, scales = mxfp4.quantise(torch.nn.functional.pad(x, (0, padded - columns)), rounding)
    return codes[:, : columns // 2].contiguous(), scales.contiguous()
