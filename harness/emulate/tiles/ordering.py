"""Which accesses are sure to come before which, by barriers, releases and acquires.

A program's run is cut into stretches. A release publishes the stretches behind it, and an acquire
learns of all that was published at its address.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from harness.findings import Place


class Stretches:
    """A set of stretches: the union of its parts, or a new stretch if it has none.

    It is worked out only when asked for, since most kernels never ask.
    """

    __slots__ = ("_bits", "_parts")

    def __init__(self, *parts: "Stretches") -> None:
        self._parts = parts
        self._bits: int | None = None

    def bits(self, numbers: Iterator[int]) -> int:
        """Return the set with a bit for each stretch. `numbers` gives the bits not yet in use."""
        unknown = [self] if self._bits is None else []
        while unknown:
            last = unknown[-1]
            if parts := [part for part in last._parts if part._bits is None]:
                unknown += parts
                continue
            unknown.pop()
            if last._bits is None:
                bits = 0 if last._parts else 1 << next(numbers)
                for part in last._parts:
                    bits |= part._bits or 0
                last._bits, last._parts = bits, ()
        return self._bits or 0


NOTHING = Stretches()
NOTHING._bits = 0


@dataclass(slots=True)
class Lanes:
    """The addresses of one access, kept until its program's next barrier."""

    addresses: np.ndarray | None
    active: int
    """How many the mask lets through."""

    def cross(self, other: "Lanes", wave: int) -> bool:
        """Whether the two may give one address to different warps, with no barrier between."""
        these, those = self.addresses, other.addresses
        if these is None or those is None or max(these.size, those.size) <= wave:
            return False
        if these.size != those.size:
            return True
        # The compiler lays a tile out by its addresses, so a transposed one keeps its threads.
        if (these.item(0), these.item(-1)) == (those.item(0), those.item(-1)) and these.ndim > 1:
            return False
        in_same_lane = int(np.count_nonzero(these.ravel() == those.ravel()))
        return in_same_lane < min(self.active, other.active)


Route = tuple[Place, str, Place]
"""How values reach a program: the line that stores them, their tensor, and the line that polls."""


@dataclass(slots=True)
class Sight:
    """What a program's polls have seen of stores that nothing puts before them.

    Such a store may arrive at any time, but it does arrive, and then the old value is gone.
    """

    values: dict[int, bytes] = field(default_factory=dict)
    """By address, the newest value that it has read."""
    held: dict[Route, None] = field(default_factory=dict)
    """The routes that gave old values in this round of a loop, in the order of their loads."""
    open: frozenset[Route] = frozenset()
    """Those that a running loop has waited for, which now give the newest values."""

    def holds_back(self, route: Route) -> bool:
        if route not in self.open:
            self.held[route] = None
        return route not in self.open

    def read(self, addresses: np.ndarray, newest: np.ndarray, held: np.ndarray) -> np.ndarray:
        """Note a poll, and return which of its held lanes may still give the old value."""
        stale = held.copy()
        for lane, address in enumerate(addresses.tolist()):
            value = newest[lane].tobytes()
            if held[lane]:
                stale[lane] = self.values.get(address) != value
            else:
                self.values[address] = value
        return stale


@dataclass(eq=False)
class Program:
    """One program of a launch, and what it knows to have happened.

    Its first thread does the scalar stores and atomics, so a scalar release publishes the other
    warps' work only if a barrier lies between.
    """

    id: tuple[int, int, int]
    first_thread: Stretches = field(default_factory=Stretches)
    all_threads: Stretches = field(default_factory=Stretches)
    """The stretches that scalar and block accesses now fall in."""
    finished: Stretches = NOTHING
    acquired: Stretches = NOTHING
    observed: Stretches = NOTHING
    """With what relaxed and volatile reads learnt of. A cached load may still miss that."""
    since_barrier: list[Lanes] = field(default_factory=list)
    sight: Sight = field(default_factory=Sight)
    changes: int = 0
    """How many of its stores and atomics have changed memory."""
    loads_since_barrier: bool = False
    writes_through: bool = False
    has_ticket: bool = False
    """It has used an atomic's result."""
    has_awaited_launch: bool = False
    """It has called `gdc_wait`, so the launch before it has ended."""

    def barrier(self) -> None:
        if self.since_barrier:
            self.finished = Stretches(self.finished, self.all_threads)
            self.all_threads, self.loads_since_barrier = Stretches(), False
            for lanes in self.since_barrier:
                lanes.addresses = None
            self.since_barrier.clear()

    def release(self, scalar: bool) -> Stretches:
        """Return all that a release now publishes."""
        self.finished = Stretches(self.finished, self.first_thread)
        self.first_thread = Stretches()
        if not scalar:
            self.barrier()
        return Stretches(self.finished, self.observed)

    def learn(self, published: Stretches, acquiring: bool) -> None:
        self.observed = Stretches(self.observed, published)
        if acquiring:
            self.acquired = Stretches(self.acquired, published)

    def knows(self, numbers: Iterator[int], cached: bool) -> int:
        """Return the stretches that come before its next access, its own included."""
        learnt = self.acquired if cached else self.observed
        bits = learnt.bits(numbers) | self.finished.bits(numbers)
        return bits | self.first_thread.bits(numbers) | self.all_threads.bits(numbers)
