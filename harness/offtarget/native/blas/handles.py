"""The libraries' handles, and the settings that they carry."""

import ctypes
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from torch import Tensor

from harness import trace
from harness.emulate.checks.faults import STRAY_WRITE
from harness.emulate.threads.captures import CaptureError
from harness.emulate.threads.codes import WRONG_SIDE
from harness.emulate.threads.device import DEVICE
from harness.offtarget import launch
from harness.offtarget.callers import running_place
from harness.offtarget.native.blas.operands import Blas, Operand, array, forbid_capture, require
from harness.offtarget.native.runtime.signatures import Int, write
from harness.offtarget.torch import first_uses, sums
from harness.offtarget.torch.host_tensors import unseen

_TENSOR_OP_MATH, _TF32_MATH = 1, 3
_VERSION = 130100
_NAMES = {0: "SUCCESS"} | {status.value: status.name for status in Blas}
_TEXTS = {
    number: ctypes.create_string_buffer(f"CUBLAS_STATUS_{name}".encode())
    for number, name in _NAMES.items()
}


@dataclass(eq=False)
class Handle:
    stream: int = 0
    math_mode: int = 0
    has_device_scalars: bool = False
    preferences: dict[str, int] = field(default_factory=dict)

    @property
    def allows_tf32(self) -> bool:
        return self.math_mode % 16 in (_TENSOR_OP_MATH, _TF32_MATH)  # The rest are flags.

    def scalar(self, name: str, address: int, dtype: torch.dtype) -> Operand | Tensor:
        return scalar(name, address, dtype, self.has_device_scalars)


_torchs = Handle()


def scalar(name: str, address: int, dtype: torch.dtype, is_on_gpu: bool) -> Operand | Tensor:
    """Return a factor such as alpha. One on the host is read at once, as the library does."""
    require(address, f"{name} is a null pointer")
    operand = array(name, address, dtype)
    if is_on_gpu:
        return operand
    if (allocation := DEVICE.memory.holding(address)) and allocation.side == "gpu":
        place = running_place()
        reason = f"{name} is on the GPU, but the pointer mode has cuBLAS read it on the host"
        launch.abandon(WRONG_SIDE(f"{place}: {reason}.", place))
    with unseen():
        return operand.view().clone()


def handle_at(number: int) -> Handle:
    handle = DEVICE.find(number, Handle)
    require(handle, "a library's handle was never created", Blas.NOT_INITIALIZED)
    assert handle
    return handle


def on_create(out: int) -> None:
    forbid_capture("making a library's handle", Blas.NOT_INITIALIZED)
    write("Q", out, DEVICE.handle_of(Handle()))


def on_torch_handle() -> int:
    """Answer queries.cpp. torch sets these two each time that it is asked for its handle."""
    with suppress(CaptureError):  # The capture is spoilt, so its end raises.
        first_uses.need_cublas()
    _torchs.stream = DEVICE.handle_of(DEVICE.stream)
    _torchs.math_mode = _TF32_MATH * sums.flags().tf32_products
    return DEVICE.handle_of(_torchs)


def on_destroy(handle: int) -> None:
    DEVICE.forget(handle)


def on_set_stream(handle: int, stream: int) -> None:
    handle_at(handle).stream = stream


def on_get_stream(handle: int, out: int) -> None:
    write("Q", out, handle_at(handle).stream)


def on_set_math_mode(handle: int, mode: Int) -> None:
    handle_at(handle).math_mode = mode


def on_get_math_mode(handle: int, out: int) -> None:
    write("i", out, handle_at(handle).math_mode)


def on_set_pointer_mode(handle: int, mode: Int) -> None:
    require(mode in (0, 1), f"{mode} is no pointer mode")
    handle_at(handle).has_device_scalars = bool(mode)
    first_uses.used.device_scalars = _torchs.has_device_scalars


def on_get_pointer_mode(handle: int, out: int) -> None:
    write("i", out, handle_at(handle).has_device_scalars)


def on_set_workspace(handle: int, address: int, size: int) -> None:
    handle_at(handle)
    require(not address % 256, "cuBLAS's workspace is not aligned to 256 bytes")
    home = DEVICE.memory.holding(address)
    if home and (excess := address + size - home.address - home.bytes) > 0:
        place = running_place()
        reason = f"cuBLAS is given a workspace that ends {excess:,} bytes past {home.name}"
        trace.report(STRAY_WRITE(f"{place}: {reason}.", place))


def _preference(name: str, default: int = 0) -> tuple[Callable[..., None], Callable[..., None]]:
    """Return the setter and the getter of what only chooses among kernels of the same precision."""

    def store(handle: int, value: Int) -> None:
        handle_at(handle).preferences[name] = value

    def load(handle: int, out: int) -> None:
        write("i", out, handle_at(handle).preferences.get(name, default))

    return store, load


on_set_atomics_mode, on_get_atomics_mode = _preference("atomics")
on_set_sm_count_target, on_get_sm_count_target = _preference("SMs")
on_set_emulation_strategy, on_get_emulation_strategy = _preference("emulation")
on_set_deterministic_mode, on_get_deterministic_mode = _preference("determinism", default=1)


def on_get_version(_handle: int, out: int) -> None:
    write("i", out, _VERSION)


def on_get_status_name(status: Int) -> int:
    return ctypes.addressof(_TEXTS.get(status, _TEXTS[Blas.INVALID_VALUE]))


on_get_status_string = on_get_status_name
