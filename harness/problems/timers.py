"""How an evaluator times a call."""

from dataclasses import dataclass
from enum import StrEnum


class Clock(StrEnum):
    EVENTS = "events"
    """Two GPU events. The host's time counts wherever the GPU has to wait for it."""
    HOST = "host clock"
    """The host's clock, from the call until the GPU is idle."""
    GRAPH = "graph"
    """A CUDA graph of many flushes and calls, less one of the flushes alone."""


class Flush(StrEnum):
    """What empties the cache before a sample. While it runs, the host can get ahead of the GPU."""

    NONE = "no flush"
    FILL = "256 MiB fill"
    RANDOM = "4 GiB randn"
    LONG_RANDOM = "62 GiB randn"

    @property
    def random_gib(self) -> int:
        return {Flush.RANDOM: 4, Flush.LONG_RANDOM: 62}.get(self, 0)


@dataclass(frozen=True)
class Timer:
    """The defaults are those of the open boards."""

    clock: Clock = Clock.EVENTS
    flush: Flush = Flush.FILL
    is_ranked: bool = True
    """The ranked stage checks every sample, and gives a lone call new inputs each time."""
    warm_up_s: float = 0.01
    """Of calls without a pause, before the first sample. The host's first calls are slower."""
    enough_error: float | None = None
    """Where the board stops so early that its samples still feel that: the error of the mean."""

    @property
    def name(self) -> str:
        """What a run records. Times are pooled only if this is the same."""
        return f"{'ranked' if self.is_ranked else 'benchmark'}, {self.clock}, {self.flush}"


def is_ranked(timer_name: str | None) -> bool:
    """Whether a recorded timer was that of a ranked stage."""
    return (timer_name or "").startswith("ranked")
