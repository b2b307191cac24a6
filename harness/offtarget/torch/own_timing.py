"""A file may time several launches and keep the fastest. With no GPU, each can be made to win.

What was timed is reported like the configs of an autotuned kernel, so the judge sees a call with
each as the winner.
"""

import time
from collections.abc import Callable
from typing import Any

from harness import trace
from harness.offtarget import launch
from harness.offtarget.callers import is_direct_call

_WINNING_MS, _LOSING_MS = 0.5, 1.0


def now() -> int:
    """Return the present moment, as the number of launches before it."""
    return len(trace.current.launches)


def elapsed_ms(start: int, end: int) -> float:
    """Make up a time for the launches between two moments."""
    timed = trace.current.launches[start:end]
    work = ", then ".join(dict.fromkeys(map(_describe, timed))) or "torch's operators"
    searches = trace.current.untried_configs.setdefault(trace.OWN_TIMING, {})
    untried = searches.setdefault(trace.OWN_TIMING, [])
    untried += [work] * (work not in untried)
    is_to_win = launch.alternative().configs.get(trace.OWN_TIMING) == work
    return _WINNING_MS if is_to_win else _LOSING_MS


class _HostClock:
    """The submission's clock. It runs as the real one does, but for the time that launches take."""

    def __init__(self) -> None:
        self._read, self._call = 0, trace.current
        self._read_at_s, self._offset_s = time.monotonic(), 0.0

    def offset_s(self) -> float:
        moment, now_s = now(), time.monotonic()
        if self._call is not trace.current:
            self._read, self._call = moment, trace.current
        if moment > self._read:
            # Long, so that a warm-up loop which watches the clock ends. Earlier ones win ties.
            taken_s = elapsed_ms(self._read, moment) + min(moment, 400) / 1000
            self._offset_s += taken_s - (now_s - self._read_at_s)
        self._read, self._read_at_s = moment, now_s
        return self._offset_s

    def in_place_of(self, real: Callable[[], Any], ticks_per_s: float) -> Callable[[], Any]:
        def read() -> Any:
            ticks = real()
            if not is_direct_call():
                return ticks
            return ticks + type(ticks)(self.offset_s() * ticks_per_s)

        return staticmethod(read)  # like a builtin, it must not bind where a class holds it


def install() -> None:
    clock = _HostClock()
    for name in ("time", "perf_counter"):
        setattr(time, name, clock.in_place_of(getattr(time, name), 1))
        setattr(time, f"{name}_ns", clock.in_place_of(getattr(time, f"{name}_ns"), 1e9))


def _describe(timed: trace.Launch) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in timed.constants.items())
    return f"{timed.name}{list(timed.grid or ())}({settings})"
