"""Fill uninitialised tensors with NaN, so that output which nothing wrote cannot be right."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from harness.mxfp4 import POISON
from harness.offtarget import launch
from harness.offtarget.torch.hollow import LARGE_BYTES


def install() -> None:
    for name in ("empty", "empty_like", "empty_strided", "empty_permuted"):
        setattr(torch, name, _poisoning(getattr(torch, name)))
    for name in ("new_empty", "new_empty_strided"):
        setattr(torch.Tensor, name, _poisoning(getattr(torch.Tensor, name)))


def _poisoning(allocate: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @wraps(allocate)
    def poisoned(*args: Any, **kwargs: Any) -> torch.Tensor:
        tensor = allocate(*args, **kwargs)
        # The storage of an `out` tensor may hold other tensors too.
        if launch.is_watched() and kwargs.get("out") is None and _has_memory(tensor):
            _fill(tensor)
        return tensor

    return poisoned


def _fill(tensor: torch.Tensor) -> None:
    # Memory that no kernel will run on is free for as long as nothing writes to it.
    if launch.runs_kernels() or tensor.nbytes <= LARGE_BYTES:
        tensor.untyped_storage().fill_(POISON)  # type: ignore[attr-defined]


def _has_memory(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_meta
