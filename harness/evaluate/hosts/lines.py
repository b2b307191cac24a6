"""A line is a shell on a host, of which Kettle holds the standard input and output."""

import os
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Thread
from typing import IO, Protocol, cast

from harness.evaluate.hosts.frames import CHUNK_BYTES

Say = Callable[[str], None]
_GRACE_S = 3


class Line(Protocol):
    def open(self) -> None:
        """Start the shell. Another thread may call `close` meanwhile."""

    def read(self) -> bytes:
        """Wait for some bytes. There are none once the line has closed."""

    def write(self, data: bytes) -> None:
        """Send all of these bytes."""

    def close(self, is_alive: bool) -> None:
        """End the line and all that was started for it. A live host gets time to tidy up."""


class CommandLine(Line):
    """A line through a command such as ssh or srun."""

    def __init__(self, command: Sequence[str], say: Say) -> None:
        self._command, self._say = command, say
        self._process: subprocess.Popen[bytes] | None = None

    def open(self) -> None:
        pipe, command = subprocess.PIPE, [*self._command, "sh"]
        self._process = process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe)
        self._input, self._output = cast(IO[bytes], process.stdin), cast(IO[bytes], process.stdout)
        self._relay = Thread(target=self._relay_errors, args=[process.stderr], daemon=True)
        self._relay.start()

    def read(self) -> bytes:
        received = os.read(self._output.fileno(), CHUNK_BYTES)
        if not received:
            self._relay.join(1)  # Its last words give the cause.
        return received

    def write(self, data: bytes) -> None:
        self._input.write(data)
        self._input.flush()

    def close(self, is_alive: bool) -> None:
        if not (process := self._process):
            return
        # Closing waits for a write in progress, which never ends if the line was cut.
        Thread(target=self._close_input, daemon=True).start()
        # srun gives back its allocation only if it is not killed outright.
        for grace_s, stop in ((_GRACE_S * is_alive, process.terminate), (_GRACE_S, process.kill)):
            try:
                process.wait(grace_s)
            except subprocess.TimeoutExpired:
                stop()

    def _close_input(self) -> None:
        with suppress(OSError):
            self._input.close()

    def _relay_errors(self, errors: IO[bytes]) -> None:
        for line in errors:
            self._say(line.decode(errors="replace"))
