"""Run a sample of a launch's blocks where all of them would take too long.

A GPU may run any blocks first, so a fault among them is a real one. Nothing shows that the others
are right, so a sample never passes. Only CPU time is counted, however busy the machine is.
"""

import ctypes
import itertools
import math
import os
import random
import time
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from harness import overtime, trace
from harness.findings import Code, Severity

SAMPLED = Code(
    "sampled",
    Severity.UNCHECKED,
    "Only a sample of a kernel's blocks ran: the first, the last, the edges and a seeded few.",
    "Use `--mode test`, a smaller `--case`, or a GPU.",
)

CALL_S = overtime.MOST_S / 3
"""For all the launches of one call."""
TRIAL_S = 3.0
"""A launch runs this long before its pace is judged."""
SAMPLE_S = 15.0
_SEEDED_BLOCKS = 64


def blocks_of(grid: Sequence[int]) -> list[int]:
    """Return the flat indices of a grid's sample, from the likeliest to show a fault."""
    width, height, depth = grid
    count = width * height * depth
    xs, ys, zs = ((size - 1, 0, size // 2) for size in grid)
    edges = [(z * height + y) * width + x for z, y, x in itertools.product(zs, ys, xs)]
    seeded = random.Random(0).sample(range(count), min(count, _SEEDED_BLOCKS))
    return list(dict.fromkeys([count - 1, 0, *edges, max(0, count - 2), *seeded]))


class Pace:
    """Times one launch, and says when it must fall back to a sample, and when that is over."""

    def __init__(self, kernel: str, grid: Sequence[int], noun: str) -> None:
        self._kernel, self.blocks, self._noun = kernel, math.prod(grid), noun
        self._limit_s = TRIAL_S if trace.mode.only_samples else CALL_S - trace.current.emulated_s
        self._started, self._excused = time.process_time(), overtime.clock_s()
        self._user_started = os.times().user
        self._spent_s = self._needs_s = 0.0
        self._sample_ends_s = math.inf
        self.ended = 0

    @property
    def is_sample(self) -> bool:
        return self._sample_ends_s < math.inf

    def count(self, ended: int) -> None:
        """Note how many blocks have ended. Only now is their time excused, so a hang times out."""
        now = overtime.clock_s()
        overtime.add(now - self._excused)
        self.ended, self._excused, self._spent_s = ended, now, time.process_time() - self._started

    @contextmanager
    def together(self, blocks: int) -> Iterator[None]:
        """Count blocks that run as one. They are granted ahead what as many have taken so far."""
        granted_s = self._spent_s / max(1, self.ended) * blocks
        overtime.add(granted_s)
        try:
            yield
            self.ended += blocks
        finally:
            self.count(self.ended)
            overtime.add(-granted_s)

    def falls_back(self, started: int) -> bool:
        """Return True once, if the blocks that have started show that all would take too long."""
        if self.is_sample or self._spent_s < TRIAL_S:
            return False
        # The system's time is mostly for pages that are touched first, and does not recur.
        each_s = (os.times().user - self._user_started) / started
        self._needs_s = self._spent_s + each_s * (self.blocks - started)
        if self._needs_s > self._limit_s:
            self._sample_ends_s = self._spent_s + SAMPLE_S
        return self.is_sample

    def is_over(self) -> bool:
        return self._spent_s > self._sample_ends_s

    def finish(self, only_stored_to: Iterable[tuple[int, int]] = ()) -> None:
        """Tell the trace how far the launch came.

        If it did nothing to memory but read some and store to other memory that was unset, then
        `only_stored_to` has the address and the size of each piece of that.
        """
        seen = trace.current
        seen.emulated_s += self._spent_s
        if not self.is_sample or self.ended == self.blocks:
            if trace.mode.only_samples and seen.emulated_s > SAMPLE_S:
                seen.skipped, seen.sample = True, trace.Sample(len(seen.launches), [])
            return
        share = f"{self.ended:,} of the {self.blocks:,} {self._noun}s of {self._kernel} ran"
        trace.report(SAMPLED(f"{share}. All would take about {self._needs_s:,.0f} s on this CPU."))
        written = [trace.Stored(*piece, checksum(*piece)) for piece in only_stored_to]
        seen.skipped, seen.sample = True, trace.Sample(len(seen.launches), written)


def skip_the_rest_if_late() -> None:
    """Before a launch: leave out the rest of a call whose many short launches have had its time."""
    if (seen := trace.current).emulated_s > CALL_S and not seen.skipped:
        ran = f"only the first {len(seen.launches):,} launches ran"
        trace.report(SAMPLED(f"{ran}, which took this CPU {seen.emulated_s:,.0f} s."))
        seen.skipped, seen.sample = True, trace.Sample(len(seen.launches), [])


def checksum(address: int, size: int) -> int:
    return zlib.crc32((ctypes.c_uint8 * size).from_address(address))
