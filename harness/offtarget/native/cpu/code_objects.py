"""HIP's calls that load a code object and launch its kernels: one of hiprtc's, or of aiter's."""

import ctypes
from dataclasses import dataclass

from harness import trace
from harness.aiter_facts.asm_gemm import Tile
from harness.offtarget import launch
from harness.offtarget.aiter import binaries
from harness.offtarget.aiter.calls import UNCOVERED
from harness.offtarget.compat import DisableTorchDispatch, DisableTorchFunction
from harness.offtarget.native import codes
from harness.offtarget.native.build.lines import place_of_call
from harness.offtarget.native.build.names import short_name
from harness.offtarget.native.cpu import launches, memory
from harness.offtarget.native.cpu.amdgpu_program import AmdgpuProgram
from harness.offtarget.native.cpu.hiprtc import Hiprtc
from harness.offtarget.native.cpu.launches import Function, Shape
from harness.offtarget.native.cpu.program import Program, Unmodelled
from harness.offtarget.native.cpu.words import Status, read, read_text, write

_BUFFER_MARKS = (1, 2, 3)
"""HIP_LAUNCH_PARAM_BUFFER_POINTER, _BUFFER_SIZE and _END, which HIP takes only in this order."""


@dataclass(frozen=True)
class _Opaque:
    """A module that only a GPU can load, or a kernel of it."""

    name: str


_Kernel = Function | Tile | _Opaque
_Module = Program | Tile | _Opaque


class CodeObjects:
    def __init__(self, hiprtc: Hiprtc) -> None:
        self._hiprtc = hiprtc
        self._modules: dict[int, _Module] = {}
        self._kernels: dict[int, _Kernel] = {}
        self._last_refusal = ""

    def on_module_load(self, out: int, file: int) -> int:
        path = read_text(file)
        if binaries.is_missing(path):
            return self._refuse(Status.FILE_NOT_FOUND, f"aiter has no file {path}")
        return self._load(out, binaries.tile_in(path) or _Opaque(path))

    def on_module_load_data(self, out: int, image: int) -> int:
        if code := image and self._hiprtc.code_at(image):
            return self._load(out, AmdgpuProgram(code))
        if self._hiprtc.has_just_failed:
            self._hiprtc.has_just_failed = False
            return self._refuse(Status.INVALID_KERNEL_IMAGE, "hiprtc made no code to load")
        return self._load(out, _Opaque("a binary in memory"))

    on_module_load_data_ex = on_module_load_data

    def on_module_unload(self, handle: int) -> None:
        self._modules.pop(handle, None)

    def on_module_get_function(self, out: int, handle: int, name: int) -> int:
        if not handle and self._last_refusal:
            return Status.INVALID_RESOURCE_HANDLE
        module, symbol = self._modules.get(handle, _Opaque("an unknown module")), read_text(name)
        if isinstance(module, _Opaque):
            kernel: _Kernel = _Opaque(f"{short_name(symbol)} of {module.name}")
        else:
            symbols = [module.kernel_name] if isinstance(module, Tile) else module.code.kernels
            if symbol not in symbols:
                reason = f"the module has no kernel {symbol}, only {', '.join(symbols) or 'data'}"
                return self._refuse(Status.NAMED_SYMBOL_NOT_FOUND, reason)
            kernel = module if isinstance(module, Tile) else Function(module, symbol)
        self._kernels[id(kernel)] = kernel
        write("Q", out, id(kernel))
        return Status.NO_ERROR

    def on_module_launch_kernel(
        self,
        handle: int,
        x: int,
        y: int,
        z: int,
        block_x: int,
        block_y: int,
        block_z: int,
        shared: int,
        _stream: int,
        pointers: int,
        extra: int,
    ) -> int:
        sizes = [word % 2**32 for word in (x, y, z, block_x, block_y, block_z, shared)]
        shape = Shape(tuple(sizes[:3]), tuple(sizes[3:6]), sizes[6])
        if not handle and self._last_refusal:
            cause = f"a null kernel is launched, since {self._last_refusal}"
            trace.report(codes.bad_launch(f"{place_of_call()}: {cause}."))
            return Status.INVALID_RESOURCE_HANDLE
        kernel = self._kernels.get(handle, _Opaque("a kernel that it did not load itself"))
        if isinstance(kernel, _Opaque):
            raise Unmodelled(kernel.name)
        if extra and (pointers or read("5Q", extra)[::2] != _BUFFER_MARKS):
            reason = "`extra` must come alone, as BUFFER_POINTER, address, BUFFER_SIZE, &size, END"
            trace.report(codes.bad_launch(f"{place_of_call()}: {reason}."))
            return Status.INVALID_ARGUMENT
        if isinstance(kernel, Tile):
            return _launch_aiters(kernel, shape, _buffer_in(extra))
        if extra or not pointers:
            places = _pointers_into(_buffer_in(extra), kernel)
            pointers = ctypes.addressof(places)
        is_accepted = launches.start(kernel, shape, pointers)
        return Status.NO_ERROR if is_accepted else Status.INVALID_ARGUMENT

    def _load(self, out: int, module: _Module) -> int:
        self._modules[id(module)] = module
        write("Q", out, id(module))
        if isinstance(module, _Opaque):
            raise Unmodelled(module.name)
        return Status.NO_ERROR

    def _refuse(self, status: Status, reason: str) -> Status:
        self._last_refusal = reason
        trace.report(codes.HIP_BAD_MODULE(f"{place_of_call()}: {reason}."))
        return status


def _buffer_in(extra: int) -> tuple[int, int]:
    """Return the address and size of the block of arguments, or zeros if there is none."""
    _, address, _, size = read("4Q", extra) if extra else (0, 0, 0, 0)
    return (address, read("Q", size)[0]) if address and size else (0, 0)


def _pointers_into(buffer: tuple[int, int], function: Function) -> ctypes.Array[ctypes.c_void_p]:
    (address, size), places = buffer, function.kernel.argument_places
    if size < (needed := max(map(sum, places), default=0)):
        name = short_name(function.symbol)
        raise Unmodelled(f"{name} with {size} bytes of arguments in place of {needed}")
    return (ctypes.c_void_p * len(places))(*(address + offset for offset, _ in places))


def _launch_aiters(tile: Tile, shape: Shape, buffer: tuple[int, int]) -> int:
    request = binaries.Request(
        tile, shape.grid, shape.block, shape.dynamic_shared, ctypes.string_at(*buffer)
    )
    # The model is plain torch, and no part of the extension whose call this is.
    with DisableTorchFunction(), DisableTorchDispatch():
        if gap := binaries.launch(request, memory.gpu_bytes_from):
            launch.abandon(UNCOVERED(f"{place_of_call()}: {gap}"))
    return Status.NO_ERROR
