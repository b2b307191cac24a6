"""Time a submission on a GPU as its board's evaluator does: the same clock, flush and inputs.

Little may be added between a flush and the end of its sample, since the host's time there counts.
"""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import torch

from harness.evaluate.records import StopRule, Timing
from harness.evaluate.runner.timed_inputs import TimedInputs
from harness.problems.timers import Clock, Flush, Timer

Kernel = Callable[[Any], Any]

_GRAPH_S, _GRAPH_SAMPLES = 0.2, 10
"""On the boards that time a graph: the length of one replay, and how many are made."""
_RACE_GRAPH_S = 0.02
_FEWEST_HASTY_SAMPLES = 10
_GPU_ALONE = Timer(Clock.EVENTS, Flush.LONG_RANDOM, is_ranked=False, warm_up_s=0)
_GPU_ALONE_SAMPLES = 5


@dataclass(frozen=True)
class Reading:
    """One sample. Its times are for one call of the batch."""

    elapsed_ns: float
    launch_ns: float = 0
    host_was_late: bool = False
    """The GPU had started the clock before the host had queued all the work."""


def flush_cache(flush: Flush, gib: int = 1) -> None:
    """Queue a flush. A random one writes `gib` GiB, through one buffer so that it fits any card."""
    if flush is Flush.FILL:
        torch.empty(32 << 20, dtype=torch.int64, device="cuda").fill_(42)
    elif flush.random_gib:
        for _ in range(gib):
            _random_buffer().normal_()


@cache
def _random_buffer() -> torch.Tensor:
    return torch.empty(1 << 28, dtype=torch.float32, device="cuda")


