"""Several commands share one line to a host. Each has a numbered channel on it."""

import struct
from collections.abc import Iterator

CHUNK_BYTES = 64 << 10
HEARTBEAT = 0
"""The channel that only shows that its sender is alive."""
BEATS = 8
"""Heartbeats in the silence that ends a line."""
_HEADER = struct.Struct("!II")


def frame(channel: int, payload: bytes = b"") -> bytes:
    """Return the bytes to send. An empty payload closes its channel."""
    return _HEADER.pack(channel, len(payload)) + payload


class FrameReader:
    def __init__(self) -> None:
        self._unread = bytearray()

    def feed(self, received: bytes) -> Iterator[tuple[int, bytes]]:
        """Yield the channel and the payload of each frame that these bytes complete."""
        self._unread += received
        while len(self._unread) >= _HEADER.size:
            channel, size = _HEADER.unpack_from(self._unread)
            if size > CHUNK_BYTES:
                raise ValueError("something else wrote into the line")
            if len(self._unread) < (end := _HEADER.size + size):
                return
            payload = bytes(self._unread[_HEADER.size : end])
            del self._unread[:end]
            yield channel, payload
