"""With no GPU, `torch.cuda` describes the target, and what needs a real one is `unchecked`."""

import re
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any, NoReturn

import torch

from harness.findings import Code, Severity
from harness.offtarget import compat, devices, launch
from harness.offtarget.callers import sees_the_board
from harness.offtarget.torch import capture, streams
from harness.offtarget.torch.properties import properties_of

NEEDS_GPU = Code(
    "needs-gpu",
    Severity.UNCHECKED,
    "The submission uses a part of torch that only works on a GPU.",
    "Evaluate it on a machine with a GPU.",
)

_NO_EFFECT = (
    *("init", "empty_cache", "_sleep", "ipc_collect", "set_per_process_memory_fraction"),
    *("reset_peak_memory_stats", "reset_max_memory_allocated"),
)
# The last is what an FFT says on a CPU.
_NO_GPU = re.compile(
    "NVIDIA driver|CUDA driver version|CPU backend|not compiled with CUDA|needs a GPU"
    "|No CUDA GPUs|(supported|implemented) on (the )?CPU|only supported on CUDA"
    "|__cuda_array_interface__|Unsupported dtype Half"
)


def install() -> None:
    # torch starts CUDA while it parses a `device` argument, before any mode can see the call.
    compat.replace("start_cuda", _nothing)
    torch.cuda.is_available = sees_the_board
    # Dynamo keeps a table of torch's functions, in which no two may be the same.
    torch.accelerator.is_available = lambda: sees_the_board()
    properties = properties_of(devices.target())
    answers = {"is_bf16_supported": True, "device_count": 1, "current_device": 0}
    for name, answer in (answers | dict.fromkeys(_NO_EFFECT)).items():
        setattr(torch.cuda, name, _answering(answer))
    of_a_device = {
        "set_device": None,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
        "mem_get_info": (properties.total_memory,) * 2,
    }
    for name, answer in of_a_device.items():
        setattr(torch.cuda, name, _answering_for_the_gpu(answer))
    torch.cuda.get_arch_list = lambda: [devices.target().arch] * sees_the_board()
    torch.cuda.device = _DeviceGuard  # type: ignore[assignment, misc]
    streams.install()
    capture.install()
    torch.cuda.cudart = _refuse_the_runtime


def is_for_want_of_a_gpu(error: BaseException) -> bool:
    """Whether it comes from torch's CUDA layer, or from a gap in what stands in for a GPU."""
    if not devices.on_cpu():
        return False
    if isinstance(error, AttributeError):
        kind = error.obj if isinstance(error.obj, type) else type(error.obj)
        is_ours = kind.__module__.startswith("harness.offtarget")
        return (is_ours and not issubclass(kind, ModuleType)) or bool(_NO_GPU.search(str(error)))
    innermost = traceback.extract_tb(error.__traceback__)[-1:]
    in_cuda = any("/torch/cuda/" in frame.filename for frame in innermost)
    return in_cuda or bool(_NO_GPU.search(str(error)))


def refuse_other_gpus(device: Any) -> None:
    """Raise for a GPU other than the first. torch takes a number below 0 as the current one."""
    index = torch.device(device).index if isinstance(device, str | torch.device) else device
    if type(index) is int and index > 0:
        raise RuntimeError(f"CUDA error: invalid device ordinal {index}. The board has one GPU.")


def _nothing(*_args: Any, **_kwargs: Any) -> None:
    """Do nothing: there is no CUDA to start, and one device to choose from."""


class _DeviceGuard:
    def __init__(self, device: Any) -> None:
        refuse_other_gpus(device)

    __enter__ = __exit__ = _nothing


def _answering(answer: Any) -> Callable:
    return lambda *_args, **_kwargs: answer


def _answering_for_the_gpu(answer: Any) -> Callable:
    def ask(device: Any = None) -> Any:
        refuse_other_gpus(device)
        return answer

    return ask


def _refuse_the_runtime() -> NoReturn:
    message = "torch.cuda.cudart needs a GPU, and this machine has none."
    launch.abandon(NEEDS_GPU(message))
    raise RuntimeError(message)
