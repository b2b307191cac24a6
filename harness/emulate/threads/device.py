"""The GPU as host code sees it. The runtime, the driver and torch all speak to this one."""

from typing import TypeVar

from harness.emulate.threads.memory import DeviceMemory
from harness.emulate.threads.streams import Stream, Timeline

T = TypeVar("T")
_DEFAULT_STREAMS = (0, 1, 2)
"""Null, `cudaStreamLegacy` and `cudaStreamPerThread`."""


class Device:
    def __init__(self) -> None:
        self.memory = DeviceMemory()
        self.timeline = Timeline()
        self._objects: dict[int, object] = dict.fromkeys(_DEFAULT_STREAMS, self.timeline.default)

    def handle_of(self, thing: object) -> int:
        """Return the number by which host code knows a stream, an event, a module or a kernel."""
        if thing is self.timeline.default:
            return 0
        self._objects[id(thing)] = thing
        return id(thing)

    def find(self, handle: int, kind: type[T]) -> T | None:
        thing = self._objects.get(handle)
        return thing if isinstance(thing, kind) else None

    def stream_at(self, handle: int) -> Stream:
        return self.find(handle, Stream) or self.timeline.default

    def forget(self, handle: int) -> None:
        if handle not in _DEFAULT_STREAMS:
            self._objects.pop(handle, None)


DEVICE = Device()
