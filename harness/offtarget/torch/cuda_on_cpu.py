"""With no GPU, `device="cuda"` means the CPU, and `torch.cuda` describes the target."""

import re
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any, NoReturn

import torch
from torch.overrides import TorchFunctionMode

from harness.findings import Code, Severity
from harness.offtarget import compat, devices, launch
from harness.offtarget.callers import Caller, sees_the_board, who_asks
from harness.offtarget.compat import Generator, TensorBase, default_device, parse_to
from harness.offtarget.torch import host_tensors

NEEDS_GPU = Code(
    "needs-gpu",
    Severity.UNCHECKED,
    "The submission uses a part of torch that only works on a GPU.",
    "Evaluate it on a machine with a GPU.",
)

_GPU_ONLY = ("CUDAGraph", "graph", "make_graphed_callables", "graph_pool_handle", "cudart")
_WHERE_A_TENSOR_IS: dict[Callable, Any] = {
    vars(TensorBase)["is_cuda"].__get__: True,
    vars(TensorBase)["device"].__get__: torch.device("cuda", 0),
}
_FACTORIES = ("empty", "zeros", "ones", "full", "arange", "tensor", "rand", "randn", "randint")
_MOVES = (torch.Tensor.to, torch.Tensor.cuda, torch.Tensor.cpu, torch.Tensor.type_as)
_NO_GPU = re.compile("NVIDIA driver|CPU backend|not compiled with CUDA|needs a GPU")


def install() -> None:
    # torch starts CUDA while it parses a `device` argument, before any mode can see the call.
    compat.replace("start_cuda", _nothing)
    _CudaIsCpu().__enter__()
    _follow_into_threads()
    torch.Generator = _Generator  # type: ignore[misc]
    torch.cuda.is_available = sees_the_board
    compat.replace("raw_stream", _answering(0))
    queue = _Queue()
    properties = _properties()
    answers = {
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "current_device": 0,
        "current_stream": queue,
        "default_stream": queue,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
        "synchronize": None,
        "empty_cache": None,
        "set_device": None,
        "set_stream": None,
        "stream": nullcontext(),
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, _answering(answer))
    for name, stand_in in {"Stream": _Queue, "Event": _Event, "device": _Queue}.items():
        setattr(torch.cuda, name, stand_in)
    for name in _GPU_ONLY:
        setattr(torch.cuda, name, _refusing(f"torch.cuda.{name}"))


def is_for_want_of_a_gpu(error: BaseException) -> bool:
    """Whether it comes from torch's CUDA layer, or from a gap in what stands in for a GPU."""
    if not devices.on_cpu():
        return False
    if isinstance(error, AttributeError):
        is_ours = type(error.obj).__module__.startswith("harness.offtarget")
        return is_ours and not isinstance(error.obj, ModuleType)
    innermost = traceback.extract_tb(error.__traceback__)[-1:]
    in_cuda = any("/torch/cuda/" in frame.filename for frame in innermost)
    return in_cuda or bool(_NO_GPU.search(str(error)))


def _follow_into_threads() -> None:
    """A mode holds for one thread only."""
    start = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def start_in_mode(thread: threading.Thread) -> None:
        with _CudaIsCpu():
            start(thread)

    threading.Thread._bootstrap_inner = start_in_mode  # type: ignore[attr-defined]


