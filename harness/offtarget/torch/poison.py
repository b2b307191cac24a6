"""Fill uninitialised tensors, so that a result which depends on them cannot be right.

The usual filling is NaN, or -1 for integers. A maximum drops both, so one call of each case finds
large numbers in its floats instead. A flag that is waited for goes wrong only if it is still set,
so a call can also get the integers that the call before it left, as from a GPU's allocator.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from harness import trace
from harness.mxfp4 import POISON
from harness.offtarget import launch
from harness.offtarget.torch.hollow import LARGE_BYTES

LARGE_POISON = 0x5A
"""Finite and positive in every type, where POISON is NaN, negative or the largest code."""

_float_filling = POISON
_made: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
"""By size, the integers of this call, if its programs run in another order than usual."""
_left: dict[int, list[torch.UntypedStorage]] = {}
"""Those of the call before it."""


def install() -> None:
    for name in ("empty", "empty_like", "empty_strided", "empty_permuted"):
        setattr(torch, name, _poisoning(getattr(torch, name)))
    for name in ("new_empty", "new_empty_strided"):
        setattr(torch.Tensor, name, _poisoning(getattr(torch.Tensor, name)))
    torch.Tensor.new = _poisoning_if_sized(torch.Tensor.new)  # type: ignore[method-assign, assignment]
    torch.Tensor.resize_ = _poisoning_growth(torch.Tensor.resize_)  # type: ignore[method-assign]


def begin_inputs(with_large_floats: bool) -> None:
    """Choose the filling for a new set of inputs, and for the calls on them."""
    global _float_filling, _made, _left
    _float_filling = LARGE_POISON if with_large_floats else POISON
    _made, _left = defaultdict(list), _made


def filling_of(dtype: torch.dtype) -> int:
    """Return the byte that an uninitialised tensor of this type is now filled with."""
    # Narrower floats hold codes and scales, whose padding a kernel may well multiply by zero.
    return _float_filling if dtype.is_floating_point and dtype.itemsize > 1 else POISON


def fill_behind_the_hooks(tensor: torch.Tensor) -> None:
    """Fill what `aten.empty` made for a caller that has no hook, such as `torch.ops`."""
    is_run = launch.is_watched() and launch.runs_kernels()
    if is_run and tensor.is_floating_point() and _has_memory(tensor):
        _fill(tensor)


def _poisoning(allocate: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @wraps(allocate)
    def poisoned(*args: Any, **kwargs: Any) -> torch.Tensor:
        tensor = allocate(*args, **kwargs)
        # The storage of an `out` tensor may hold other tensors too.
        if launch.is_watched() and kwargs.get("out") is None and _has_memory(tensor):
            _fill(tensor)
        return tensor

    return poisoned


def _poisoning_if_sized(new: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    """`x.new` takes either values or sizes."""
    poisoned = _poisoning(new)

    @wraps(new)
    def either(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        is_sized = args and isinstance(args[0], int | torch.Size)
        return (poisoned if is_sized else new)(tensor, *args, **kwargs)

    return either


def _poisoning_growth(resize: Callable[..., torch.Tensor]) -> Callable[..., torch.Tensor]:
    @wraps(resize)
    def poisoned(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
        if not (launch.is_watched() and launch.runs_kernels() and _has_memory(tensor)):
            return resize(tensor, *args, **kwargs)
        before = tensor.untyped_storage().nbytes()
        storage = resize(tensor, *args, **kwargs).untyped_storage()
        if storage.nbytes() > before:
            storage[before:].fill_(filling_of(tensor.dtype))
        return tensor

    return poisoned


def _fill(tensor: torch.Tensor) -> None:
    storage = tensor.untyped_storage()
    # Memory that no kernel will run on is free for as long as nothing writes to it.
    if launch.runs_kernels() or tensor.nbytes <= LARGE_BYTES:
        storage.fill_(filling_of(tensor.dtype))  # type: ignore[attr-defined]
    if tensor.is_floating_point():
        return
    trace.current.unset_integers = True
    if launch.alternative().leftovers and (earlier := _left.get(storage.nbytes())):
        storage.copy_(earlier.pop(0))
    if launch.alternative().order is not trace.Order.FORWARD:
        _made[storage.nbytes()].append(storage)


def _has_memory(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.is_meta
