"""What a worker prints, kept within bounds."""

_END_BYTES = 2 << 20
"""Of the start, and again of the end."""


class Printed:
    def __init__(self) -> None:
        self._start, self._end, self._left_out = bytearray(), bytearray(), 0

    def add(self, chunk: bytes) -> None:
        room = _END_BYTES - len(self._start)
        self._start += chunk[:room]
        self._end += chunk[room:]
        if (excess := len(self._end) - _END_BYTES) > 0:
            del self._end[:excess]
            self._left_out += excess

    def __str__(self) -> str:
        gap = f"\n[{self._left_out:,} bytes are left out here]\n" if self._left_out else ""
        return (self._start + gap.encode() + self._end).decode(errors="replace")
