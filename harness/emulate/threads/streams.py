"""Streams and events: which work is sure to have ended before other work, or the host, goes on.

Kettle does each piece of work at once. A GPU does it later, so the memory that the work uses stays
in flight until the host has waited for it.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from harness.findings import Code, Finding, Place, Severity

NOT_AWAITED = Code(
    "not-awaited",
    Severity.ERROR,
    "Host code, or another stream, uses memory that a kernel or a copy may still be working on.",
    "Synchronise first, or leave out `non_blocking` and `Async`.",
    by_luck=True,
)

Progress = dict["Stream", int]
"""For each stream, how many pieces of its work have ended."""


@dataclass(eq=False)
class Stream:
    follows_default: bool = True
    """False for a non-blocking stream, which the default stream does not hold up."""
    behind: Progress = field(default_factory=dict)
    """All that comes before its next piece of work."""


@dataclass(eq=False)
class Event:
    behind: Progress = field(default_factory=dict)


@dataclass(frozen=True)
class Use:
    """A range of memory that is read or written."""

    address: int
    bytes: int
    writes: bool
    name: str = "memory"
    is_whole: bool = True
    """False if only some bytes of the range are used."""

    def clashes_with(self, other: "Use") -> bool:
        overlaps = -self.bytes < self.address - other.address < other.bytes
        return overlaps and (self.writes or other.writes)


@dataclass(frozen=True)
class Work:
    name: str
    """Such as `a copy`, or a kernel's name."""
    place: Place | None
    uses: Sequence[Use]
    settle: Callable[[], object] | None = None
    """Called once the host has waited for it, and before later work uses its memory."""


@dataclass(frozen=True)
class Clash:
    """A use of memory that earlier work, which nothing has waited for, uses too."""

    use: Use
    earlier: Work
    earlier_use: Use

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
        self._awaited: Progress = {}

    def enqueue(self, work: Work, stream: Stream | None = None) -> Clash | None:
        """Put work on a stream. Return a clash with work that may run beside it."""
        stream = self._caught_up(stream)
        clash = self._first_clash(work.uses, stream.behind)
        for earlier in [one for pending in self._busy.values() for _, one in pending if one.settle]:
            if any(use.clashes_with(other) for use in work.uses for other in earlier.uses):
                earlier.settle()
        stream.behind[stream] = number = stream.behind.get(stream, 0) + 1
        self._busy.setdefault(stream, []).append((number, work))
        return clash

    def host_uses(self, use: Use) -> Clash | None:
        return self._first_clash([use], self._awaited)

    def in_flight(self) -> Iterator[Use]:
        return (use for pending in self._busy.values() for _, work in pending for use in work.uses)

    def record(self, event: Event, stream: Stream | None = None) -> None:
        event.behind = dict(self._caught_up(stream).behind)

    def make_wait(self, stream: Stream | None, event: Event) -> None:
        _advance((stream or self.default).behind, event.behind)

    def synchronise(self, awaited: Stream | Event | None = None) -> None:
        """Have the host wait for a stream, an event, or with neither the whole GPU."""
        if isinstance(awaited, Stream):
            self._caught_up(awaited)
        for one in [awaited] if awaited else self._busy:
            _advance(self._awaited, one.behind)
        for stream, pending in list(self._busy.items()):
            for number, work in pending:
                if work.settle and number <= self._awaited.get(stream, 0):
                    work.settle()
            pending[:] = [each for each in pending if each[0] > self._awaited.get(stream, 0)]
            if not pending:
                del self._busy[stream]

    def _caught_up(self, stream: Stream | None) -> Stream:
        """Return a stream with all behind it that CUDA puts there unasked."""
        stream = stream or self.default
        _advance(stream.behind, self._awaited)
        for other in self._busy:
            if self.default in (stream, other) and stream.follows_default and other.follows_default:
                _advance(stream.behind, other.behind)
        return stream

    def _first_clash(self, uses: Sequence[Use], ended: Progress) -> Clash | None:
        clashes = (
            Clash(use, work, earlier)
            for stream, pending in self._busy.items()
            if pending[-1][0] > ended.get(stream, 0)
            for number, work in pending
            if number > ended.get(stream, 0)
            for earlier in work.uses
            for use in uses
            if use.clashes_with(earlier)
        )
        return next(clashes, None)


def _advance(progress: Progress, to: Progress) -> None:
    for stream, count in to.items():
        progress[stream] = max(count, progress.get(stream, 0))
