from typing import TypedDict

from torch import Tensor

input_t = Tensor
output_t = Tensor


class TestSpec(TypedDict):
    rows: int
    columns: int
    seed: int
