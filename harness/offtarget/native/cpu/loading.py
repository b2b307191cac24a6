"""Load a built library into this process, with its calls of the GPU's runtime coming to us."""

import atexit
import ctypes
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from harness import trace
from harness.offtarget import devices, launch
from harness.offtarget.native import codes
from harness.offtarget.native.build import link
from harness.offtarget.native.build.host import tag_of
from harness.offtarget.native.build.lines import place_of, place_of_call
from harness.offtarget.native.build.tools import run_tool
from harness.offtarget.native.cpu import engine, memory
from harness.offtarget.native.cpu.amdgpu_program import AmdgpuProgram
from harness.offtarget.native.cpu.program import Unmodelled, own_copy
from harness.offtarget.native.cpu.ptx_program import PtxProgram
from harness.offtarget.native.cpu.runtime import Runtime

T = TypeVar("T")
_WORDS = ctypes.POINTER(ctypes.c_uint64)

_runtime = Runtime()
_loaded: dict[str, link.Library] = {}


def load(library: link.Library, opener: Callable[[str], T]) -> T:
    """Return what `opener` makes of the library's file."""
    _connect()
    program = AmdgpuProgram if devices.target().vendor == "amd" else PtxProgram
    _runtime.unregistered = {tag_of(code.unit): program(code) for code in library.device_codes}
    file = own_copy(library.file, Path(tempfile.mkdtemp()))
    _loaded[file] = library
    try:
        return opener(file)
    except (ImportError, OSError) as error:
        raise link.explain_missing(library, error) or error from None


def after_call() -> None:
    _runtime.after_call()


@cache
def runtime_function(symbol: str) -> Any:
    """Return a C function that answers one of the runtime's calls, for ctypes to call directly."""
    signature = ctypes.CFUNCTYPE(ctypes.c_long, *[ctypes.c_uint64] * link.ARGUMENT_WORDS)
    return signature(lambda *words: _answer(symbol, list(words)))


@ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_char_p, _WORDS)
def _on_runtime_call(symbol: bytes, words: Any) -> int:
    return _answer(symbol.decode(), words[: link.ARGUMENT_WORDS])


def _answer(symbol: str, words: list[int]) -> int:
    """No exception can pass through the host code, so it is told that all went well."""
    try:
        return _runtime.call(symbol, words)
    except Unmodelled as gap:
        launch.abandon(codes.not_run(f"at {place_of_call()} it uses {gap}, which needs a GPU"))
    except codes.BuildError as error:
        launch.abandon(codes.not_run(f"its code did not build for the CPU. {error}"))
    except Exception as error:
        launch.abandon(codes.not_run(f"Kettle failed in {symbol} with {error!r}"))
    return 0


@ctypes.CFUNCTYPE(None, ctypes.c_uint64, _WORDS, ctypes.c_int)
def _on_host_access(address: int, frames: Any, count: int) -> None:
    allocation = memory.holding(address)
    name = allocation.name if allocation else "memory"
    place = _place_among(frames[:count])
    trace.report(codes.WRONG_SIDE(f"{place}: host code touches {name}, which is on the GPU."))


@cache
def _connect() -> None:
    hooks = {"kettle_on_runtime_call": _on_runtime_call, "kettle_on_host_access": _on_host_access}
    for name, hook in hooks.items():
        slot = ctypes.c_void_p.in_dll(engine.library(), name)
        slot.value = ctypes.cast(hook, ctypes.c_void_p).value
        # A library's destructors run after Python has ended.
        atexit.register(setattr, slot, "value", None)


def _place_among(return_addresses: list[int]) -> str:
    """Return the innermost line of the submission's C++ on a stack."""
    mappings = re.findall(
        r"^(\w+)-(\w+) \S+ \w+ \S+ \d+ +(.*)", Path("/proc/self/maps").read_text(), re.M
    )
    for address in return_addresses:
        file = next(
            (x for start, end, x in mappings if int(start, 16) <= address < int(end, 16)), ""
        )
        if file in _loaded:
            base = min(int(start, 16) for start, _, other in mappings if other == file)
            found = run_tool("addr2line", "-e", file, hex(address - base - 1))
            for path, number in re.findall(r"^(.*):(\d+)", found):
                for unit in _loaded[file].units:
                    if name := unit.own_file(path):
                        return place_of(unit, (name, int(number)))
    return place_of_call()
