"""Sessions that take jobs from one queue, each in a thread of its own."""

import contextlib
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Thread
from typing import Any, Literal, Self, TypeVar

from harness.evaluate.process.workers import Role
from harness.evaluate.session import Session
from harness.problems.base import Problem

T = TypeVar("T")
U = TypeVar("U")
_GRACE_S = 1


@dataclass(frozen=True)
class Seat:
    """Describes a session, so that any host can open it."""

    problem: Problem
    gpu: str
    device: Literal["cpu"] | None = None
    device_index: int | None = None
    started: tuple[Role, ...] = ()
    """The workers to start at once, ahead of the first job."""

    def open(self) -> Session:
        session = Session(self.problem, self.gpu, None, self.device, self.device_index)
        for role in self.started:
            session.start(role)
        return session


class SessionPool:
    """Unlike an executor's, these threads never hold up an exit: a job may be a hung kernel."""

    def __init__(self, sessions: Sequence[Session]) -> None:
        self._jobs: SimpleQueue[tuple[Future[Any], Callable[[Session], Any]] | None] = SimpleQueue()
        self._threads = [Thread(target=self._serve, args=[one], daemon=True) for one in sessions]
        for thread in self._threads:
            thread.start()

    def __len__(self) -> int:
        return len(self._threads)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.drop_waiting_jobs()
        for _thread in self._threads:
            self._jobs.put(None)
        deadline = time.monotonic() + _GRACE_S
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def submit(self, job: Callable[[Session], T]) -> Future[T]:
        future: Future[T] = Future()
        self._jobs.put((future, job))
        return future

    def drop_waiting_jobs(self) -> None:
        with contextlib.suppress(Empty):
            while waiting := self._jobs.get_nowait():
                waiting[0].cancel()

    def _serve(self, session: Session) -> None:
        with session:
            while taken := self._jobs.get():
                future, job = taken
                if future.set_running_or_notify_cancel():
                    try:
                        future.set_result(job(session))
                    except Exception as error:
                        future.set_exception(error)


def followed_by(job: Future[T], step: Callable[[T], U]) -> Future[U]:
    """Return a future of what `step` makes of a job's result. Cancelling it cancels the job."""
    outcome: Future[U] = Future()

    def finish(_: object) -> None:
        if outcome.set_running_or_notify_cancel():
            try:
                outcome.set_result(step(job.result()))
            except Exception as error:
                outcome.set_exception(error)

    outcome.add_done_callback(lambda _: job.cancel())
    job.add_done_callback(finish)
    return outcome
