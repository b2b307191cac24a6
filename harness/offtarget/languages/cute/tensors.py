"""Hand torch's tensors to CuTe DSL as a GPU's, though their memory is the CPU's."""

import ctypes
from importlib import import_module
from typing import Any

import torch

from harness.offtarget import compat
from harness.offtarget.native.runtime import host_memory
from harness.offtarget.torch import host_tensors

_DLPACK_CUDA = 2
_record_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def patch() -> None:
    tensor = import_module("cutlass.cute.runtime")._Tensor
    initialise = tensor.__init__
    tensor.__init__ = lambda self, tensor, *args, **kwargs: initialise(
        self, as_seen(tensor), *args, **kwargs
    )


class _OnGpu:
    """A tensor that tells DLPack that it is on `cuda:0`, which decides its address space."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_CUDA, 0

    def __dlpack__(self, **_options: Any) -> Any:
        host_memory.note(self._tensor)
        with compat.DisableTorchFunction():
            capsule = self._tensor.__dlpack__()
        device_type = _record_in(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
        ctypes.c_int32.from_address(device_type).value = _DLPACK_CUDA
        return capsule


def as_seen(value: Any) -> Any:
    is_on_gpu = isinstance(value, torch.Tensor) and not host_tensors.is_in_host_memory(value)
    return _OnGpu(value) if is_on_gpu else value
