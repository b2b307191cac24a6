"""The Gluon version of the GEMM. Only its reduction compiles with the board's Triton."""

from typing import Any, NoReturn

import torch
from torch import Tensor

from harness.offtarget.aiter.triton_gemm import gluon_reduce_kernel
from harness.offtarget.aiter.triton_kernel import fail_to_compile

_gemm_afp4wfp4_reduce_kernel = gluon_reduce_kernel()


def gemm_afp4wfp4(
    x: Tensor,
    w: Tensor,
    x_scales: Tensor,
    w_scales: Tensor,
    dtype: torch.dtype = torch.bfloat16,
    y: Tensor | None = None,
    config: dict[str, Any] | None = None,
    skip_reduce: bool = False,
) -> NoReturn:
    fail_to_compile(
        {"kernel": "gluon._gemm_afp4wfp4_kernel"},
        "its matrix layout is written for a Triton before 3.6, so no config helps",
    )
