"""Streams and events: which work is sure to have ended before other work, or the host, goes on.

Kettle does each piece of work at once. A GPU does it later, so the memory that the work uses stays
in flight until the host has waited for it.
"""

from bisect import bisect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from operator import attrgetter, itemgetter
from types import SimpleNamespace

import numpy as np

from harness.emulate.threads.leases import Lease
from harness.findings import Code, Finding, Place, Severity

NOT_AWAITED = Code(
    "not-awaited",
    Severity.ERROR,
    "Host code, or another stream, uses memory that a kernel or a copy may still be working on.",
    "Synchronise first, make the one stream wait for the other, or leave out `non_blocking`.",
    by_luck=True,
)

Progress = dict["Stream", int]
"""For each stream, how many pieces of its work have ended."""
Axes = tuple[tuple[int, int], ...]
"""For each axis of some bytes, its length and its stride."""


@dataclass(eq=False)
class Stream:
    follows_default: bool = True
    """False for a non-blocking stream, which the default stream does not hold up."""
    behind: Progress = field(default_factory=dict)
    """All that comes before its next piece of work."""
    was_asked_at: Progress | None = None


@dataclass(eq=False)
class Event:
    behind: Progress = field(default_factory=dict)
    was_asked_at: Progress | None = None


@dataclass(frozen=True)
class Use:
    """A range of memory that is read or written."""

    address: int
    bytes: int
    writes: bool
    name: str = "memory"
    is_whole: bool = True
    """False if only some of its bytes are used, and nothing says which."""
    reaches_ends: bool = False
    """Of a use that is not whole: its first byte and its last are among those."""
    axes: Axes | None = None
    """Which bytes of the range it has, if not all: those of a view, or of a matrix."""

    @classmethod
    def strided(cls, address: int, axes: Axes, writes: bool, name: str) -> "Use":
        size = 1 + sum((count - 1) * step for count, step in axes)
        is_dense = size == prod(count for count, step in axes if step)
        return cls(address, size, writes, name, axes=None if is_dense else axes)

    def clashes_with(self, other: "Use") -> bool:
        overlaps = -self.bytes < self.address - other.address < other.bytes
        if not (overlaps and (self.writes or other.writes)):
            return False
        return not (self.axes or other.axes) or np.shares_memory(self._view(), other._view())

    def covers(self, other: "Use") -> bool:
        """Whether it is sure to use every byte that the other may."""
        is_around = 0 <= other.address - self.address <= self.bytes - other.bytes
        is_same = (self.address, self.axes) == (other.address, other.axes)
        return self.is_whole and is_around and (is_same or not self.axes)

    def ends(self) -> list["Use"]:
        last = self.address + self.bytes - 1
        return [Use(at, 1, self.writes) for at in (self.address, last) if self.reaches_ends]

    def _view(self) -> np.ndarray:
        """Return an array of its bytes, which is only good for their addresses."""
        shape, strides = zip(*self.axes or [(self.bytes, 1)], strict=True)
        layout = {"data": (self.address, True), "shape": shape, "strides": strides}
        return np.asarray(SimpleNamespace(__array_interface__=layout | {"typestr": "|u1"}))


@dataclass(frozen=True)
class Work:
    name: str
    """Such as `a copy`, or a kernel's name."""
    place: Place | None
    uses: Iterable[Use]
    """Gone through only if other work may run beside it, and then anew each time."""
    in_hosts_reach: Sequence[Use] = ()
    """Its uses of pinned or managed memory."""
    settle: Callable[[], object] | None = None
    """Called once the host has waited for it, and before later work uses that memory."""
    leases: Mapping[Lease, bool] = field(default_factory=dict)
    """Those of its tensors, and whether it writes each. They outlast the tensors."""


@dataclass(frozen=True)
class Clash:
    """A use of memory that earlier work, which nothing has waited for, uses too."""

    use: Use
    earlier: Work
    earlier_use: Use

    @property
    def is_certain(self) -> bool:
        """False if the two may keep to different parts of the memory that they share."""
        one, other = self.use, self.earlier_use
        sure = ([use] if use.is_whole else use.ends() for use in (one, other))
        meet = any(a.clashes_with(b) for a, b in product(*sure))
        return meet or one.covers(other) or other.covers(one)

    def finding(self, who: str, place: Place | None) -> Finding:
        verb, other = ("writes" if x.writes else "reads" for x in (self.use, self.earlier_use))
        started = f" from {self.earlier.place}" if self.earlier.place else ""
        return NOT_AWAITED(
            f"{f'{place}: ' if place else ''}{who} {verb} {self.earlier_use.name} without waiting"
            f" for {self.earlier.name}{started}, which {other} it.",
            place,
            self.earlier.place,
        )


