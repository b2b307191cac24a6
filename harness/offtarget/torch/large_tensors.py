"""Make large tensors for less than torch's CPU code would take."""

import mmap
from math import prod
from typing import Any

import torch

from harness.offtarget import devices

HUGE_BYTES = 4 << 30
_MANY_VALUES = 1 << 24
_NO_RESERVE = 0x4000
"""`MAP_NORESERVE`, which Python names from 3.13 on."""


def made_by(operator: Any, args: tuple, kwargs: dict) -> torch.Tensor | None:
    """Run a factory in a cheaper way, if there is one for this call."""
    if operator is torch.ops.aten.zeros.default:
        return _huge_zeros(args, kwargs)
    if operator.overloadpacket is torch.ops.aten.randn:
        return _many_normal_halves(operator, args, kwargs)
    return None


def _huge_zeros(args: tuple, kwargs: dict) -> torch.Tensor | None:
    """Give a huge `torch.zeros` pages that cost nothing until they are touched.

    Some files zero most of the board's card at import, to hand out slices later.
    """
    dtype = kwargs.get("dtype") or torch.get_default_dtype()
    size = prod(args[0]) * dtype.itemsize
    is_dense = kwargs.get("layout") in (None, torch.strided) and str(kwargs.get("device")) != "meta"
    if not (is_dense and HUGE_BYTES <= size <= devices.target().card.memory_bytes):
        return None
    pages = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    return torch.frombuffer(pages, dtype=dtype).view(args[0])


def _many_normal_halves(operator: Any, args: tuple, kwargs: dict) -> torch.Tensor | None:
    """Draw 16-bit floats in fp32 and round them, as a GPU does. That is five times as quick."""
    is_half = kwargs.get("dtype") in (torch.float16, torch.bfloat16)
    if not is_half or prod(args[0]) < _MANY_VALUES:
        return None
    return operator(*args, **kwargs | {"dtype": torch.float32}).to(kwargs["dtype"])
