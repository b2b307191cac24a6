"""Fill uninitialised tensors, so that a result which depends on them cannot be right.

The usual filling is NaN, or -1 for integers. A maximum drops both, so one call of each case finds
large numbers in its floats instead. A flag that is waited for goes wrong only if it is still set,
so a call can also get the integers that the call before it left, as from a GPU's allocator.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, partial, wraps
from numbers import Integral
from typing import Any

import torch

from harness import trace
from harness.emulate.checks.garbage import LARGE_POISON, POISON
from harness.offtarget import compat, launch
from harness.offtarget.compat import DisableTorchFunction, has_storage
from harness.offtarget.torch.hollow import LARGE_BYTES

_FUNCTIONS = ("empty", "empty_like", "empty_strided", "empty_permuted")
_METHODS = ("new_empty", "new_empty_strided")
_RESIZES = ("resize_", "resize_as_")
ALLOCATORS = (*((torch, x) for x in _FUNCTIONS), *((torch.Tensor, x) for x in _METHODS))
"""The functions with a hook that most files call, each as its owner and its name."""

_float_filling = POISON
_made: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
"""By size, the integers of this call, if its programs run in another order than usual."""
_left: dict[int, list[torch.UntypedStorage]] = {}
"""Those of the call before it."""


def install() -> None:
    tensor, storage = torch.Tensor, torch.UntypedStorage
    for name in _FUNCTIONS:
        _replace_function(name, _poisoning)
    _replace_function("resize_as_", _poisoning_growth)
    methods: list[tuple[type, str, Callable]] = [
        *((tensor, name, _poisoning) for name in _METHODS),
        *((tensor, name, _poisoning_growth) for name in _RESIZES),
        (tensor, "new", poisoning_if_sized),
        (tensor, "__new__", poisoning_if_sized),
        (tensor, "set_", partial(_poisoning_growth, grown=_source_of_set)),
        (storage, "__new__", poisoning_if_sized),
        (storage, "resize_", _poisoning_growth),
    ]
    for owner, name, poisoning in methods:
        method = poisoning(getattr(owner, name))
        setattr(owner, name, staticmethod(method) if name == "__new__" else method)


def _replace_function(name: str, poisoning: Callable) -> None:
    setattr(torch, name, poisoned := poisoning(getattr(torch, name)))
    compat.register_script_builtin(poisoned, f"aten::{name}")  # or TorchScript would refuse it


def begin_inputs(with_large_floats: bool) -> None:
    """Choose the filling for a new set of inputs, and for the calls on them."""
    global _float_filling, _made, _left
    _float_filling = LARGE_POISON if with_large_floats else POISON
    _made, _left = defaultdict(list), _made


def filling_of(dtype: torch.dtype) -> int:
    """Return the byte that an uninitialised tensor of this type is now filled with."""
    # Narrower floats hold codes and scales, whose padding a kernel may well multiply by zero.
    return _float_filling if dtype.is_floating_point and dtype.itemsize > 1 else POISON


def unset_bytes(tensor: torch.Tensor) -> torch.Tensor:
    """Return which bytes of each element hold the filling, in a row for each element."""
    with DisableTorchFunction():
        raw = tensor.detach().flatten().contiguous().view(torch.uint8)
        return raw.view(-1, tensor.element_size()) == filling_of(tensor.dtype)


@cache
def behind_the_hooks(operator: Any) -> Callable | None:
    """Wrap an operator that allocates, for a caller that has no hook, such as `torch.ops`."""
    name = operator.overloadpacket.__name__ if operator.namespace == "aten" else None
    if name in (*_FUNCTIONS, *_METHODS):
        # torch's own work comes this way too, and its integers are no one's flags.
        return _poisoning(operator, with_leftovers=False)
    return _poisoning_growth(operator) if name in _RESIZES else None


def poisoning_if_sized(make: Callable) -> Callable:
    """Wrap a method of the old kind, such as `x.new`, which takes either values or sizes."""
    poisoned = _poisoning(make)

    @wraps(make)
    def either(owner: Any, *args: Any, **kwargs: Any) -> Any:
        first = args[0] if args else None
        is_size = isinstance(first, Integral | torch.Size) or (args[1:] and torch.is_tensor(first))
        is_sized = is_size or "size" in kwargs
        return (poisoned if is_sized else make)(owner, *args, **kwargs)

    return either


def _poisoning(allocate: Callable, with_leftovers: bool = True) -> Callable:
    into_out = _poisoning_growth(allocate, lambda *_, out, **__: out)

    @wraps(allocate)
    def poisoned(*args: Any, **kwargs: Any) -> Any:
        if not trace.mode.observe:  # read directly, since the host's time here counts in a score
            return allocate(*args, **kwargs)
        # The storage of an `out` tensor may hold other tensors too.
        if kwargs.get("out") is not None:
            return into_out(*args, **kwargs)
        made = allocate(*args, **kwargs)
        if (storage := _memory_of(made)) is not None:
            _fill(storage, _dtype_of(made), with_leftovers)
        return made

    return poisoned


def _poisoning_growth(
    resize: Callable, grown: Callable = lambda input, *_, **__: input
) -> Callable:
    """`grown` picks from the arguments the tensor or storage whose memory may grow."""

    @wraps(resize)
    def poisoned(*args: Any, **kwargs: Any) -> Any:
        storage = _memory_of(grown(*args, **kwargs)) if launch.is_watched() else None
        if storage is None:
            return resize(*args, **kwargs)
        before = storage.nbytes()
        result = resize(*args, **kwargs)
        if storage.nbytes() > before:
            # A slice cannot be kept for the next call, since its memory goes with the next resize.
            _fill(storage[before:] if before else storage, _dtype_of(result), not before)
        return result

    return poisoned


def _source_of_set(_tensor: torch.Tensor, source: Any = None, *_: Any, **__: Any) -> Any:
    return source


def fill(storage: torch.UntypedStorage, byte: int) -> None:
    # Memory that no kernel will run on is free for as long as nothing writes to it.
    if launch.runs_kernels() or storage.nbytes() <= LARGE_BYTES:
        storage.fill_(byte)  # type: ignore[attr-defined]


def _fill(storage: torch.UntypedStorage, dtype: torch.dtype, with_leftovers: bool = True) -> None:
    fill(storage, filling_of(dtype))
    if dtype.is_floating_point or not with_leftovers:
        return
    trace.current.unset_integers = True
    if launch.alternative().leftovers and (earlier := _left.get(storage.nbytes())):
        storage.copy_(earlier.pop(0))
    if launch.alternative().order is not trace.Order.FORWARD:
        _made[storage.nbytes()].append(storage)


def _dtype_of(made: Any) -> torch.dtype:
    with DisableTorchFunction():
        return made.dtype if isinstance(made, torch.Tensor) else torch.uint8


def _memory_of(value: Any) -> torch.UntypedStorage | None:
    """Return the memory of a tensor or a storage. Fake, meta and sparse ones have none."""
    if isinstance(value, torch.TypedStorage):
        value = value.untyped()
    if isinstance(value, torch.UntypedStorage):
        return None if value.device.type == "meta" else value
    is_real = getattr(type(value), "__torch_dispatch__", None) is torch.Tensor.__torch_dispatch__
    with DisableTorchFunction():  # a subclass may refuse to be asked, as Helion's tiles do
        has_memory = is_real and has_storage(value) and not value.is_meta
        return value.untyped_storage() if has_memory else None
