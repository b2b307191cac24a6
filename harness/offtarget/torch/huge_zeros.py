"""Let a file zero most of the board's card, as some do at import to hand out slices later.

The tensor gets pages that cost nothing until they are touched.
"""

import mmap
from math import prod
from typing import Any

import torch

from harness.offtarget import devices

HUGE_BYTES = 4 << 30
_NO_RESERVE = 0x4000
"""`MAP_NORESERVE`, which Python names from 3.13 on."""


def result_of(operator: Any, args: tuple, kwargs: dict) -> torch.Tensor | None:
    """Run a `torch.zeros` that is huge, but fits the card. None for any other call."""
    if operator is not torch.ops.aten.zeros.default:
        return None
    dtype = kwargs.get("dtype") or torch.get_default_dtype()
    size = prod(args[0]) * dtype.itemsize
    is_dense = kwargs.get("layout") in (None, torch.strided)
    if not (is_dense and HUGE_BYTES <= size <= devices.target().card.memory_bytes):
        return None
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    return torch.frombuffer(pages, dtype=dtype).view(args[0])
