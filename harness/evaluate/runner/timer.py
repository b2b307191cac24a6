"""Time one call on a GPU as the leaderboard does: between two events, with a cold cache.

The cache flush is also a blocker. While it runs, the host queues the whole call behind it, so
that Python's launch time stays out of the sample.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch

from harness.evaluate.records import StopRule, Timing

FLUSH_BYTES = 1 << 30
MOST_PASSES = 64
"""About as long as the board's own flush, of 62.5 GiB."""


@cache
def _flush_buffer() -> torch.Tensor:
    return torch.empty(FLUSH_BYTES // 4, dtype=torch.float32, device="cuda")


def flush_cache() -> None:
    _flush_buffer().normal_()


class Stopwatch:
    """Collects samples of one call, and learns how long a blocker that call needs."""

    def __init__(self, call: Callable[[], Any], passes: int = 1) -> None:
        self._call = call
        self.passes = passes
        self.samples_ns: list[float] = []
        self._launches_ns: list[int] = []

    def sample(self) -> Any:
        """Take one sample, again behind a longer blocker if the host was late."""
        passes = self.passes
        while True:
            output, elapsed_ns, launch_ns, host_was_late = self._measure(passes)
            if not host_was_late or passes == MOST_PASSES:
                break
            passes = min(2 * passes, MOST_PASSES)
        if passes > self.passes:
            # One hiccup of the host should not slow every later sample.
            self.passes = max(self.passes + 1, passes // 2 + 1)
        self.samples_ns.append(elapsed_ns)
        self._launches_ns.append(launch_ns)
        return output

    def timing(self) -> Timing:
        launch_ns = statistics.median(self._launches_ns)
        return Timing(torch.cuda.get_device_name(), self.samples_ns, launch_ns)

    def _measure(self, passes: int) -> tuple[Any, float, int, bool]:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        torch.cuda.synchronize()
        for _ in range(passes):
            flush_cache()
        start.record()
        launched = time.perf_counter_ns()
        output = self._call()
        launch_ns = time.perf_counter_ns() - launched
        end.record()
        host_was_late = start.query()
        torch.cuda.synchronize()
        return output, start.elapsed_time(end) * 1e6, launch_ns, host_was_late


def _warm_stopwatch(call: Callable[[], Any]) -> Stopwatch:
    call()
    trial = Stopwatch(call)
    for _ in range(3):
        trial.sample()
    return Stopwatch(call, trial.passes)


def time_call(call: Callable[[], Any], rule: StopRule) -> Timing:
    stopwatch = _warm_stopwatch(call)
    started = time.monotonic()
    while not rule.is_met(stopwatch.samples_ns, time.monotonic() - started):
        stopwatch.sample()
    return stopwatch.timing()


def race(calls: Sequence[Callable[[], Any]], rounds: int) -> list[Timing]:
    """Sample each call once a round, in rotating order, so that drift reaches all alike."""
    stopwatches = [_warm_stopwatch(call) for call in calls]
    for round_number in range(rounds):
        for position in range(len(stopwatches)):
            stopwatches[(round_number + position) % len(stopwatches)].sample()
    return [stopwatch.timing() for stopwatch in stopwatches]
