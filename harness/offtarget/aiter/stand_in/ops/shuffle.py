"""The weight layout of the matrix kernels."""

import torch
from torch import Tensor

from harness import mxfp4
from harness.offtarget.aiter.calls import launch, uncovered


def shuffle_weight(x: Tensor, layout: tuple[int, int] = (16, 16), use_int4: bool = False) -> Tensor:
    if tuple(layout) != (16, 16) or use_int4 or x.element_size() != 1:
        uncovered("shuffle_weight other than layout (16, 16) on one-byte elements")
    assert x.shape[-2] % 16 == 0, f"{x.shape[-2]} rows are not a multiple of 16"
    assert x.shape[-1] % 32 == 0, f"{x.shape[-1]} bytes a row are not a multiple of 32"
    launch("shuffle_weight", {"x": x})
    shuffled = mxfp4.shuffle_weight(x.view(torch.uint8)).view(x.dtype)
    shuffled.is_shuffled = True  # type: ignore[attr-defined]
    return shuffled
