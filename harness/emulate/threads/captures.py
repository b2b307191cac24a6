"""Stream capture: which streams record their work in a graph, and what is refused meanwhile."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import IntEnum
from typing import NoReturn
from weakref import WeakKeyDictionary

from harness.emulate.threads.graphs import Graph, Node, Step
from harness.emulate.threads.streams import Event, Stream
from harness.findings import Code, Severity

NOT_CAPTURED = Code(
    "not-captured",
    Severity.ERROR,
    "While a graph is captured, the host waits for the GPU, or work goes to another stream.",
    "Do not synchronise or allocate there, and launch where torch's own kernels go.",
)


class Misuse(IntEnum):
    """CUDA's errors, with its numbers."""

    ILLEGAL_STATE = 401
    UNSUPPORTED = 900
    INVALIDATED = 901
    MERGE = 902
    UNMATCHED = 903
    UNJOINED = 904
    ISOLATION = 905
    IMPLICIT = 906
    CAPTURED_EVENT = 907


class CaptureError(RuntimeError):
    def __init__(self, misuse: Misuse, reason: str) -> None:
        super().__init__(reason)
        self.misuse = misuse


@dataclass(eq=False)
class Capture:
    origin: Stream
    is_relaxed: bool
    """It lets the host allocate, and wait for other streams."""
    graph: Graph = field(default_factory=Graph)
    tips: dict[Stream, list[Node]] = field(default_factory=dict)
    """For each of its streams, the nodes that the next work there comes after."""
    holds: list[AbstractContextManager] = field(default_factory=list)
    """For the next node."""
    spoilt_by: str | None = None

    def add(self, step: Step, stream: Stream) -> Node:
        step.holds, self.holds = [*step.holds, *self.holds], []
        if self.spoilt_by:
            raise CaptureError(Misuse.INVALIDATED, f"the capture has failed: {self.spoilt_by}")
        self.tips[stream] = [node := self.graph.add(step, self.tips[stream])]
        return node

    def refuse(self, misuse: Misuse, reason: str) -> NoReturn:
        self.spoilt_by = self.spoilt_by or reason
        raise CaptureError(misuse, reason)

    def is_joined(self) -> bool:
        """Whether all of its work comes before the end of the stream on which it began."""
        awaited = {earlier for node in self.graph.nodes for earlier in node.after}
        return awaited.union(self.tips[self.origin]) >= set(self.graph.nodes)


_Mark = tuple[Capture | None, list[Node]]
"""Where an event was last recorded: in which capture, if any, and after which of its nodes."""


class Captures:
    def __init__(self, default: Stream) -> None:
        self._default = default
        self.active: list[Capture] = []
        self._events: WeakKeyDictionary[Event, _Mark] = WeakKeyDictionary()

    def of(self, stream: Stream) -> Capture | None:
        return next((capture for capture in self.active if stream in capture.tips), None)

    def begin(self, stream: Stream, is_relaxed: bool = False) -> Capture:
        if stream is self._default:
            raise CaptureError(Misuse.UNSUPPORTED, "the default stream cannot be captured")
        if self.of(stream):
            raise CaptureError(Misuse.ILLEGAL_STATE, "that stream is being captured already")
        self.active.append(capture := Capture(stream, is_relaxed, tips={stream: []}))
        return capture

    def end(self, stream: Stream) -> Graph:
        if not (capture := self.of(stream)):
            raise CaptureError(Misuse.ILLEGAL_STATE, "that stream is not being captured")
        if stream is not capture.origin:
            capture.refuse(Misuse.UNMATCHED, "a capture must end on the stream where it began")
        self.active.remove(capture)
        if capture.spoilt_by:
            raise CaptureError(Misuse.INVALIDATED, f"the capture has failed: {capture.spoilt_by}")
        if not capture.is_joined():
            raise CaptureError(Misuse.UNJOINED, "the capture ends before its other streams do")
        return capture.graph

    def record(self, event: Event, stream: Stream) -> bool:
        """Return whether the event now marks a place in a capture."""
        capture = self.of(stream)
        self._events[event] = capture, capture.tips[stream] if capture else []
        return bool(capture)

    def make_wait(self, stream: Stream, event: Event) -> bool:
        """Return whether the wait concerns a capture, which the stream then takes part in."""
        own, (capture, nodes) = self.of(stream), self._events.get(event, (None, []))
        if not capture or capture not in self.active:
            if own and event in self._events:
                own.refuse(Misuse.ISOLATION, "a captured stream waits for work outside its graph")
            return bool(own)
        if stream is self._default:
            capture.refuse(Misuse.IMPLICIT, "the default stream cannot join a capture")
        if own not in (None, capture):
            capture.refuse(Misuse.MERGE, "a stream waits for the work of another capture")
        capture.tips[stream] = list(dict.fromkeys([*capture.tips.get(stream, []), *nodes]))
        return True

    def allow_work(self, stream: Stream) -> None:
        """Raise if work on a stream that is not captured would have to wait for one that is."""
        for capture in self.active if stream is self._default else ():
            if any(one.follows_default for one in capture.tips):
                reason = "work on the default stream would wait for a stream that is being captured"
                capture.refuse(Misuse.IMPLICIT, reason)

    def allow_wait(self, who: str, awaited: Stream | Event | None) -> None:
        """Raise if the host may not now wait for a stream, an event or the whole GPU."""
        reason = f"{who} makes the host wait for the GPU, which the capture of a graph forbids"
        for capture in self.active:
            if isinstance(awaited, Event) and self._events.get(awaited, (None,))[0] is capture:
                capture.refuse(Misuse.CAPTURED_EVENT, reason)
            if awaited is None or awaited in capture.tips or not capture.is_relaxed:
                capture.refuse(Misuse.UNSUPPORTED, reason)

    def allow_unsafe_call(self, who: str) -> None:
        """Raise if the host may not now do such a thing as allocate memory."""
        for capture in self.active:
            if not capture.is_relaxed:
                capture.refuse(Misuse.UNSUPPORTED, f"the capture of a graph forbids {who}")