class _CudaIsCpu(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if func in _WHERE_A_TENSOR_IS and sees_the_board():
            return func(*args) if host_tensors.is_on_host(args[0]) else _WHERE_A_TENSOR_IS[func]
        if func is torch.Tensor.record_stream:
            return None
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in _FACTORIES and kwargs.get("device") is None and default_device.CURRENT_DEVICE:
            kwargs = kwargs | {"device": default_device.CURRENT_DEVICE}
        result = _run_on_cpu(func, args, kwargs)
        if who_asks() is not Caller.SUBMISSION:
            if func in _MOVES and host_tensors.is_on_host(result):
                host_tensors.mark(result, None)  # a library moved it, perhaps without a copy
            return result
        place = _place_asked_for(func, args, kwargs)
        if place and func in _MOVES:
            return host_tensors.moved(args[0], result, place)
        # Kernels can reach pinned memory, and a move to a tensor of no known place has none.
        to_unknown = func in _MOVES and len(args) > 1 and isinstance(args[1], torch.Tensor)
        if place or to_unknown or func is torch.Tensor.pin_memory:
            host_tensors.mark(result, place)
        else:
            host_tensors.follow(name, (args, kwargs), result)
        return result


def _run_on_cpu(func: Callable, args: tuple, kwargs: dict) -> Any:
    if func in (torch.Tensor.cuda, torch.Tensor.pin_memory):
        return args[0]
    if func in (torch.Tensor.to, parse_to):
        args = tuple(_on_cpu(arg) if i < 2 else arg for i, arg in enumerate(args))
    if "device" in kwargs:
        kwargs = kwargs | {"device": _on_cpu(kwargs["device"])}
    if "pin_memory" in kwargs:
        kwargs = kwargs | {"pin_memory": False}
    try:
        return func(*args, **kwargs)
    except NotImplementedError as error:
        if sees_the_board():
            cause = str(error).split(". ")[0]
            launch.abandon(NEEDS_GPU(f"torch cannot run {func.__name__} on a CPU: {cause}."))
        raise


def _place_asked_for(func: Callable, args: tuple, kwargs: dict) -> host_tensors.Place | None:
    """Where a factory or a move puts its result. None for any other operation."""
    if func in (torch.Tensor.cuda, torch.Tensor.cpu):
        return "gpu" if func is torch.Tensor.cuda else "host"
    device = kwargs.get("device")
    if func in (torch.Tensor.to, torch.Tensor.type_as) and len(args) > 1:
        if isinstance(args[1], torch.Tensor):
            return host_tensors.place_of(args[1])
        device = device if isinstance(args[1], torch.dtype) else args[1]
    if device is not None:
        return "gpu" if _names_a_gpu(device) else "host"
    is_factory = getattr(func, "__name__", "") in _FACTORIES
    return "host" if is_factory and not {"pin_memory", "out"} & set(kwargs) else None


class _AnyGenerator(type):
    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, Generator)


class _Generator(metaclass=_AnyGenerator):
    """torch's modes do not see this constructor."""

    def __new__(cls, device: Any = "cpu") -> Any:
        return Generator(_on_cpu(device))


def _on_cpu(device: Any) -> Any:
    return "cpu" if _names_a_gpu(device) else device


def _names_a_gpu(device: Any) -> bool:
    is_name = isinstance(device, str | torch.device)
    return type(device) is int or (is_name and str(device).startswith("cuda"))


def _nothing(*_args: Any, **_kwargs: Any) -> None:
    """Work on the CPU has finished by the time a call returns, so nothing needs to wait."""


class _Queue:
    cuda_stream = 0
    __init__ = __enter__ = __exit__ = synchronize = wait_stream = wait_event = _nothing

    def record_event(self, event: "_Event | None" = None) -> "_Event":
        event = event or _Event()
        event.record()
        return event


class _Event:
    __init__ = synchronize = wait = _nothing

    def record(self, stream: _Queue | None = None) -> None:
        self.seconds = time.perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "_Event") -> float:
        return (end.seconds - self.seconds) * 1e3


class _Properties(SimpleNamespace):
    pass


def _properties() -> _Properties:
    gpu = devices.target()
    amd = gpu.vendor == "amd"
    major, minor = divmod(int(gpu.arch[3:5] if amd else gpu.arch[3:]), 10)
    return _Properties(
        name=gpu.name,
        gcnArchName=gpu.arch,
        major=major,
        minor=minor,
        multi_processor_count=gpu.compute_units,
        shared_memory_per_block=gpu.shared_bytes,
        warp_size=gpu.wave_size,
    )


def _answering(answer: Any) -> Callable:
    return lambda *_args, **_kwargs: answer


def _refusing(name: str) -> type:
    """A class, because the originals appear in annotations and `isinstance` checks."""

    def refuse(*_args: Any, **_kwargs: Any) -> NoReturn:
        message = f"{name} needs a GPU, and this machine has none."
        launch.abandon(NEEDS_GPU(message))
        raise RuntimeError(message)

    return type(name.rpartition(".")[2], (), {"__init__": refuse})
