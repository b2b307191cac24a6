"""Make and sort large tensors for less than torch's CPU code would take."""

import mmap
from math import prod
from typing import Any

import torch

from harness.offtarget import compat, devices

HUGE_BYTES = 4 << 30
_MANY_VALUES = 1 << 24
_NO_RESERVE = 0x4000
"""`MAP_NORESERVE`, which Python names from 3.13 on."""


def made_by(operator: Any, args: tuple, kwargs: dict) -> Any:
    """Run an operator in a cheaper way, if there is one for this call."""
    if operator is torch.ops.aten.zeros.default:
        return _huge_zeros(args, kwargs)
    if operator.overloadpacket is torch.ops.aten.randn:
        return _many_normal_halves(operator, args, kwargs)
    if operator in (torch.ops.aten.sort.default, torch.ops.aten.sort.stable):
        given = compat.arguments_of(operator, args, kwargs)
        return None if given.get("descending") else _sorted_vector(args[0])
    return None


def _sorted_vector(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
    """Sort many floats stably, each with its index in one word: numpy is over twice as quick."""
    is_plain = values.dim() == 1 and values.dtype == torch.float32 and values.is_cpu
    if not (is_plain and _MANY_VALUES <= len(values) < 1 << 31) or values.isnan().any():
        return None
    words = torch.arange(len(values))
    bits = (values + 0.0).view(torch.int32)  # which makes both zeros one
    words.view(torch.int32)[1::2] = bits ^ (bits >> 31 & 0x7FFFFFFF)
    words.numpy().sort()
    return values.index_select(0, words.bitwise_and_(0xFFFFFFFF)), words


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
