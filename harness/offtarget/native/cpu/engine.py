"""Python's side of the C++ in engine/: its records, and running one launch."""

import ctypes
import time
from collections.abc import Sequence
from ctypes import POINTER, Structure, c_double, c_long, c_uint64, c_void_p
from enum import IntEnum, auto
from functools import cache
from itertools import count, takewhile
from math import prod

from harness import overtime
from harness.offtarget.native.build.link import engine_library
from harness.offtarget.native.cpu.program import Variable

LONGEST_LAUNCH_S = 120
_TURN_S = 0.5


class Access(IntEnum):
    READ = 0
    WRITE = auto()
    SAME_WRITE = auto()
    ATOMIC_READ = auto()
    ATOMIC_UPDATE = auto()
    ATOMIC_SETTLE = auto()
    VOLATILE_READ = auto()
    VOLATILE_WRITE = auto()


class FaultKind(IntEnum):
    NEAR_READ = 0
    FAR_READ = auto()
    STRAY_WRITE = auto()
    STRAY_LOCAL_WRITE = auto()
    MISALIGNED = auto()
    UNSET_READ = auto()
    ABSENT_LANE = auto()
    RACE = auto()
    LOCKSTEP = auto()
    DIVERGENT_BARRIER = auto()
    DIVERGENT_LANES = auto()
    WAITS_FOREVER = auto()
    TRAP = auto()
    UNMODELLED = auto()
    NO_MEMORY = auto()


class Space(IntEnum):
    GLOBAL = 0
    SHARED = auto()
    CONSTANT = auto()
    HOST = auto()


def _words(*names: str) -> list[tuple[str, type[c_uint64]]]:
    return [(name, c_uint64) for name in names]


class Span(Structure):
    _fields_ = _words("address", "bytes", "space")


class Launch(Structure):
    _fields_ = (
        ("entry", c_void_p),
        ("arguments", POINTER(c_void_p)),
        ("spans", POINTER(Span)),
        ("span_count", c_uint64),
        ("grid", c_uint64 * 3),
        ("block", c_uint64 * 3),
        *_words("dynamic_shared", "warp_size", "far_bytes", "garbage", "is_amd", "is_trusted"),
    )


class Fault(Structure):
    _fields_ = (
        *_words("kind", "site", "block", "thread", "address", "access"),
        *_words("other_site", "other_block", "other_thread", "other_access"),
    )


class TooSlow(Exception):
    """Its argument is how many seconds the launch would take."""


@cache
def library() -> ctypes.CDLL:
    # PyDLL keeps the interpreter's lock, since the engine runs one launch at a time.
    engine = ctypes.PyDLL(str(engine_library()))
    engine.kettle_run.argtypes, engine.kettle_run.restype = [c_double], c_long
    engine.kettle_fault.argtypes, engine.kettle_fault.restype = [c_uint64], POINTER(Fault)
    engine.kettle_keep_from_host.argtypes = [c_uint64, c_uint64]
    return engine


def run(launch: Launch) -> tuple[Sequence[Fault], bool]:
    """Run a launch. Return its faults, and whether it came to its end."""
    engine, blocks, done = library(), prod(launch.grid), 0
    engine.kettle_start(ctypes.byref(launch))
    started = time.thread_time()
    while 0 <= done < blocks:
        # The time is credited only once a block ends, so a kernel that hangs runs into the timeout.
        before = time.monotonic()
        done = engine.kettle_run(_TURN_S)
        overtime.add(time.monotonic() - before)
        spent = time.thread_time() - started
        if spent > 2 and 0 < done < blocks and spent * blocks / done > LONGEST_LAUNCH_S:
            raise TooSlow(spent * blocks / done)
    faults = takewhile(bool, map(engine.kettle_fault, count()))
    return [Fault.from_buffer_copy(fault.contents) for fault in faults], done == blocks


def amdgcn_records() -> Variable:
    """Return the memory from which a kernel for an AMD GPU reads the sizes of its launch."""
    start = ctypes.addressof(ctypes.c_char.in_dll(library(), "kettle_amdgcn_records"))
    size = c_uint64.in_dll(library(), "kettle_amdgcn_record_bytes").value
    return Variable("the launch's record", start, size, is_constant=True)
