"""The product of fp8 rows, each with one scale, and MXFP4 weights."""

from typing import Any

import torch
from torch import Tensor

from harness import mxfp4
from harness.offtarget.aiter.calls import launch, uncovered


def gemm_a8wfp4(
    x: Tensor,
    w: Tensor,
    y: Tensor,
    x_scales: Tensor,
    w_scales: Tensor,
    dtype: torch.dtype = torch.bfloat16,
    config: dict[str, Any] | None = None,
) -> None:
    (m, k), (n, packed_k) = x.shape, w.shape
    assert packed_k == k // 2, f"x has K={k}, so w needs {k // 2} bytes a row, not {packed_k}"
    assert len(x_scales) == m, f"x_scales needs {m} rows"
    assert w_scales.shape == (n, k // mxfp4.GROUP), "w_scales needs a row for each of w's"
    types = (x.dtype, w.dtype, w_scales.dtype)
    is_usual = types == (torch.float8_e4m3fn, torch.uint8, torch.uint8) and x_scales.ndim == 2
    if config is not None or not is_usual or y.shape != (m, n):
        uncovered("gemm_a8wfp4 with a config, or with other operands than fp8 rows and bytes")
    if launch("gemm_a8wfp4", {"x": x, "w": w, "y": y, "x_scales": x_scales}):
        y.copy_(x.float() @ mxfp4.dequantise(w, w_scales).T * x_scales[:, :1].float())
