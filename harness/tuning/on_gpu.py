"""The search where there are GPUs: propose, compile on the cores, check and time on the cards.

Two cards of one model can differ by a third, so their times are never compared. Each card times
the start too, and a trial counts as its share of that time.
"""

import random
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from harness.evaluate.hosts.base import HostLost
from harness.evaluate.pool import SessionPool
from harness.evaluate.records import StopRule
from harness.findings import Verdict
from harness.tuning.budget import Budget
from harness.tuning.search import Candidate, Search
from harness.tuning.stations import Arrivals, Site, Station
from harness.tuning.study import Status
from harness.tuning.trials import StartFailed, Trial, TrialReport, compile_source, time_source

_TURN = 6
"""Candidates of one shape in a row: a change of shape makes the judge work out a new reference."""
_BORROWED_SHARE = 0.15
_QUEUED_A_CARD = 3
_FOR_THE_START = StopRule(max_runs=48, wall_s=1.5)
"""Longer than for a trial, since its error enters every trial on that card."""


@dataclass(frozen=True)
class _Pace:
    """What the start showed about its shape."""

    compiles_ahead: bool
    """Whether a worker with no GPU can build it."""
    compile_s: float
    call_s: float
    start_ns: float


@dataclass(frozen=True)
class _Task:
    candidate: Candidate
    station: Station
    card: SessionPool | None
    """None while it is being compiled."""