class Timeline:
    """All streams of one GPU, and what the host has waited for."""

    def __init__(self) -> None:
        self.default = Stream()
        self._busy: dict[Stream, list[tuple[int, Work]]] = {}
        """The work in flight on each stream, numbered."""
        self._in_hosts_reach: list[tuple[Stream, int, Work]] = []
        self._awaited: Progress = {}

    def enqueue(self, work: Work, stream: Stream) -> Clash | None:
        """Put work on a stream. Return a clash with work that may run beside it."""
        self._catch_up(stream)
        clash = _worst_clash(work.uses, [earlier for _, earlier in self.beside(stream)])
        for *_, earlier in self._in_hosts_reach if work.in_hosts_reach else ():
            pairs = product(work.in_hosts_reach, earlier.in_hosts_reach)
            if earlier.settle and any(use.clashes_with(other) for use, other in pairs):
                earlier.settle()
        stream.behind[stream] = number = stream.behind.get(stream, 0) + 1
        self._busy.setdefault(stream, []).append((number, work))
        if work.in_hosts_reach:
            self._in_hosts_reach.append((stream, number, work))
        return clash

    def latest(self, stream: Stream) -> Work | None:
        """Return a stream's last work, unless the host has waited for it."""
        return self._busy[stream][-1][1] if stream in self._busy else None

    def beside(self, stream: Stream) -> Iterator[tuple[Stream, Work]]:
        """Yield the work that may still be running when a stream's next work starts."""
        for other, queue in self._busy.items():
            for _, work in queue[bisect(queue, stream.behind.get(other, 0), key=itemgetter(0)) :]:
                yield other, work

    def has_work_beside(self, stream: Stream) -> bool:
        return any(other is not stream for other in self._busy)

    def host_uses(self, use: Use) -> Clash | None:
        pending = (work for *_, work in self._in_hosts_reach)
        return _worst_clash([use], [replace(x, uses=x.in_hosts_reach) for x in pending])

    def in_flight(self) -> Iterator[Use]:
        """Return the uses that host code could run into."""
        return (use for *_, work in self._in_hosts_reach for use in work.in_hosts_reach)

    def record(self, event: Event, stream: Stream) -> None:
        self._catch_up(stream)
        event.behind = dict(stream.behind)

    def make_wait(self, stream: Stream, event: Event) -> None:
        _advance(stream.behind, event.behind)

    def is_still_busy(self, asked: Stream | Event) -> bool:
        """Whether work is in flight that the host asks about for the first time."""
        if isinstance(asked, Stream):
            self._catch_up(asked)
        is_first, asked.was_asked_at = asked.was_asked_at != asked.behind, dict(asked.behind)
        oldest = ((stream, queue[0][0]) for stream, queue in self._busy.items())
        return is_first and any(number <= asked.behind.get(one, 0) for one, number in oldest)

    def synchronise(self, awaited: Stream | Event | None = None) -> None:
        """Have the host wait for a stream, an event, or with neither the whole GPU."""
        if isinstance(awaited, Stream):
            self._catch_up(awaited)
        for one in [awaited] if awaited else self._busy:
            _advance(self._awaited, one.behind)
        pending, self._in_hosts_reach = self._in_hosts_reach, []
        for stream, number, work in pending:
            if number > self._awaited.get(stream, 0):
                self._in_hosts_reach.append((stream, number, work))
            elif work.settle:
                work.settle()
        for stream, queue in list(self._busy.items()):
            queue[:] = [each for each in queue if each[0] > self._awaited.get(stream, 0)]
            if not queue:
                del self._busy[stream]
        if not self._busy:
            self._awaited.clear()

    def _catch_up(self, stream: Stream) -> None:
        """Put all behind a stream that CUDA puts there unasked."""
        for other in self._busy:
            if self.default in (stream, other) and stream.follows_default and other.follows_default:
                _advance(stream.behind, other.behind)


def _worst_clash(uses: Iterable[Use], beside: Sequence[Work]) -> Clash | None:
    uses = list(uses) if beside else []
    clashes = [
        Clash(use, work, earlier)
        for work in beside
        for earlier in work.uses
        for use in uses
        if use.clashes_with(earlier)
    ]
    return max(clashes, key=attrgetter("is_certain"), default=None)


def _advance(progress: Progress, to: Progress) -> None:
    for stream, count in to.items():
        progress[stream] = max(count, progress.get(stream, 0))
