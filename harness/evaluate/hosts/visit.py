"""One command's process on a host. It runs that command's jobs, and ends them when it has gone."""

import itertools
import os
import shutil
import signal
import socket
import tempfile
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Lock, Thread
from typing import Any, NoReturn

from harness.errors import UsageError
from harness.evaluate.jobs import Job, dumps, loads, unpack
from harness.evaluate.pool import SessionPool


def serve(channel: socket.socket) -> NoReturn:
    folder = tempfile.tempdir = tempfile.mkdtemp(prefix="kettle-visit-")
    os.setsid()
    try:
        visit = _Visit(channel, Path(folder))
        for line in channel.makefile("rb"):
            visit.obey(loads(line))
    except Exception:
        traceback.print_exc()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.killpg(0, signal.SIGKILL)  # The workers' supervisors notice, and end theirs.
        os._exit(1)


class _Visit:
    def __init__(self, channel: socket.socket, folder: Path) -> None:
        self._channel, self._folder, self._sending = channel, folder, Lock()
        self._sessions: dict[int, SessionPool] = {}
        self._answers: dict[int, SimpleQueue[Any]] = {}
        self._questions = itertools.count()

    def obey(self, order: dict[str, Any]) -> None:
        match order:
            case {"environment": variables}:
                os.environ.update(variables)
            case {"open": number, "seat": seat}:
                self._sessions[number] = SessionPool([unpack(seat, self._folder).open()])
            case {"close": number}:
                Thread(target=self._sessions.pop(number).__exit__, daemon=True).start()
            case {"answer": question, "value": value}:
                self._answers.pop(question).put(unpack(value, self._folder))
            case {"id": number, "job": data, "session": session}:
                job = Job.from_data(data, self._folder, partial(self._call_home, number))
                work = partial(self._report, number, partial(job.function, **job.arguments))
                if session is None:
                    Thread(target=work, daemon=True).start()
                else:
                    self._sessions[session].submit(work)

    def _report(self, number: int, work: Callable[..., Any], *session: object) -> None:
        try:
            self._send({"id": number, "result": work(*session)})
        except UsageError as error:
            self._send({"id": number, "refusal": str(error)})
        except BaseException:
            self._send({"id": number, "error": traceback.format_exc()})

    def _call_home(self, number: int, name: str, is_answered: bool, *arguments: Any) -> Any:
        message = {"id": number, "callback": name, "arguments": arguments}
        if not is_answered:
            return self._send(message)
        answers = self._answers[question := next(self._questions)] = SimpleQueue()
        self._send(message | {"question": question})
        return answers.get()

    def _send(self, message: dict[str, Any]) -> None:
        line = dumps(message)
        with self._sending:
            self._channel.sendall(line)
