"""The types that an amd-mxfp4-mm submission imports, for editors and for running one by hand."""

from typing import TypedDict

from torch import Tensor

input_t = tuple[Tensor, Tensor, Tensor, Tensor, Tensor]
"""A, B, B_q, B_shuffle and B_scale_sh."""

output_t = Tensor
"""bf16 [m, n]."""


class TestSpec(TypedDict):
    m: int
    n: int
    k: int
    seed: int
