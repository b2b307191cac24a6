"""A host elsewhere, as one command sees it."""

import itertools
import json
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from multiprocessing.connection import Connection
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import Any, Self, cast

from harness.errors import UsageError
from harness.evaluate.hosts import keepers
from harness.evaluate.hosts.base import Host, HostLost, HostUse, P, T
from harness.evaluate.hosts.frames import CHUNK_BYTES
from harness.evaluate.hosts.keeper import OWN
from harness.evaluate.hosts.lines import Say
from harness.evaluate.hosts.spec import HostSpec
from harness.evaluate.jobs import Job, dumps, loads, pack
from harness.evaluate.pool import Seat, SessionPool
from harness.evaluate.session import Session
from harness.runners import image_of

_COMPARED = ("torch", "Triton", "CUDA")
_FORWARDED = ("KETTLE_REUSE",)


class RemoteHost(Host):
    """It connects when the first job comes, so a command that ends before then costs nothing."""

    is_remote = True

    def __init__(self, spec: HostSpec, gpu: str, say: Say, needs_s: float = 0) -> None:
        """`needs_s` is how long the command means to run, which a time limit must allow."""
        self.label, self._spec, self._gpu, self._say = spec.label, spec, gpu, say
        self._needs_s = max(needs_s, spec.limit_s / 6)
        self._keeper: Connection | None = None
        self._connecting, self._sending, self._settled = Lock(), Lock(), Event()
        self._numbers = itertools.count()
        self._replies: dict[int, SimpleQueue[dict[str, Any] | None]] = {}
        self._versions: dict[str, str] = {}
        self._loss: str | None = None
        self._ready_at: float | None = None
        self._ended_at: float | None = None
        self._stays_warm = True

    def wants_check_first(self) -> bool:
        if not self._spec.check_first or self._keeper:
            return False
        if keeper := keepers.find(self._spec, self._needs_s):
            keeper.close()
        return not keeper

    def run(self, job: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self.carry_out(Job.of(job, *args, **kwargs), None)

    def pool(self, seats: Sequence[Seat]) -> SessionPool:
        self._connect()
        numbers = [next(self._numbers) for _ in seats]
        for number, seat in zip(numbers, seats, strict=True):
            self.send({"open": number, "seat": pack(seat)})
        return _RemotePool([cast(Session, _RemoteSession(self, number)) for number in numbers])

    def use(self) -> HostUse | None:
        if self._ready_at is None:
            return None
        held_s = (self._ended_at or time.monotonic()) - self._ready_at
        warm_s = self._spec.warm_s if self._stays_warm else 0
        return HostUse(self.label, held_s, warm_s, self._versions, self._differences())

    def close(self) -> None:
        with self._sending, suppress(OSError):
            self._end("the command has left it")
            if self._keeper:
                self._keeper.send_bytes(b"")

    def carry_out(self, job: Job, session: int | None) -> Any:
        self._connect()
        replies = self._replies[number := next(self._numbers)] = SimpleQueue()
        try:
            self._require_alive()
            self.send({"id": number, "job": job.to_data(), "session": session})
            while (reply := replies.get()) and "callback" in reply:
                answer = job.call_back(reply["callback"], reply["arguments"])
                if "question" in reply:
                    self.send({"answer": reply["question"], "value": pack(answer)})
        finally:
            del self._replies[number]
        match reply:
            case {"result": result}:
                return job.read_result(result)
            case {"refusal": message}:
                raise UsageError(f"on {self.label}: {message}")
            case {"error": traceback}:
                raise HostLost(f"Kettle failed on {self.label}:\n{traceback.strip()[-2000:]}")
        raise self._lost()

    def send(self, order: dict[str, Any]) -> None:
        line = dumps(order)
        with self._sending, suppress(OSError):  # The listener reports the loss.
            for start in range(0, len(line), CHUNK_BYTES):
                if self._keeper and not self._loss:
                    self._keeper.send_bytes(line[start : start + CHUNK_BYTES])

    def _connect(self) -> None:
        with self._connecting:
            if not self._keeper and not self._loss:
                keeper = keepers.find_or_start(self._spec, self._needs_s)
                with self._sending, suppress(OSError):
                    self._keeper = keeper
                    keeper.send_bytes(b"" if self._loss else b"join")  # It may have been closed.
                Thread(target=self._listen, args=[keeper], daemon=True).start()
                if not self._settled.wait(1):
                    self._say(f"starting {self.label}")
                    self._settled.wait()
                self.send(
                    {"environment": {x: os.environ[x] for x in _FORWARDED if x in os.environ}}
                )
        self._require_alive()

    def _require_alive(self) -> None:
        if self._loss:
            raise self._lost()

    def _end(self, cause: str) -> None:
        if not self._loss:
            self._loss, self._ended_at = cause, time.monotonic()

    def _lost(self) -> HostLost:
        what = "could not be started" if self._ready_at is None else "was lost"
        return HostLost(f"{self.label} {what}: {self._loss}")

    def _listen(self, keeper: Connection) -> None:
        cause = "its keeper ended"
        try:
            cause = self._receive(keeper)
        except (EOFError, OSError):
            pass
        except Exception as error:
            cause = f"it sent what Kettle cannot read: {error!r:.200}"
        with self._sending:
            self._stays_warm = self._stays_warm and bool(self._loss)
            self._end(cause)
            keeper.close()
        self._settled.set()
        for replies in list(self._replies.values()):
            replies.put(None)

    def _receive(self, keeper: Connection) -> str:
        """Hand out what arrives, and return why the host was lost."""
        unread = bytearray()
        while message := keeper.recv_bytes():
            if not message.startswith(OWN):
                first, *others = message[1:].split(b"\n")
                unread += first
                for other in others:
                    reply, unread = loads(bytes(unread)), bytearray(other)
                    if replies := self._replies.get(reply["id"]):
                        replies.put(reply)
                continue
            match json.loads(message[1:]):
                case {"note": text}:
                    self._say(f"{self.label}: {text}")
                case {"versions": versions}:
                    self._versions, self._ready_at = versions, time.monotonic()
                    self._settled.set()
                case {"lost": cause}:
                    return cause
        raise EOFError

    def _differences(self) -> dict[str, str]:
        image = image_of(self._gpu)
        boards = {"Python": "{}.{}".format(*image.python)}
        boards |= {name: image.versions.get(name.lower()) or "" for name in _COMPARED}
        return {
            name: version
            for name, version in boards.items()
            if version and self._versions.get(name, "").split(".")[:2] != version.split(".")[:2]
        }


class _RemoteSession:
    def __init__(self, host: RemoteHost, number: int) -> None:
        self.host, self.number = host, number

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.host.send({"close": self.number})


class _RemotePool(SessionPool):
    """Jobs wait at home, so that those which have not begun can still be taken back."""

    def submit(self, job: Callable[[Session], T]) -> Future[T]:
        def send(session: Any) -> T:
            return session.host.carry_out(Job.of(job), session.number)

        return super().submit(send)
