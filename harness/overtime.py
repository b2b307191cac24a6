"""Seconds that a worker spends compiling or doing a GPU's work, which `--timeout` does not count.

The total is kept in a file, so the parent can read it while the worker is busy. Nor does time
count in which the worker waits for a core, so a busy machine fails no file.
"""

import os
import struct
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

MOST_S = 900
"""For one call. Past this it counts again, so that a loop of launches that never ends fails."""
_AHEAD_S = 120
_LAUNCH_S = 2e-5
"""About what the board's host spends on one of torch's calls."""
_FILE = "overtime"
_SCHEDULE = "/proc/{}/schedstat"
"""Some kernels, such as a sandbox's, keep no such account."""

_file: int | None = None
_schedule: int | None = None
_total_s = 0.0
_owed_s = 0.0


def keep_in(folder: Path) -> None:
    global _file, _schedule
    with suppress(OSError):
        _schedule = os.open(_SCHEDULE.format("self"), os.O_RDONLY)
    _file = os.open(folder / _FILE, os.O_CREAT | os.O_WRONLY | os.O_TRUNC)


def read(folder: Path) -> float:
    stored = (folder / _FILE).read_bytes() if (folder / _FILE).exists() else b""
    return struct.unpack("d", stored)[0] if stored else 0.0


def waited_s(process: int) -> float:
    """Return how long a process has been ready to run, with no core free."""
    with suppress(OSError):
        return _wait_in(Path(_SCHEDULE.format(process)).read_bytes())
    return 0


def clock_s() -> float:
    """Return a clock that stands still while this worker waits for a core."""
    return time.monotonic() - (_wait_in(os.pread(_schedule, 128, 0)) if _schedule else 0)


def _wait_in(schedule: bytes) -> float:
    return int(schedule.split()[1]) / 1e9


def add(seconds: float) -> None:
    global _total_s
    _total_s += seconds
    if _file is not None:
        os.pwrite(_file, struct.pack("d", _total_s), 0)


@contextmanager
def excused(longer_than_s: float = 0, granted_s: float = _AHEAD_S) -> Iterator[None]:
    """Take a block off the clock. It cannot report as it goes, so time is granted ahead.

    A shorter block stays on the clock of `--timeout`, but costs the board's no more than a launch.
    """
    started, before = clock_s(), _total_s
    add(granted_s)
    try:
        yield
    finally:
        spent = clock_s() - started
        add(before + (spent if spent > longer_than_s else 0) - _total_s)
        if _LAUNCH_S < spent <= longer_than_s:
            owe(_LAUNCH_S - spent)


def compiling(granted_s: float = _AHEAD_S) -> Any:
    """Take a compiler's time off the clock, as a `with` block or as a decorator."""
    return excused(0, granted_s)


def owe(seconds: float) -> None:
    """Count time that the board would spend and this machine has saved, as on autotuning."""
    global _owed_s
    _owed_s += seconds


def board_clock_s() -> float:
    """Return a clock that stands still during overtime, and jumps ahead by what is owed."""
    return clock_s() - _total_s + _owed_s


def total_s() -> float:
    return _total_s
