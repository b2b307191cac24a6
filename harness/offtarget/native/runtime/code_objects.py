"""The calls that load a module and launch its kernels: hiprtc's code, aiter's, or PTX."""

import ctypes
from dataclasses import dataclass
from pathlib import Path

from harness import trace
from harness.aiter_facts.asm_gemm import Tile
from harness.code.symbols import short_name
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.program import Unmodelled
from harness.offtarget import devices, launch
from harness.offtarget.aiter import binaries
from harness.offtarget.aiter.calls import UNCOVERED
from harness.offtarget.callers import running_place
from harness.offtarget.compat import DisableTorchDispatch, DisableTorchFunction
from harness.offtarget.native import codes
from harness.offtarget.native.runtime import host_memory, kernels
from harness.offtarget.native.runtime.hiprtc import Hiprtc
from harness.offtarget.native.runtime.images import LoadedImage
from harness.offtarget.native.runtime.kernels import HostKernel, LoadedCode, Shape
from harness.offtarget.native.runtime.launching import set_attribute
from harness.offtarget.native.runtime.signatures import (
    Int,
    Refused,
    Status,
    Unsigned,
    read,
    read_text,
    write,
)

_BUFFER_MARKS = (1, 2, 3)
"""HIP_LAUNCH_PARAM_BUFFER_POINTER, _BUFFER_SIZE and _END, which HIP takes only in this order."""


@dataclass(frozen=True)
class _Opaque:
    """A module that only a GPU can load, or a kernel of it."""

    name: str


@dataclass(frozen=True)
class _Module:
    content: LoadedCode | LoadedImage | Tile | _Opaque


@dataclass(frozen=True)
class _Function:
    kernel: HostKernel | Tile | _Opaque
    argument_places: tuple[tuple[int, int], ...] = ()


class CodeObjects:
    def __init__(self, hiprtc: Hiprtc) -> None:
        self._hiprtc = hiprtc
        self._last_refusal = ""

    def on_module_load(self, out: int, file: int) -> None:
        path = read_text(file)
        if devices.target().vendor == "nvidia" and Path(path).is_file():
            return _load(out, LoadedImage.of(Path(path).read_bytes()) or _Opaque(path))
        if binaries.is_missing(path):
            raise self._refusal(Status.FILE_NOT_FOUND, f"aiter has no file {path}")
        return _load(out, binaries.tile_in(path) or _Opaque(path))

    def on_module_load_data(self, out: int, image: int) -> None:
        if code := image and self._hiprtc.code_at(image):
            return _load(out, LoadedCode(code))
        if self._hiprtc.has_just_failed:
            self._hiprtc.has_just_failed = False
            raise self._refusal(Status.INVALID_KERNEL_IMAGE, "hiprtc made no code to load")
        is_text = image and devices.target().vendor == "nvidia"
        loaded = LoadedImage.of(ctypes.string_at(image)) if is_text else None
        return _load(out, loaded or _Opaque("a binary in memory"))

    on_module_load_data_ex = on_module_load_data

    def on_module_unload(self, handle: int) -> None:
        DEVICE.forget(handle)

    def on_module_get_function(self, out: int, handle: int, name: int) -> None:
        if not handle and self._last_refusal:
            raise self._refusal(Status.INVALID_RESOURCE_HANDLE, self._last_refusal)
        found, symbol = DEVICE.find(handle, _Module), read_text(name)
        module = found.content if found else _Opaque("an unknown module")
        if isinstance(module, _Opaque):
            function = _Function(_Opaque(f"{short_name(symbol)} of {module.name}"))
        elif symbol not in (
            symbols := [module.kernel_name] if isinstance(module, Tile) else module.symbols
        ):
            reason = f"the module has no kernel {symbol}, only {', '.join(symbols) or 'data'}"
            raise self._refusal(Status.NAMED_SYMBOL_NOT_FOUND, reason)
        elif isinstance(module, LoadedCode):
            function = _Function(module.kernel(symbol), module.code.kernels[symbol].argument_places)
        else:
            function = _Function(module if isinstance(module, Tile) else module.kernel(symbol))
        write("Q", out, DEVICE.handle_of(function))

    def on_module_set_attribute(self, handle: int, attribute: Int, value: Int) -> None:
        if (function := DEVICE.find(handle, _Function)) and isinstance(function.kernel, HostKernel):
            set_attribute(function.kernel, attribute, value)

    def on_module_launch_kernel(
        self,
        handle: int,
        x: Unsigned,
        y: Unsigned,
        z: Unsigned,
        block_x: Unsigned,
        block_y: Unsigned,
        block_z: Unsigned,
        shared: Unsigned,
        stream: int,
        pointers: int,
        extra: int,
    ) -> None:
        shape = Shape((x, y, z), (block_x, block_y, block_z), shared)
        if not handle and self._last_refusal:
            raise _bad_launch(f"a null kernel is launched, since {self._last_refusal}")
        function = DEVICE.find(handle, _Function)
        kernel = function.kernel if function else _Opaque("a kernel that it did not load itself")
        if not function or isinstance(kernel, _Opaque):
            raise Unmodelled(kernel.name)  # type: ignore[union-attr]
        if extra and devices.target().vendor == "nvidia":
            raise Unmodelled("a launch with its arguments in `extra`")
        if extra and (pointers or read("5Q", extra)[::2] != _BUFFER_MARKS):
            raise _bad_launch(
                "`extra` must come alone, as BUFFER_POINTER, address, BUFFER_SIZE, &size, END"
            )
        if isinstance(kernel, Tile):
            return _launch_aiters(kernel, shape, _buffer_in(extra))
        if pointers:
            return kernels.start(kernel, shape, kernel.values_at(pointers), stream)
        buffer, places = _buffer_in(extra), function.argument_places
        if len(buffer) < (needed := max(map(sum, places), default=0)):
            raise Unmodelled(
                f"{kernel.name} with {len(buffer)} bytes of arguments in place of {needed}"
            )
        return kernels.start(kernel, shape, [buffer[at : at + size] for at, size in places], stream)

    def _refusal(self, status: Status, reason: str) -> Refused:
        self._last_refusal, place = reason, running_place()
        finding = codes.HIP_BAD_MODULE(f"{place}: {reason}.", place)
        if status is not Status.INVALID_RESOURCE_HANDLE:
            trace.report(finding)
        return Refused(status, finding)


def _load(out: int, content: LoadedCode | LoadedImage | Tile | _Opaque) -> None:
    write("Q", out, DEVICE.handle_of(_Module(content)))
    if isinstance(content, _Opaque):
        raise Unmodelled(content.name)


def _bad_launch(reason: str) -> Refused:
    trace.report(finding := codes.bad_call(reason))
    return Refused(Status.INVALID_RESOURCE_HANDLE, finding)


def _buffer_in(extra: int) -> bytes:
    """Return the block of arguments, which is empty if there is none."""
    _, address, _, size = read("4Q", extra) if extra else (0, 0, 0, 0)
    return ctypes.string_at(address, read("Q", size)[0]) if address and size else b""


def _launch_aiters(tile: Tile, shape: Shape, arguments: bytes) -> None:
    request = binaries.AssemblyLaunch(
        tile, shape.grid, shape.block, shape.dynamic_shared, arguments
    )
    # The model is plain torch, and no part of the extension whose call this is.
    with DisableTorchFunction(), DisableTorchDispatch():
        if gap := binaries.launch(request, host_memory.gpu_bytes_from):
            launch.abandon(UNCOVERED(f"{running_place()}: {gap}", running_place()))
