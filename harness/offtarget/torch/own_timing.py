"""A file may time several launches and keep the fastest. With no GPU, each can be made to win.

What was timed is reported like the configs of an autotuned kernel, so the judge sees a call with
each as the winner.
"""

from collections.abc import Callable, Sequence
from typing import Any

from harness import trace
from harness.offtarget import launch
from harness.offtarget.torch import capture

_SEARCH = "the file's own timing"
_WINNING_MS, _LOSING_MS = 0.5, 1.0


class Event:
    """Stands in for `torch.cuda.Event`."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        self._launches_before = 0

    def record(self, stream: Any = None) -> None:
        self._launches_before = len(trace.current.launches)

    def wait(self, stream: Any = None) -> None:
        """Do nothing: the work before it has finished."""

    def synchronize(self) -> None:
        capture.refuse("synchronize")

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "Event") -> float:
        timed = trace.current.launches[self._launches_before : end._launches_before]
        work = ", then ".join(dict.fromkeys(map(_describe, timed))) or "torch's operators"
        untried = trace.current.untried_configs.setdefault(_SEARCH, {}).setdefault(_SEARCH, [])
        untried += [work] * (work not in untried)
        return _WINNING_MS if launch.alternative().configs.get(_SEARCH) == work else _LOSING_MS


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
