"""Python's side of the C++ in this folder: build it, build a kernel for it, and run one launch."""

import ctypes
import shutil
import tempfile
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_double, c_long, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from functools import cache
from itertools import count, takewhile
from math import prod
from pathlib import Path

from harness.code import tools
from harness.emulate.checks import approximate, sampling
from harness.emulate.checks.sampling import Pace
from harness.emulate.threads.engine.records import Fault, FaultKind, Settings
from harness.files import content_hash

_TURN_S = 0.5
_LANES = 8, 16
_SOURCES = Path(__file__).parents[1]


@dataclass(frozen=True)
class Ending:
    faults: Sequence[Fault]
    has_ended: bool


def library_file() -> Path:
    clang = [tools.clang(), "-std=c++20", "-O2", "-w", "-fPIC", "-fno-strict-aliasing"]
    arithmetic = [*clang, "-march=native", "-fwrapv", "-c"]
    whole = [*clang, "-shared", "-U_FORTIFY_SOURCE", "-fvisibility=protected"]
    whole += ["-Wl,-Bsymbolic", *(f"{lanes}.o" for lanes in _LANES), "-o", "engine.so"]

    def build(folder: Path) -> None:
        for lanes in _LANES:
            width = f"-DVECTOR_LANES={lanes}", "-o", f"{lanes}.o"
            source = _SOURCES / "engine/tensor_arithmetic.cpp"
            tools.run_tool(*arithmetic, *width, source, folder=folder)
        tools.run_tool(*whole, _SOURCES / "engine/engine.cpp", folder=folder)

    machine = tools.version_of(tools.clang()), _features_of_the_cpu()
    return (
        tools.cached((repr([arithmetic, whole]), _hash_of_sources(), machine), build) / "engine.so"
    )


@cache
def library() -> ctypes.CDLL:
    # PyDLL keeps the interpreter's lock, since the engine runs one launch at a time.
    engine = ctypes.PyDLL(str(tools.side_by_side([library_file])[0]))
    engine.kettle_run.argtypes, engine.kettle_run.restype = [c_double], c_bool
    engine.kettle_fault.argtypes, engine.kettle_fault.restype = [c_uint64], POINTER(Fault)
    engine.kettle_has_ended.restype = c_bool
    engine.kettle_started_blocks.restype = engine.kettle_ended_blocks.restype = c_long
    engine.kettle_keep_to.argtypes = [POINTER(c_uint32), c_uint64]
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


def run(settings: Settings, pace: Pace) -> Ending:
    engine, is_alive = library(), True
    clusters = [
        blocks // size for blocks, size in zip(settings.grid, settings.cluster, strict=True)
    ]
    engine.kettle_start(ctypes.byref(settings))
    try:
        while is_alive and not engine.kettle_has_ended() and not pace.is_over():
            # A turn ends only once a block ends or waits, so an endless loop runs into the timeout.
            is_alive = engine.kettle_run(_TURN_S)
            pace.count(engine.kettle_ended_blocks())
            # Where blocks wait for each other, many have run far before the first ends.
            if is_alive and pace.falls_back(engine.kettle_started_blocks()):
                sample = sampling.blocks_of(clusters)
                engine.kettle_keep_to((c_uint32 * len(sample))(*sample), len(sample))
    finally:
        engine.kettle_finish()
    faults = [
        Fault.from_buffer_copy(x.contents)
        for x in takewhile(bool, map(engine.kettle_fault, count()))
        if not (pace.is_sample and x.contents.kind == FaultKind.WAITS_FOREVER)
    ]
    return Ending(faults, pace.ended == prod(settings.grid))


@cache
def _hash_of_sources() -> str:
    files = sorted(file for file in _SOURCES.rglob("*") if file.suffix in (".h", ".cpp"))
    return content_hash(b"".join(file.read_bytes() for file in files))


@cache
def _features_of_the_cpu() -> str:
    with Path("/proc/cpuinfo").open() as lines:
        return next((line for line in lines if line.startswith(("flags", "Features"))), "")
