"""A plain Triton product of square fp16 matrices."""

import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def product(a, b, out, size):  # type: ignore[no-untyped-def]
    rows = tl.program_id(0) * 128 + tl.arange(0, 128)[:, None]
    columns = tl.program_id(1) * 128 + tl.arange(0, 128)[None, :]
    total = tl.zeros([128, 128], tl.float32)
    for start in range(0, size, 64):
        k = start + tl.arange(0, 64)
        left, right = tl.load(a + rows * size + k), tl.load(b + k[:, None] * size + columns)
        total = tl.dot(left, right, total)
    tl.store(out + rows * size + columns, total)


def multiply(a: Tensor, b: Tensor, out: Tensor) -> None:
    product[len(a) // 128, len(a) // 128](a, b, out, len(a))
