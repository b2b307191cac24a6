"""The workers that a search has on each of its hosts."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from threading import Event, Thread
from typing import Self

import psutil

from harness.cases import Case
from harness.evaluate.hosts.base import Host, HostLost
from harness.evaluate.live import local_machine
from harness.evaluate.pool import Seat, SessionPool
from harness.evaluate.records import Machine
from harness.problems.base import Problem
from harness.tuning.tunable import Tunable

_WORKER_BYTES = 2 << 30
_WORKERS_A_CARD = 16
"""The most compilers for a card. More would outrun it, and a container may see many more cores
than it may use."""


@dataclass(frozen=True)
class Room:
    """What a host has to work with."""

    machine: Machine
    cores: int
    free_bytes: int


@dataclass(frozen=True)
class Site:
    """A host that has answered."""

    host: Host
    room: Room

    def compilers(self, tunable: Tunable, jobs: int | None, cards: int = 0) -> SessionPool:
        """Start workers with no GPU. A worker with one finds their builds in the cache on disk."""
        # One core is left for each card's worker, and one for making proposals.
        cores = min(self.room.cores - cards - 1, _WORKERS_A_CARD * max(cards, 1))
        jobs = jobs or max(1, min(cores, self.room.free_bytes // _WORKER_BYTES))
        seat = Seat(tunable.problem, tunable.gpu, "cpu", started=("runner",))
        return self.host.pool([seat] * jobs)

    def checkers(self, tunable: Tunable, cases: Sequence[Case], most: int) -> SessionPool:
        """Start workers that run sources and judge their results, as `kettle eval` would there."""
        needed = _WORKER_BYTES + max(map(tunable.problem.memory_needed, cases))
        count = max(1, min(most, self.room.free_bytes // needed))
        return self.host.pool([Seat(tunable.problem, tunable.gpu)] * count)


def survey(problem: Problem) -> Room:
    cores = len(os.sched_getaffinity(0))
    return Room(local_machine(problem), cores, psutil.virtual_memory().available)


class Arrivals:
    """Starts all hosts at once. A search begins on the first, while others may wait in a queue."""

    def __init__(self, hosts: Sequence[Host], problem: Problem, say: Callable[[str], None]) -> None:
        self._say, self._problem = say, problem
        self.hosts = hosts
        self.pending: dict[Future[Room], Host] = {Future(): host for host in hosts}
        self.last_loss = HostLost("the search was stopped before a host had started.")
        for future, host in self.pending.items():
            Thread(target=self._reach, args=[future, host], daemon=True).start()

    def first(self, stop: Event) -> Site:
        """Wait for a host with a GPU. If none has one, return any that answered."""
        without_gpu = []
        while self.pending:
            wait(self.pending, 0.2, FIRST_COMPLETED)
            if site := self.next_ready():
                if site.room.machine.kind != "cpu":
                    return site
                without_gpu.append(site)
                if len(self.hosts) > 1:
                    self._say(f"warning: {site.host.label} has no GPU.")
            elif stop.is_set() and all(host.is_remote for host in self.pending.values()):
                break
        if not without_gpu:
            raise self.last_loss
        return without_gpu[0]

    def next_ready(self) -> Site | None:
        for future in [future for future in self.pending if future.done()]:
            host = self.pending.pop(future)
            try:
                return Site(host, future.result())
            except HostLost as loss:
                self.note_loss(loss)
        return None

    def note_loss(self, loss: HostLost) -> None:
        self.last_loss = loss
        if len(self.hosts) > 1:
            self._say(f"warning: {loss}".replace("\n", " "))

    def _reach(self, future: Future[Room], host: Host) -> None:
        try:
            future.set_result(host.run(survey, self._problem))
        except Exception as error:
            future.set_exception(error)


@dataclass(eq=False)
class Station:
    """A host's compilers, and a pool of one worker for each of its cards."""

    host: Host
    machine: Machine
    compilers: SessionPool
    cards: list[SessionPool]
    _pools: ExitStack = field(default_factory=ExitStack)

    @classmethod
    def open(cls, site: Site, tunable: Tunable, jobs: int | None) -> Self:
        machine = site.room.machine
        seat = partial(Seat, tunable.problem, tunable.gpu, started=("runner", "judge"))
        with ExitStack() as pools:
            compilers = pools.enter_context(site.compilers(tunable, jobs, machine.gpu_count))
            cards = [
                pools.enter_context(site.host.pool([seat(device_index=index)]))
                for index in range(machine.gpu_count)
            ]
            return cls(site.host, machine, compilers, cards, pools.pop_all())

    def drop_waiting_jobs(self) -> None:
        for pool in (self.compilers, *self.cards):
            pool.drop_waiting_jobs()

    def close(self) -> None:
        self._pools.close()
