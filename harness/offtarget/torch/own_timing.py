"""A file may time several launches and keep the fastest. With no GPU, each can be made to win.

What was timed is reported like the configs of an autotuned kernel, so the judge sees a call with
each as the winner.
"""

import time
from collections.abc import Callable, Sequence
from typing import Any

from harness import trace
from harness.offtarget import launch
from harness.offtarget.callers import is_direct_call
from harness.offtarget.torch import capture

_WINNING_MS, _LOSING_MS = 0.5, 1.0


class Event:
    """Stands in for `torch.cuda.Event`."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self.launches_before = 0

    def record(self, stream: Any = None) -> None:
        self.launches_before = len(trace.current.launches)

    def wait(self, stream: Any = None) -> None:
        """Do nothing: the work before it has finished."""

    def synchronize(self) -> None:
        capture.refuse("synchronize")

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "Event") -> float:
        timed = trace.current.launches[self.launches_before : end.launches_before]
        work = ", then ".join(dict.fromkeys(map(_describe, timed))) or "torch's operators"
        untried = trace.current.untried_configs.setdefault(trace.OWN_TIMING, {}).setdefault(
            trace.OWN_TIMING, []
        )
        untried += [work] * (work not in untried)
        return (
            _WINNING_MS
            if launch.alternative().configs.get(trace.OWN_TIMING) == work
            else _LOSING_MS
        )


class _HostClock:
    """The submission's clock. It runs as the real one does, but for the time that launches take."""

    def __init__(self) -> None:
        self._read, self._call = Event(), trace.current
        self._read_at_s, self._offset_s = time.monotonic(), 0.0

    def offset_s(self) -> float:
        now, now_s = Event(), time.monotonic()
        now.record()
        if self._call is not trace.current:
            self._read, self._call = now, trace.current
        if now.launches_before > self._read.launches_before:
            # Long, so that a warm-up loop which watches the clock ends. Earlier ones win ties.
            taken_s = self._read.elapsed_time(now) + min(now.launches_before, 400) / 1000
            self._offset_s += taken_s - (now_s - self._read_at_s)
        self._read, self._read_at_s = now, now_s
        return self._offset_s

    def in_place_of(self, real: Callable[[], Any], ticks_per_s: float) -> Callable[[], Any]:
        def read() -> Any:
            now = real()
            if not is_direct_call():
                return now
            return now + type(now)(self.offset_s() * ticks_per_s)

        return staticmethod(read)  # like a builtin, it must not bind where a class holds it


def install() -> None:
    clock = _HostClock()
    for name in ("time", "perf_counter"):
        setattr(time, name, clock.in_place_of(getattr(time, name), 1))
        setattr(time, f"{name}_ns", clock.in_place_of(getattr(time, f"{name}_ns"), 1e9))


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Any = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """Stand in for Triton's function of this name."""
    start, end = Event(), Event()
    start.record()
    fn()
    end.record()
    end.synchronize()
    times = [start.elapsed_time(end)] * len(quantiles or [0])
    return times if len(times) > 1 or (return_mode == "all" and not quantiles) else times[0]


def _describe(timed: trace.Launch) -> str:
    settings = ", ".join(f"{name}={value}" for name, value in timed.constants.items())
    return f"{timed.name}{list(timed.grid or ())}({settings})"
