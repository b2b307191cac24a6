"""With no GPU, `scaled_dot_product_attention` takes what the allowed kernels of a GPU take."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

_HALVES = (torch.float16, torch.bfloat16)
_LARGEST_HEAD = 256
_ALIGNMENT = 16


@contextmanager
def with_a_gpus_kernels(args: tuple, kwargs: dict) -> Iterator[None]:
    """Raise if the call has no kernel there, and else let a CPU work it out in its own way."""
    backends = torch.backends.cuda
    if backends.math_sdp_enabled():
        yield
        return
    if not _has_fused_kernel(*args, **kwargs):
        raise RuntimeError(
            "No available kernel: none of the allowed backends of scaled_dot_product_attention"
            " takes these operands on a GPU"
        )
    backends.enable_math_sdp(True)
    try:
        yield
    finally:
        backends.enable_math_sdp(False)


def _has_fused_kernel(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *_: Any, **__: Any
) -> bool:
    backends, heads = torch.backends.cuda, {query.shape[-1], value.shape[-1]}
    if any(x.dim() != 4 or (x.stride(-1) != 1 and x.shape[-1] > 1) for x in (query, key, value)):
        return False
    is_small = query.dtype in _HALVES and max(heads) <= _LARGEST_HEAD
    is_aligned = not any(size * query.itemsize % _ALIGNMENT for size in heads)
    return (
        (backends.flash_sdp_enabled() and is_small and attn_mask is None and len(heads) == 1)
        or (backends.mem_efficient_sdp_enabled() and is_aligned and query.dtype != torch.float64)
        or (backends.cudnn_sdp_enabled() and is_small and is_aligned)
    )
