"""Which accesses are sure to come before which, by barriers, releases and acquires.

A program's run is cut into stretches. A release publishes the stretches behind it, and an acquire
learns of all that was published at its address.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field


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
    barriers: int = 0
    changes: int = 0
    """How many of its stores and atomics have changed memory."""
    in_use: bool = False
    loads_since_barrier: bool = False
    writes_through: bool = False

    def stretch(self, scalar: bool) -> Stretches:
        self.in_use = True
        return self.first_thread if scalar else self.all_threads

    def barrier(self) -> None:
        if self.in_use:
            self.finished = Stretches(self.finished, self.all_threads)
            self.all_threads = Stretches()
            self.in_use = self.loads_since_barrier = False
            self.barriers += 1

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
