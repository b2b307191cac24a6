"""With no GPU, `device="cuda"` means the CPU, and each tensor is marked with its real place."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from harness import overtime
from harness.emulate.threads.device import DEVICE
from harness.offtarget import launch
from harness.offtarget.callers import Caller, sees_the_board, who_asks
from harness.offtarget.compat import (
    Generator,
    HigherOrderOperator,
    TensorBase,
    body_of,
    default_device,
    device_constructors,
)
from harness.offtarget.torch import (
    alignment,
    allocator,
    attention,
    generators,
    host_tensors,
    indirect_calls,
    legacy_types,
    precision,
    streams,
    transfers,
)
from harness.offtarget.torch.absent_cuda import NEEDS_GPU, refuse_other_gpus
from harness.offtarget.torch.host_tensors import Place
from harness.offtarget.torch.operators import AsOnGpu

_Tensor = torch.Tensor
_ANSWERS_OF_A_GPU_TENSOR: dict[Callable, Any] = {
    vars(TensorBase)["is_cuda"].__get__: True,
    vars(TensorBase)["is_cpu"].__get__: False,
    vars(TensorBase)["device"].__get__: torch.device("cuda", 0),
    _Tensor.get_device: 0,
}
# These methods are not operators, so no table of torch's covers them.
_HOST_ONLY = ("numpy", "__array__", "apply_", "map_", "map2_", "pin_memory")
_READS_ON_HOST = ("tolist", "__repr__")
_GIVES_ADDRESS = ("data_ptr", "untyped_storage", "storage", "numpy", "__array__", "__dlpack__")
_COPIES = ("tensor", "as_tensor", "asarray", "new_tensor", "to", "cuda", "cpu", "type_as")
_NO_WORK = {
    *("data_ptr", "untyped_storage", "storage_offset", "element_size", "numel", "size", "stride"),
    *("dim", "is_contiguous", "view", "t", "transpose", "permute", "squeeze", "unsqueeze"),
}
_MOVES = (_Tensor.to, _Tensor.cuda, _Tensor.cpu, _Tensor.type_as)
_LONG_S = 0.001
"""An operator that takes the CPU longer than this is off the clock: a GPU would be far quicker."""


def install() -> None:
    _CudaIsCpu().__enter__()
    _follow_into_threads()
    torch.Generator = _Generator  # type: ignore[misc]
    # torch's own refuses our streams before any mode sees the call.
    _Tensor.record_stream = allocator.record_stream  # type: ignore[method-assign,assignment]
    generators.install()
    precision.install()
    legacy_types.install()
    indirect_calls.install(_CudaIsCpu)


def _follow_into_threads() -> None:
    """Enter the mode in every new thread, since a mode holds for one thread only."""
    start = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start_in_mode(thread: threading.Thread) -> None:
        with _CudaIsCpu():
            start(thread)

    threading.Thread._bootstrap_inner = start_in_mode  # type: ignore[attr-defined]


class _CudaIsCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if func in _ANSWERS_OF_A_GPU_TENSOR and sees_the_board():
            is_here = host_tensors.is_in_host_memory(args[0]) or args[0].is_meta
            return func(*args) if is_here else _ANSWERS_OF_A_GPU_TENSOR[func]
        if name == "__get__":
            return func(*args)
        if isinstance(func, HigherOrderOperator) and (body := body_of(func)):
            with self:  # Its functions and kernels are the file's own code.
                return body(*args, **kwargs)
        if func is _Tensor.is_pinned:
            return host_tensors.is_pinned(args[0])
        if name in _GIVES_ADDRESS:
            alignment.align(args[0])
            if host_tensors.is_pinned(args[0]) and sees_the_board():
                transfers.alias(args[0])
        if func is _Tensor.type:
            if len(args) == 1 and not kwargs:
                return legacy_types.name_of(args[0]) if sees_the_board() else func(*args)
            if move := legacy_types.move_for(kwargs.get("dtype") or args[:2][-1]):
                func, args, kwargs = (
                    _Tensor.to,
                    args[:1],
                    move | {"non_blocking": _is_non_blocking(args, kwargs)},
                )
        if default_device.CURRENT_DEVICE and kwargs.get("device") is None and name in _factories():
            kwargs = kwargs | {"device": default_device.CURRENT_DEVICE}
        if not kwargs and _does_no_work(func, name, args) and host_tensors.place_of(args[0]):
            return func(*args, **kwargs)
        caller = who_asks(through_torch=True)
        with overtime.excused(_LONG_S):
            if caller is Caller.KETTLE:
                return _for_kettle(func, args, kwargs)
            return _for_others(func, args, kwargs, caller)


def _does_no_work(func: Callable, name: str, args: tuple) -> bool:
    """Whether a call only asks about a tensor or views it. Most calls do, and need no check."""
    if func is not getattr(_Tensor, name, None) or type(args[0]) is not _Tensor:
        return False
    if name == "contiguous":
        return len(args) == 1 and args[0].is_contiguous()
    return name in _NO_WORK and not any(isinstance(arg, _Tensor) for arg in args[1:])


def _for_kettle(func: Callable, args: tuple, kwargs: dict) -> Any:
    """Run a call of Kettle's own. What it makes stands for a kernel's work, so it is on the GPU."""
    result = _run_on_cpu(func, args, kwargs)
    if func in _MOVES and host_tensors.is_on_host(result):
        host_tensors.mark(result, None)  # moved, perhaps, but with no copy
    host_tensors.mark_new(result, "gpu")
    return result


def _for_others(func: Callable, args: tuple, kwargs: dict, caller: Caller) -> Any:
    """Run a call as a machine with a GPU would, and mark where its results are."""
    name = getattr(func, "__name__", "")
    home: Place | None = "host" if caller in (Caller.SUBMISSION, Caller.PROBLEM) else None
    operands = host_tensors.tensors_in((args, kwargs))
    if home:  # What no mode saw being made is from numpy, a file or a legacy constructor.
        host_tensors.mark_new([one for one in operands if not one.is_nested], home)
    placed = host_tensors.with_a_place((args, kwargs))
    source = host_tensors.common_place(placed) if placed else home
    is_placed, place = _place_asked_for(func, args, kwargs, home)
    if not is_placed:
        place = source
    _refuse_as_a_gpu_would(name, kwargs, source, place)
    if func in _MOVES and _goes_through_pinned_memory(args, kwargs, place):
        return _move_by_copy(func, args, kwargs, place)
    if waits := _makes_the_host_wait(name, args, kwargs, source, place):
        DEVICE.captures.allow_wait(name, DEVICE.stream)
    if place != "host":
        args, kwargs = precision.autocast(name, args, kwargs)
    try:
        with AsOnGpu(place), precision.without_cpus_autocast(name, place):
            result = _run_on_cpu(func, args, kwargs)
            if is_placed and isinstance(result, _Tensor):
                pins = func is _Tensor.pin_memory or bool(kwargs.get("pin_memory"))
                result = host_tensors.put(result, place, operands, pins)
            else:
                host_tensors.mark_new(result, place)
    except NotImplementedError as error:
        cause = str(error).split(". ")[0]
        launch.abandon(NEEDS_GPU(f"torch cannot run {name} on a CPU: {cause}."))
        raise
    if waits:
        streams.wait(name)
    return result


def _refuse_as_a_gpu_would(
    name: str, kwargs: dict, source: Place | None, place: Place | None
) -> None:
    if source == "gpu" and name in _HOST_ONLY and not kwargs.get("force"):
        raise TypeError(f"{name} cannot take a tensor on cuda:0. Copy it with .cpu() first.")
    generator = getattr(kwargs.get("generator"), "place", None)
    if generator and place and generator != place:
        raise RuntimeError(f"{name} draws on the {place}, but its generator is on the {generator}")


def _makes_the_host_wait(
    name: str, args: tuple, kwargs: dict, source: Place | None, place: Place | None
) -> bool:
    """Whether a call moves or shows values. No operator sees the latter, so it is noted here."""
    if name in _READS_ON_HOST or (name == "numpy" and source == "gpu"):
        transfers.shown(args[0])
        return source == "gpu"
    if copies := {source, place} == {"host", "gpu"} and name in _COPIES:
        transfers.refuse_pageable_copy()
    return copies and not _is_non_blocking(args, kwargs)


def _is_non_blocking(args: tuple, kwargs: dict) -> bool:
    """Read that flag of a move. It is the first, where it is given by position."""
    flags = (arg for arg in args if isinstance(arg, bool))
    return bool(kwargs.get("non_blocking", next(flags, False)))


def _goes_through_pinned_memory(args: tuple, kwargs: dict, place: Place | None) -> bool:
    """Whether a move starts there, or ends there as a `non_blocking` one to the host does."""
    if place == "gpu":
        return host_tensors.is_pinned(args[0])
    is_from_gpu = host_tensors.place_of(args[0]) == "gpu" and args[0].layout == torch.strided
    return place == "host" and is_from_gpu and _is_non_blocking(args, kwargs)


def _move_by_copy(func: Callable, args: tuple, kwargs: dict, place: Place | None) -> _Tensor:
    """Move a tensor as torch does, with a `copy_` into a new one."""
    target = torch.empty_like(_run_on_cpu(func, args, kwargs))
    if place == "gpu":
        host_tensors.mark(target, place)
        allocator.note_new([target])
    else:
        host_tensors.pin(target)
    with AsOnGpu():
        return target.copy_(args[0], _is_non_blocking(args, kwargs))


def _run_on_cpu(func: Callable, args: tuple, kwargs: dict) -> Any:
    if func in (_Tensor.cuda, _Tensor.pin_memory):
        _on_cpu(kwargs.get("device", args[-1]))
        return args[0]
    if func is torch.nn.functional.one_hot and DEVICE.capture:  # A CPU's would read the values.
        classes = kwargs.get("num_classes", args[-1] if args[1:] else -1)
        if classes > 0:
            return (args[0][..., None] == torch.arange(classes)).long()
    if func is torch.nn.functional.scaled_dot_product_attention:
        with attention.with_a_gpus_kernels(args, kwargs):
            return func(*args, **kwargs)
    if func is _Tensor.to:
        args = tuple(_on_cpu(arg) if i < 2 else arg for i, arg in enumerate(args))
    if "device" in kwargs:
        kwargs = kwargs | {"device": _on_cpu(kwargs["device"])}
    if "pin_memory" in kwargs:
        kwargs = kwargs | {"pin_memory": False}
    return func(*args, **kwargs)


def _place_asked_for(
    func: Callable, args: tuple, kwargs: dict, home: Place | None
) -> tuple[bool, Place | None]:
    """Return whether a call says where its result goes, and where."""
    if func is _Tensor.pin_memory or kwargs.get("pin_memory"):
        return True, None  # on the host, but within reach of kernels
    if func in (_Tensor.cuda, _Tensor.cpu):
        return True, "gpu" if func is _Tensor.cuda else "host"
    device = kwargs.get("device")
    if func in _MOVES and len(args) > 1:
        if isinstance(args[1], _Tensor):
            return True, host_tensors.side_of(args[1])
        device = device if isinstance(args[1], torch.dtype) else args[1] or device
    if _names_a_gpu(device):
        return True, "gpu"
    if (
        device is None
        and func in (torch.tensor, torch.as_tensor)
        and args
        and type(args[0]) is list
    ):
        return True, home  # Any tensors in the list are read as numbers.
    # torch is told that every tensor is on the CPU, so its own `device=x.device` says nothing.
    if device is None or (who_asks() is Caller.TORCH and func in _MOVES):
        return False, None
    return True, None if who_asks() is Caller.TORCH else home


@cache
def _factories() -> frozenset[str]:
    return frozenset(function.__name__ for function in device_constructors())


class _AnyGenerator(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Generator)


class _Generator(metaclass=_AnyGenerator):
    """Stands in for `torch.Generator`, whose constructor torch's modes do not see."""

    def __new__(cls, device: Any = "cpu") -> Any:
        stand_in = _on_cpu(device)
        if not sees_the_board():
            return Generator(stand_in)
        return generators.GpuGenerator() if _names_a_gpu(device) else generators.HostGenerator()


def _on_cpu(device: Any) -> Any:
    if not _names_a_gpu(device):
        return device
    refuse_other_gpus(device)
    return "cpu"


def _names_a_gpu(device: Any) -> bool:
    is_name = isinstance(device, str | torch.device)
    return type(device) is int or (is_name and str(device).startswith("cuda"))