class Stopwatch:
    """Collects the samples of one file on one case.

    A long flush only has to outlast the host, so it starts short and grows towards the board's.
    """

    def __init__(self, kernel: Kernel, inputs: TimedInputs, timer: Timer) -> None:
        self._kernel, self._inputs, self._timer = kernel, inputs, timer
        self._flush_gib = 1
        self.readings: list[Reading] = []
        if timer.warm_up_s:
            batch, until = inputs.next(), time.monotonic() + timer.warm_up_s
            while time.monotonic() < until:
                self._read(batch, self._flush_gib)
            del batch
        self.sample()  # The board does not time its first checked call either.
        self.readings.clear()

    @property
    def samples_ns(self) -> list[float]:
        return [reading.elapsed_ns for reading in self.readings]

    def sample(self) -> None:
        """Take one sample, again behind a longer flush if the board's would hide the host."""
        gib, most_gib = self._flush_gib, self._timer.flush.random_gib
        while True:
            outputs, reading = self._read(self._inputs.next(), gib)
            if self._timer.is_ranked:
                self._inputs.check(outputs)
            del outputs
            if not reading.host_was_late or gib >= most_gib:
                break
            gib = min(2 * gib, most_gib)
        if gib > self._flush_gib:
            # One hiccup of the host should not slow every later sample.
            self._flush_gib = max(self._flush_gib + 1, gib // 2 + 1)
        self.readings.append(reading)

    def timing(self) -> Timing:
        launch_ns = statistics.median(reading.launch_ns for reading in self.readings)
        return Timing(torch.cuda.get_device_name(), self.samples_ns, launch_ns, self._timer.name)

    def _read(self, batch: list[Any], flush_gib: int) -> tuple[list[Any], Reading]:
        if self._timer.clock is Clock.HOST:
            return _by_host_clock(self._kernel, batch)
        return _by_events(self._kernel, batch, self._timer.flush, flush_gib)


class GraphStopwatch(Stopwatch):
    """Captures as many flushes and calls as take `length_s`, and times replays of them."""

    def __init__(self, kernel: Kernel, inputs: TimedInputs, timer: Timer, length_s: float) -> None:
        self._timer, self.readings = timer, []
        [self._data] = inputs.next()
        self._cache = torch.empty(32 << 20, dtype=torch.int64, device="cuda")

        def flush_and_call() -> None:
            self._cache.zero_()
            kernel(self._data)

        self._stream = torch.cuda.Stream()
        torch.cuda.synchronize()
        with torch.cuda.stream(self._stream):
            flush_and_call()
            # A hiccup here would shorten the graph, and a short graph's calls may run faster.
            each_ns = min(_time_of(lambda: _repeat(flush_and_call, 5)) for _ in range(5)) / 5
        self._calls = max(1, int(length_s * 1e9 / each_ns))
        self._whole, self._flushes = map(self._captured, (flush_and_call, self._cache.zero_))

    def sample(self) -> None:
        with torch.cuda.stream(self._stream):
            flushes_ns, whole_ns = _time_of(self._flushes.replay), _time_of(self._whole.replay)
        # A kernel that is shorter than the flushes' noise must still have a logarithm.
        self.readings.append(Reading(max(1, (whole_ns - flushes_ns) / self._calls)))

    def _captured(self, step: Callable[[], Any]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            _repeat(step, self._calls)
        return graph


def time_calls(kernel: Kernel, inputs: TimedInputs, timer: Timer, rule: StopRule) -> Timing:
    """Take samples until the rule is met."""
    if timer.clock is Clock.GRAPH:
        rule = replace(rule, max_runs=min(rule.max_runs, _GRAPH_SAMPLES))
    if timer.enough_error:
        rule = replace(rule, min_runs=_FEWEST_HASTY_SAMPLES, error=timer.enough_error)
    graph_s = min(_GRAPH_S, rule.wall_s / (2 * _GRAPH_SAMPLES))
    stopwatch, started = _stopwatch(kernel, inputs, timer, graph_s), time.monotonic()
    while not rule.is_met(stopwatch.samples_ns, time.monotonic() - started):
        stopwatch.sample()
    return stopwatch.timing()


def race(lanes: Sequence[tuple[Kernel, TimedInputs]], timer: Timer, rounds: int) -> list[Timing]:
    """Sample each kernel once a round, in rotating order, so that drift reaches all alike."""
    stopwatches = [_stopwatch(*lane, timer, _RACE_GRAPH_S) for lane in lanes]
    for round_number in range(rounds):
        for position in range(len(stopwatches)):
            stopwatches[(round_number + position) % len(stopwatches)].sample()
    return [stopwatch.timing() for stopwatch in stopwatches]


def gpu_alone_ns(kernel: Kernel, inputs: TimedInputs) -> float | None:
    """Return a call's time when the host has queued all of it ahead, or None if it never can."""
    stopwatch = Stopwatch(kernel, inputs, _GPU_ALONE)
    for _ in range(_GPU_ALONE_SAMPLES):
        stopwatch.sample()
        if stopwatch.readings[-1].host_was_late:
            return None
    return statistics.median(stopwatch.samples_ns)


def _stopwatch(kernel: Kernel, inputs: TimedInputs, timer: Timer, graph_s: float) -> Stopwatch:
    if timer.clock is Clock.GRAPH:
        return GraphStopwatch(kernel, inputs, timer, graph_s)
    return Stopwatch(kernel, inputs, timer)


def _by_events(
    kernel: Kernel, batch: list[Any], flush: Flush, flush_gib: int
) -> tuple[list[Any], Reading]:
    torch.cuda.synchronize()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    flush_cache(flush, flush_gib)
    start.record()
    launched = time.perf_counter_ns()
    outputs = [kernel(data) for data in batch]
    launch_ns = time.perf_counter_ns() - launched
    end.record()
    host_was_late = start.query()
    torch.cuda.synchronize()
    elapsed_ns = start.elapsed_time(end) * 1e6
    return outputs, Reading(elapsed_ns / len(batch), launch_ns / len(batch), host_was_late)


def _by_host_clock(kernel: Kernel, batch: list[Any]) -> tuple[list[Any], Reading]:
    [data] = batch
    torch.cuda.synchronize()
    started = time.perf_counter_ns()
    output = kernel(data)
    launched = time.perf_counter_ns()
    torch.cuda.synchronize()
    ended = time.perf_counter_ns()
    return [output], Reading(ended - started, launched - started, host_was_late=True)


def _time_of(work: Callable[[], Any]) -> float:
    return _by_events(lambda _: work(), [None], Flush.NONE, 0)[1].elapsed_ns


def _repeat(step: Callable[[], Any], times: int) -> None:
    for _ in range(times):
        step()
