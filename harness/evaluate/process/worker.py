"""A process that serves one object's methods, and that can hang or die without harm.

Requests and replies have a socket of their own, so nothing that the process prints can be taken
for a result. Requests are pickled. Replies are JSON, as a submission could tamper with them.
"""

import contextlib
import json
import os
import pickle
import select
import signal
import socket
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from harness import overtime
from harness.evaluate.process import fork_server
from harness.evaluate.process.printed import Printed
from harness.evaluate.process.proxy import Request
from harness.evaluate.process.supervisor import SIGNALLED_ITSELF

Converse = Callable[[str], str]
"""Shows the user some text that ends in a prompt, and returns the line that they type."""

_SIGKILL = 9
_SENT_BY_OTHERS = (_SIGKILL, 15, 1)
"""SIGKILL, SIGTERM and SIGHUP, by number so that this module imports on Windows."""
_STATUS_BYTES = 16


class WorkerError(Exception):
    """The served method raised."""


class WorkerDied(WorkerError):
    pass


class WorkerKilled(WorkerDied):
    """Another process ended it, as the kernel does when memory runs out."""


class WorkerTimedOut(WorkerError):
    pass


class Worker:
    def __init__(
        self,
        service: str,
        arguments: tuple,
        folder: Path,
        env: dict[str, str],
        converse: Converse | None = None,
    ) -> None:
        """Start building `service`, a `module:Class`. The first `receive` waits for it."""
        self._channel, far_end = socket.socketpair()
        self._lifeline, lifeline = socket.socketpair()
        self._output, output_end = os.pipe()
        with far_end, lifeline:
            fork_server.fork(env, [far_end.fileno(), lifeline.fileno(), output_end])
        os.close(output_end)
        self._channel.sendall(pickle.dumps((str(folder), env)))
        self.alive = True
        self.is_ready = False
        self.folder = folder
        self.cpu_s = 0.0
        """What it had used by its last reply."""
        self._process = 0
        self._printed, self._converse = Printed(), converse
        self._request: Request | None = None
        self.send(Request(service, arguments, {}, TypeAdapter(None)))

    @property
    def is_busy(self) -> bool:
        """Whether a request's reply has not been received yet."""
        return self._request is not None

    def send(self, request: Request) -> None:
        self._request, self._overtime_before = request, overtime.read(self.folder)
        with contextlib.suppress(OSError):  # `receive` tells how the process ended
            self._channel.sendall(pickle.dumps((request.method, request.args, request.kwargs)))

    def receive(self, timeout: float | None) -> Any:
        request, self._request = self._request, None
        assert request
        try:
            while "asks" in (reply := json.loads(self._read_line(timeout))) and self._converse:
                self._channel.sendall(pickle.dumps(self._converse(self.take_printed())))
        except BaseException as error:
            self.close()
            if isinstance(error, ValueError):
                raise WorkerDied("wrote into the evaluator's own channel") from None
            raise
        self._process, self.cpu_s = int(reply.get("process", 0)), float(reply.get("cpu_s", 0))
        if "error" in reply:
            if not self.is_ready:
                self.close()
            raise WorkerError(reply["error"])
        self.is_ready = True
        return request.reply.validate_python(reply["result"])

    @property
    def last_words(self) -> str:
        return str(self._printed)[-2000:]

    def take_printed(self) -> str:
        printed, self._printed = self._printed, Printed()
        return str(printed)

    def begin_closing(self) -> None:
        """Have the process ended, without waiting. Giving up a GPU takes it a while."""
        with contextlib.suppress(OSError):
            self._lifeline.shutdown(socket.SHUT_WR)

    def close(self) -> None:
        if not self.alive:
            return
        self.alive, self._request = False, None
        self.begin_closing()
        with self._lifeline, contextlib.suppress(OSError):
            self._lifeline.recv(_STATUS_BYTES)  # it answers once every process has ended
        self._channel.close()
        os.close(self._output)

    def _read_line(self, timeout: float | None) -> bytes:
        started = self._clock_s()
        line = b""
        sources = [self._channel.fileno(), self._output]
        while not line.endswith(b"\n"):
            ended = bool(select.select([self._lifeline], [], [], 0)[0])
            for source in select.select(sources, [], [], 0 if ended else 0.05)[0]:
                chunk = b""
                with contextlib.suppress(ConnectionResetError):
                    chunk = os.read(source, 1 << 20)
                if not chunk:
                    sources.remove(source)
                elif source == self._output:
                    self._printed.add(chunk)
                else:
                    line += chunk
            if ended:
                raise self._cause_of_end()
            if timeout is not None and self._is_late(started + timeout):
                raise WorkerTimedOut(f"did not finish within {timeout:g} s")
        return line

    def _cause_of_end(self) -> WorkerDied:
        status: int = -_SIGKILL  # if its supervisor was killed too
        with contextlib.suppress(OSError, ValueError):
            status = int(self._lifeline.recv(_STATUS_BYTES))
        if -status in _SENT_BY_OTHERS and not (self.folder / SIGNALLED_ITSELF).exists():
            return WorkerKilled(
                f"{_describe_exit(status)} from outside, perhaps for want of memory"
            )
        return WorkerDied(_describe_exit(status))

    def _clock_s(self) -> float:
        return time.monotonic() - overtime.waited_s(self._process)

    def _is_late(self, deadline: float) -> bool:
        late_s = self._clock_s() - deadline
        if not 0 < late_s < overtime.MOST_S:
            return late_s > 0
        return late_s > overtime.read(self.folder) - self._overtime_before


def _describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"
