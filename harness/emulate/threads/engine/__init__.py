"""Python's side of the C++ in this folder: build it, build a kernel for it, and run one launch."""

import ctypes
import shutil
import tempfile
import time
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_double, c_long, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache
from itertools import count, takewhile
from math import prod
from pathlib import Path

from harness import overtime
from harness.code import tools
from harness.emulate.checks import approximate
from harness.emulate.threads.engine.records import Fault, Settings
from harness.files import content_hash

LONGEST_LAUNCH_S = 120
_TURN_S = 0.5
_SOURCES = Path(__file__).parents[1]


@dataclass(frozen=True)
class Ending:
    faults: Sequence[Fault]
    has_ended: bool
    needs_s: float | None = None
    """About how long it would take, if it was given up for that."""


def library_file() -> Path:
    clang = [tools.clang(), "-std=c++20", "-O2", "-w", "-fPIC", "-fno-strict-aliasing"]
    arithmetic = [*clang, "-march=native", "-fwrapv", "-c"]
    whole = [*clang, "-shared", "-U_FORTIFY_SOURCE", "-fno-semantic-interposition"]
    whole += ["-Wl,-Bsymbolic-functions", "tensor_arithmetic.o", "-o", "engine.so"]

    def build(folder: Path) -> None:
        tools.run_tool(*arithmetic, _SOURCES / "engine/tensor_arithmetic.cpp", folder=folder)
        tools.run_tool(*whole, _SOURCES / "engine/engine.cpp", folder=folder)

    machine = tools.version_of(tools.clang()), _features_of_the_cpu()
    return (
        tools.cached((repr([arithmetic, whole]), _hash_of_sources(), machine), build) / "engine.so"
    )


@cache
def library() -> ctypes.CDLL:
    # PyDLL keeps the interpreter's lock, since the engine runs one launch at a time.
    engine = ctypes.PyDLL(str(tools.side_by_side([library_file])[0]))
    engine.kettle_run.argtypes, engine.kettle_run.restype = [c_double], c_long
    engine.kettle_fault.argtypes, engine.kettle_fault.restype = [c_uint64], POINTER(Fault)
    engine.kettle_started_blocks.restype = c_long
    engine.kettle_keep_from_host.argtypes = [c_uint64, c_uint64, c_bool]
    errors = approximate.reciprocal_errors()
    c_void_p.in_dll(engine, "kettle_reciprocal_errors").value = errors.ctypes.data
    c_uint32.in_dll(engine, "kettle_reciprocal_shift").value = approximate.SHIFT
    return engine


def is_loaded() -> bool:
    return library.cache_info().currsize > 0


def compile_kernel(text: str, flags: Sequence[str]) -> ctypes.CDLL:
    """Compile translated device code, and load it with variables of its own."""

    def build() -> Path:
        command = [
            tools.clang(),
            "-w",
            "-fPIC",
            "-shared",
            "-Wl,-Bsymbolic,-z,defs",
            library_file(),
        ]
        command += [*flags, "-", "-o", "kernel.so"]
        return tools.cached(
            (command, text),
            lambda at: tools.run_tool(*command, f"-I{_SOURCES}", folder=at, text=text),
        )

    with tempfile.TemporaryDirectory() as folder:
        return ctypes.CDLL(shutil.copy(tools.side_by_side([build])[0] / "kernel.so", folder))


def address_in(library: ctypes.CDLL, symbol: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))


def run(settings: Settings) -> Ending:
    engine, blocks, done, needs_s = library(), prod(settings.grid), 0, None
    engine.kettle_start(ctypes.byref(settings))
    started = time.thread_time()
    try:
        while 0 <= done < blocks and not needs_s:
            # A turn ends only once a block ends or waits, so an endless loop runs into the timeout.
            before = time.monotonic()
            done = engine.kettle_run(_TURN_S)
            overtime.add(time.monotonic() - before)
            spent = time.thread_time() - started
            # Where blocks wait for each other, many have run far before the first ends.
            estimate = spent * blocks / engine.kettle_started_blocks()
            if spent > 2 and 0 <= done < blocks and estimate > LONGEST_LAUNCH_S:
                needs_s = estimate
    finally:
        engine.kettle_finish()
    faults = takewhile(bool, map(engine.kettle_fault, count()))
    return Ending([Fault.from_buffer_copy(x.contents) for x in faults], done == blocks, needs_s)


@cache
def _hash_of_sources() -> str:
    files = sorted(file for file in _SOURCES.rglob("*") if file.suffix in (".h", ".cpp"))
    return content_hash(b"".join(file.read_bytes() for file in files))


@cache
def _features_of_the_cpu() -> str:
    with open("/proc/cpuinfo") as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
