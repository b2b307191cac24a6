"""Load a built library into this process, with its calls of the GPU's runtime coming to us."""

import atexit
import ctypes
import re
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from harness import trace
from harness.code.tools import run_tool
from harness.emulate.threads import engine
from harness.emulate.threads.codes import WRONG_SIDE
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.streams import Use
from harness.findings import Place
from harness.offtarget import devices
from harness.offtarget.callers import running_place
from harness.offtarget.native.build import link
from harness.offtarget.native.build.host import tag_of
from harness.offtarget.native.build.lines import place_of
from harness.offtarget.native.runtime.kernels import LoadedCode
from harness.offtarget.native.runtime.library import Runtime

T = TypeVar("T")

_runtimes = [Runtime({}, is_torchs=True)]
"""The first is for a file that calls the runtime through ctypes. Each library has one more."""
_loaded: dict[str, link.Library] = {}


def load(library: link.Library, opener: Callable[[str], T], is_extension: bool = False) -> T:
    """Return what `opener` makes of the library's file."""
    _connect()
    device_code = {tag_of(code.unit): LoadedCode(code) for code in library.device_codes}
    flags = " ".join(flag for unit in library.units for flag in unit.flags)
    is_dynamic = devices.target().vendor == "amd" or bool(re.search("cudart[ =]shared", flags))
    _runtimes.append(Runtime(device_code, is_torchs=is_extension or is_dynamic))
    # A copy starts with new variables, as it would in a new process.
    file = str(shutil.copy(library.file, tempfile.mkdtemp()))
    _loaded[file] = library
    try:
        return opener(file)
    except (ImportError, OSError) as error:
        raise link.explain_missing(library, error) or error from None


def after_call() -> None:
    for runtime in _runtimes:
        runtime.after_call()


def runtime_function(symbol: str) -> Any:
    """Return a C function that answers one of the runtime's calls, for ctypes to call directly."""
    return _runtimes[0].function(symbol)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_char_p)
def _resolve(symbol: bytes) -> int | None:
    """Give the library that is being loaded one of its runtime's functions."""
    return ctypes.cast(_runtimes[-1].function(symbol.decode()), ctypes.c_void_p).value


@ctypes.CFUNCTYPE(
    None, *[ctypes.c_uint64] * 2, ctypes.c_bool, ctypes.POINTER(ctypes.c_uint64), ctypes.c_int
)
def _on_host_access(address: int, size: int, writes: bool, frames: Any, count: int) -> None:
    allocation, place = DEVICE.memory.holding(address), _place_among(frames[:count])
    is_on_gpu = allocation and allocation.side == "gpu"
    if not is_on_gpu and (clash := DEVICE.timeline.host_uses(Use(address, size, writes))):
        trace.report(clash.finding("host code", place))
    elif allocation and is_on_gpu:
        touched = f"host code touches {allocation.name}, which is on the GPU"
        trace.report(WRONG_SIDE(f"{place}: {touched}.", place))


@cache
def _connect() -> None:
    for name, hook in {
        "kettle_resolve": _resolve,
        "kettle_on_host_access": _on_host_access,
    }.items():
        slot = ctypes.c_void_p.in_dll(engine.library(), name)
        slot.value = ctypes.cast(hook, ctypes.c_void_p).value
        # A library's destructors run after Python has ended.
        atexit.register(setattr, slot, "value", None)


def _place_among(return_addresses: list[int]) -> Place | None:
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
    return running_place()
