"""A process that serves one object's methods, and that can hang or die without harm.

Requests and replies are JSON lines on a socket of their own, so nothing that the process prints
can be taken for a result.
"""

import contextlib
import json
import os
import select
import signal
import socket
import subprocess
import sys
import time
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from harness import overtime

KEPT_OUTPUT_BYTES = 16384
_PACKAGE_PARENT = Path(__file__).parents[3]
_adapter = cache(TypeAdapter)


class WorkerError(Exception):
    """The served method raised."""


class WorkerDied(WorkerError):
    pass


class WorkerTimedOut(WorkerError):
    pass


class Worker:
    def __init__(self, served: str, folder: Path, env: dict[str, str], **arguments: Any) -> None:
        """Start building `served`, a `module:Class`. The first `receive` waits for it."""
        self._channel, far_end = socket.socketpair()
        lifeline, self._lifeline = os.pipe()
        self._output, output_end = os.pipe()
        inherited = (far_end.fileno(), lifeline)
        start = "import sys; sys.path.append(sys.argv.pop()); import harness.evaluate.process.serve"
        self._process = subprocess.Popen(
            [sys.executable, "-u", "-c", start, *map(str, inherited), _PACKAGE_PARENT],
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=output_end,
            stderr=output_end,
            pass_fds=inherited,
            start_new_session=True,
        )
        far_end.close()
        os.close(lifeline)
        os.close(output_end)
        self.alive = True
        self._folder = folder
        self._printed = b""
        self.send(served, **arguments)

    def call(self, method: str, reply_type: Any, timeout: float | None, **arguments: Any) -> Any:
        self.send(method, **arguments)
        return self.receive(reply_type, timeout)

    def send(self, method: str, **arguments: Any) -> None:
        self._overtime_before = overtime.read(self._folder)
        request = json.dumps([method, arguments], default=_plain)
        with contextlib.suppress(OSError):  # `receive` tells how the process ended
            self._channel.sendall(request.encode() + b"\n")

    def receive(self, reply_type: Any, timeout: float | None) -> Any:
        try:
            reply = json.loads(self._read_line(timeout))
        except BaseException as error:
            self.close()
            if isinstance(error, ValueError):
                raise WorkerDied("wrote into the evaluator's own channel") from None
            raise
        if "error" in reply:
            raise WorkerError(reply["error"])
        return _adapter(reply_type).validate_python(reply["result"])

    def take_printed(self) -> str:
        printed, self._printed = self._printed, b""
        return printed.decode(errors="replace")

    def close(self) -> None:
        if not self.alive:
            return
        self.alive = False
        os.close(self._lifeline)
        self._process.wait()
        self._channel.close()
        os.close(self._output)

    def _read_line(self, timeout: float | None) -> bytes:
        started = time.monotonic()
        line = b""
        sources = [self._channel.fileno(), self._output]
        while not line.endswith(b"\n"):
            ended = self._process.poll() is not None
            for source in select.select(sources, [], [], 0 if ended else 0.05)[0]:
                chunk = b""
                with contextlib.suppress(ConnectionResetError):
                    chunk = os.read(source, 1 << 20)
                if not chunk:
                    sources.remove(source)
                elif source == self._output:
                    self._printed = (self._printed + chunk)[-KEPT_OUTPUT_BYTES:]
                else:
                    line += chunk
            if ended:
                raise WorkerDied(_describe_exit(self._process.returncode))
            if timeout is not None and self._is_late(started + timeout):
                raise WorkerTimedOut(f"did not finish within {timeout:g} s")
        return line

    def _is_late(self, deadline: float) -> bool:
        late_s = time.monotonic() - deadline
        if not 0 < late_s < overtime.MOST_S:
            return late_s > 0
        return late_s > overtime.read(self._folder) - self._overtime_before


def _plain(value: Any) -> Any:
    return str(value) if isinstance(value, Path) else asdict(value)


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
