"""A line is a shell on a host, of which Kettle holds the standard input and output."""

import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread
from typing import IO, Protocol, cast

from harness.evaluate.hosts.frames import CHUNK_BYTES

Say = Callable[[str], None]
_GRACE_S = 3


class Line(Protocol):
    def read(self) -> bytes:
        """Wait for some bytes. There are none once the line has closed."""

    def write(self, data: bytes) -> None:
        """Send all of these bytes."""

    def close(self) -> None:
        """End the line and all that was started for it."""


class CommandLine(Line):
    """A line through a command such as ssh or srun."""

    def __init__(self, command: Sequence[str], say: Say) -> None:
        pipe = subprocess.PIPE
        self._process = subprocess.Popen([*command, "sh"], stdin=pipe, stdout=pipe, stderr=pipe)
        self._input = cast(IO[bytes], self._process.stdin)
        self._relay = Thread(target=self._relay_errors, args=[say], daemon=True)
        self._relay.start()

    def read(self) -> bytes:
        received = self._process.stdout.read1(CHUNK_BYTES)  # type: ignore[union-attr]
        if not received:
            self._relay.join(1)  # Its last words give the cause.
        return received

    def write(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def close(self) -> None:
        # Closing waits for a write in progress, which never ends if the line was cut.
        Thread(target=self._close_input, daemon=True).start()
        # srun gives back its allocation only if it is not killed outright.
        for stop in (self._process.terminate, self._process.kill):
            try:
                self._process.wait(_GRACE_S)
            except subprocess.TimeoutExpired:
                stop()

    def _close_input(self) -> None:
        with suppress(OSError):
            self._input.close()

    def _relay_errors(self, say: Say) -> None:
        for line in cast(IO[bytes], self._process.stderr):
            say(line.decode(errors="replace"))