@dataclass
class GpuSearch:
    searches: Sequence[Search]
    first: Site
    arrivals: Arrivals
    budget: Budget
    jobs: int | None
    timeout: float | None
    seed: int | None
    progress: Callable[[str], None]
    tried: int = 0
    """Candidates that this process finished."""
    stations: list[Station] = field(default_factory=list)
    """Those that have joined and are not lost. The caller closes them."""
    _paces: dict[Search, _Pace] = field(default_factory=dict)
    _starts: dict[tuple[Search, SessionPool], Future[TrialReport]] = field(default_factory=dict)
    _tasks: dict[Future[TrialReport], _Task] = field(default_factory=dict)
    _orphans: deque[Candidate] = field(default_factory=deque)
    _losses: Counter[Candidate] = field(default_factory=Counter)

    def run(self) -> None:
        """Search until the budget or the space is spent, or every host is lost."""
        try:
            self._admit(self.first)
            self._search()
        finally:
            for station in self.stations:
                station.drop_waiting_jobs()
            for search in self.searches:
                search.release()

    def drop(self, station: Station, loss: HostLost) -> None:
        """Give up a host, and keep its candidates for the others."""
        self.arrivals.note_loss(loss)
        self.stations.remove(station)
        station.host.close()
        station.close()
        for job in [job for job, task in self._tasks.items() if task.station is station]:
            candidate = self._tasks.pop(job).candidate
            candidate.code = None
            self._losses[candidate] += 1
            if self._losses[candidate] == 1:  # After a second loss it may well be the cause.
                self._orphans.append(candidate)

    def _admit(self, site: Site) -> None:
        found, wanted = site.room.machine.device, self.first.room.machine.device
        if found != wanted:
            self.progress(f"warning: {site.host.label} is left out: it has {found}, not {wanted}.")
            return site.host.close()
        try:
            station = Station.open(site, self.searches[0].space.tunable, self.jobs)
        except HostLost as loss:
            return self.arrivals.note_loss(loss)
        self.stations.append(station)
        try:
            self._try_starts(station)
        except HostLost as loss:
            self.drop(station, loss)

    def _try_starts(self, station: Station) -> None:
        """Learn each shape's pace, unless an earlier host has shown it."""
        builds = {
            search: station.compilers.submit(partial(compile_source, trial=self._start_of(search)))
            for search in self.searches
            if search not in self._paces
        }
        for search, build in builds.items():
            built, timed = build.result(), self._start_on(station.cards[0], search).result()
            if timed.times_ns is None:
                search.space.relocate(search.space.start, timed.results)
                raise StartFailed(timed.faults)
            launches = any(result.launches for result in built.results)
            start_ns = search.space.score(timed.times_ns)
            self._paces[search] = _Pace(
                compiles_ahead=launches and built.verdict != Verdict.FAIL,
                compile_s=self.timeout or built.allowance_s,
                call_s=self.timeout or timed.allowance_s,
                start_ns=start_ns,
            )
            if candidate := search.claim(search.space.start):
                candidate.code = built.code
                candidate.finish(Status.TIMED, start_ns)
            earlier = len(search.study.finished) - bool(candidate)
            resumed = f", resuming after {earlier} trials" if earlier else ""
            self.progress(f"{search.space.label}: starts at {start_ns / 1000:.2f} µs{resumed}")

    def _search(self) -> None:
        chance = random.Random(self.seed)
        while not self.budget.is_spent(before_finals=True):
            if site := self.arrivals.next_ready():
                self._admit(site)
            station = min(filter(self._has_room, self.stations), key=self._load, default=None)
            search = self._next_search()
            if station and self._orphans:
                self._begin(self._orphans.popleft(), station)
            elif station and search:
                borrows = chance.random() < _BORROWED_SHARE
                hints = search.borrowed(chance.choice(self.searches)) if borrows else []
                if candidate := search.next_candidate(hints):
                    self._begin(candidate, station)
            elif not self._tasks and (self.stations or not self.arrivals.pending):
                return
            patience_s = 0 if station and (search or self._orphans) else 0.2
            awaited: list[Future[Any]] = [*self._tasks, *self.arrivals.pending]
            wait(awaited, patience_s, FIRST_COMPLETED)
            for job in [job for job in self._tasks if job.done()]:
                self._collect(job)

    def _has_room(self, station: Station) -> bool:
        """Whether its queues are short enough for another candidate.

        A long queue would keep nothing busier, and its proposals would miss newer results.
        """
        cards = [task.card for task in self._tasks.values() if task.station is station]
        compiling = cards.count(None)
        timing = len(cards) - compiling
        return compiling <= len(station.compilers) and timing < _QUEUED_A_CARD * len(station.cards)

    def _load(self, station: Station) -> float:
        return sum(task.station is station for task in self._tasks.values()) / len(station.cards)

    def _next_search(self) -> Search | None:
        limit = self.budget.trials
        waiting = [s for s in self.searches if not s.exhausted and s.study.trials < limit]
        return min(waiting, key=lambda search: search.study.trials // _TURN, default=None)

    def _begin(self, candidate: Candidate, station: Station) -> None:
        pace = self._paces[candidate.search]
        if not pace.compiles_ahead:
            self._time(candidate, station)
            return
        trial = Trial.of(candidate.search.space, candidate.source, pace.compile_s)
        job = station.compilers.submit(partial(compile_source, trial=trial))
        self._tasks[job] = _Task(candidate, station, None)

    def _time(self, candidate: Candidate, station: Station) -> None:
        search, queued = candidate.search, Counter(task.card for task in self._tasks.values())
        card = min(station.cards, key=queued.__getitem__)
        self._start_on(card, search)
        trial = Trial.of(search.space, candidate.source, self._paces[search].call_s)
        job = card.submit(partial(time_source, trial=trial, device=station.machine.device))
        self._tasks[job] = _Task(candidate, station, card)

    def _start_on(self, card: SessionPool, search: Search) -> Future[TrialReport]:
        """Return the start's trial on a card, which runs ahead of all others there."""
        if (search, card) not in self._starts:
            trial, device = self._start_of(search), self.first.room.machine.device
            job = partial(time_source, trial=trial, device=device, rule=_FOR_THE_START)
            self._starts[search, card] = card.submit(job)
        return self._starts[search, card]

    def _start_of(self, search: Search) -> Trial:
        return Trial.of(search.space, search.space.source(search.space.start), self.timeout)

    def _collect(self, job: Future[TrialReport]) -> None:
        if not (task := self._tasks.get(job)):
            return  # Its host has just been dropped.
        try:
            if task.card:
                self._after_timing(task, task.card, job.result())
            else:
                self._after_compiling(task, job.result())
            del self._tasks[job]
        except HostLost as loss:
            self.drop(task.station, loss)

    def _after_compiling(self, task: _Task, built: TrialReport) -> None:
        candidate = task.candidate
        is_repeat = candidate.search.is_repeat(built.code)
        candidate.code = built.code
        if built.verdict == Verdict.FAIL:
            self._finish(candidate, Status.REJECTED, built)
        elif is_repeat:
            self._finish(candidate, Status.DUPLICATE, built)
        else:
            self._time(candidate, task.station)

    def _after_timing(self, task: _Task, card: SessionPool, timed: TrialReport) -> None:
        candidate, search, label = task.candidate, task.candidate.search, task.station.host.label
        start = self._starts[search, card].result()
        if start.times_ns is None:
            raise HostLost(f"on {label} the start does not pass: {start.reason}")
        if timed.times_ns is None:
            self._finish(candidate, Status.FAILED, timed)
            return
        time_ns = search.space.score(timed.times_ns)
        share = time_ns / search.space.score(start.times_ns)
        # The study keeps all trials on the scale of the first time that it had for the start.
        stored = search.study.finished.get(search.space.start)
        scale_ns = (stored and stored.time_ns) or self._paces[search].start_ns
        self._finish(candidate, Status.TIMED, timed, share * scale_ns)
        if search.timed()[0][0] == candidate.point:
            knobs = search.space.describe(candidate.point)
            place = f" on {label}" if len(self.arrivals.hosts) > 1 else ""
            self.progress(
                f"{search.space.label}: {time_ns / 1000:.2f} µs{place}, {share:.0%} of the start, "
                f"after {self.budget.elapsed_s:.0f} s, with {knobs}"
            )

    def _finish(
        self,
        candidate: Candidate,
        status: Status,
        report: TrialReport,
        time_ns: float | None = None,
    ) -> None:
        candidate.search.space.relocate(candidate.point, report.results)
        candidate.finish(status, time_ns, report.reason)
        self.tried += 1
