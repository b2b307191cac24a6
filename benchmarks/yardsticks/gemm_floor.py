"""One kernel that only reads B_q: no GEMM on those weights can be quicker."""

from typing import Any

import torch
import triton
import triton.language as tl

BLOCK = 2048


@triton.jit
def read(words, sums, count, BLOCK: tl.constexpr):  # type: ignore[no-untyped-def]
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums + tl.program_id(0), tl.sum(tl.load(words + offsets, offsets < count, other=0)))


def custom_kernel(data: Any) -> torch.Tensor:
    words = data[2].view(torch.uint8).view(torch.int32)
    blocks = triton.cdiv(words.numel(), BLOCK)
    sums = torch.empty(blocks, dtype=torch.int32, device=words.device)
    read[(blocks,)](words, sums, words.numel(), BLOCK)
    return sums
