"""The GPU as host code sees it. The runtime, the driver and torch all speak to this one."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

from harness.emulate.threads.captures import Capture, Captures
from harness.emulate.threads.graphs import Executable, Step
from harness.emulate.threads.memory import DeviceMemory
from harness.emulate.threads.streams import Event, Stream, Timeline

T = TypeVar("T")
_NULL, _LEGACY, _PER_THREAD = range(3)
"""The handles of CUDA's own streams."""


class Device:
    def __init__(self) -> None:
        self.memory = DeviceMemory()
        self.timeline = Timeline()
        self.captures = Captures(default := self.timeline.default)
        self._objects: dict[int, object] = {_NULL: default, _LEGACY: default, _PER_THREAD: Stream()}
        self._chosen = threading.local()
        self.last_wait: str | None = None
        """The name of the last call that made the host wait."""

    @property
    def stream(self) -> Stream:
        """torch's current stream in this thread. While a task runs, it is the task's."""
        return getattr(self._chosen, "stream", self.timeline.default)

    @stream.setter
    def stream(self, stream: Stream) -> None:
        self._chosen.stream = stream

    @property
    def capture(self) -> Capture | None:
        """The capture that the current stream takes part in."""
        return self.captures.of(self.stream) if self.captures.active else None

    @contextmanager
    def using(self, stream: Stream) -> Iterator[None]:
        outer, self.stream = self.stream, stream
        try:
            yield
        finally:
            self.stream = outer

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For a dry run of Kettle's own, which no capture is to see."""
        active, self.captures.active = self.captures.active, []
        try:
            yield
        finally:
            self.captures.active = active

    def submit(self, step: Step, stream: Stream) -> None:
        """Run a step at once, or record it if its stream is being captured."""
        if capture := self.captures.of(stream):
            capture.add(step, stream)
            return
        self.captures.allow_work(stream)
        self._run(step, stream)

    def launch(self, graph: Executable, stream: Stream) -> None:
        graph.launch(self.timeline, stream, self._run)

    def record(self, event: Event, stream: Stream) -> None:
        if not self.captures.record(event, stream):
            self.timeline.record(event, stream)

    def make_wait(self, stream: Stream, event: Event) -> None:
        if not self.captures.make_wait(stream, event):
            self.timeline.make_wait(stream, event)

    def synchronise(self, who: str, awaited: Stream | Event | None = None) -> None:
        """Have the host wait for a stream, an event, or with neither the whole GPU."""
        self.captures.allow_wait(who, awaited)
        self.last_wait = who
        self.timeline.synchronise(awaited)

    def has_ended(self, asked: Stream | Event) -> bool:
        """Answer a query. Work in flight ends at the second, so only a loop of them is a wait."""
        self.captures.allow_wait("query", asked)
        if self.timeline.is_still_busy(asked):
            return False
        self.synchronise("query", asked)
        return True

    def after_call(self) -> None:
        """Wait as the board does after a call, and give up a capture that an error left open."""
        if self.captures.active:
            self.captures.active.clear()
            self.stream = self.timeline.default
        self.timeline.synchronise()
        self.memory.release()

    def handle_of(self, thing: object) -> int:
        """Return the number by which host code knows a stream, an event, a module or a kernel."""
        if thing is self.timeline.default:
            return _NULL
        self._objects[id(thing)] = thing
        return id(thing)

    def find(self, handle: int, kind: type[T]) -> T | None:
        thing = self._objects.get(handle)
        return thing if isinstance(thing, kind) else None

    def stream_at(self, handle: int) -> Stream:
        return self.find(handle, Stream) or self.timeline.default

    def forget(self, handle: int) -> None:
        if handle > _PER_THREAD:
            self._objects.pop(handle, None)

    def _run(self, step: Step, stream: Stream) -> None:
        with self.using(stream):
            step.run()


DEVICE = Device()
