"""The search where there is a GPU: propose, compile on the cores, check and time on the cards."""

import random
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from functools import partial

from harness.evaluate.pool import SessionPool
from harness.findings import Verdict
from harness.tuning.budget import Budget
from harness.tuning.search import Candidate, Search
from harness.tuning.study import Status
from harness.tuning.trials import StartFailed, TrialReport, compile_source, time_source

_TURN = 6
"""Candidates of one shape in a row: a change of shape makes the judge work out a new reference."""
_BORROWED_SHARE = 0.15


@dataclass(frozen=True)
class _Pace:
    """What the start showed about its shape."""

    compiles_ahead: bool
    """Whether a worker with no GPU can build it."""
    compile_s: float
    call_s: float


@dataclass
class GpuSearch:
    searches: Sequence[Search]
    compilers: SessionPool
    cards: SessionPool
    device: str
    budget: Budget
    timeout: float | None
    seed: int | None
    progress: Callable[[str], None]
    tried: int = 0
    """Candidates that this process finished."""
    _paces: dict[Search, _Pace] = field(default_factory=dict)
    _compiling: dict[Future[TrialReport], Candidate] = field(default_factory=dict)
    _timing: dict[Future[TrialReport], Candidate] = field(default_factory=dict)

    def run(self) -> None:
        try:
            self._try_starts()
            self._search()
        finally:
            self.compilers.drop_waiting_jobs()
            self.cards.drop_waiting_jobs()
            for search in self.searches:
                search.release()

    def _try_starts(self) -> None:
        starts = [search.space.source(search.space.start) for search in self.searches]
        builds = [
            self._compile(search, source, self.timeout)
            for search, source in zip(self.searches, starts, strict=True)
        ]
        for search, source, build in zip(self.searches, starts, builds, strict=True):
            built = build.result()
            timed = self._time(search, source, self.timeout).result()
            if timed.time_ns is None:
                raise StartFailed(timed.faults)
            launches = any(result.launches for result in built.results)
            self._paces[search] = _Pace(
                compiles_ahead=launches and built.verdict != Verdict.FAIL,
                compile_s=self.timeout or built.allowance_s,
                call_s=self.timeout or timed.allowance_s,
            )
            if candidate := search.claim(search.space.start):
                candidate.code = built.code
                candidate.finish(Status.TIMED, timed.time_ns)
            earlier = len(search.study.finished) - bool(candidate)
            resumed = f", resuming after {earlier} trials" if earlier else ""
            self.progress(f"{search.space.label}: starts at {timed.time_ns / 1000:.2f} µs{resumed}")

    def _search(self) -> None:
        chance = random.Random(self.seed)
        while not self.budget.is_spent(before_finals=True):
            search = self._next_search() if self._has_room() else None
            if search:
                borrows = chance.random() < _BORROWED_SHARE
                hints = search.borrowed(chance.choice(self.searches)) if borrows else []
                if candidate := search.next_candidate(hints):
                    self._begin(candidate)
            elif not self._compiling and not self._timing:
                return
            jobs = [*self._compiling, *self._timing]
            for job in wait(jobs, 0 if search else 0.2, FIRST_COMPLETED).done:
                if job in self._compiling:
                    self._after_compiling(self._compiling.pop(job), job.result())
                else:
                    self._after_timing(self._timing.pop(job), job.result())

    def _has_room(self) -> bool:
        """Whether the queues are short enough for another candidate.

        A long queue would keep nothing busier, and its proposals would miss newer results.
        """
        return len(self._compiling) <= len(self.compilers) and len(self._timing) < 3 * len(
            self.cards
        )

    def _next_search(self) -> Search | None:
        limit = self.budget.trials
        waiting = [s for s in self.searches if not s.exhausted and s.study.trials < limit]
        return min(waiting, key=lambda search: search.study.trials // _TURN, default=None)

    def _begin(self, candidate: Candidate) -> None:
        search, pace = candidate.search, self._paces[candidate.search]
        if pace.compiles_ahead:
            self._compiling[self._compile(search, candidate.source, pace.compile_s)] = candidate
        else:
            self._timing[self._time(search, candidate.source, pace.call_s)] = candidate

    def _after_compiling(self, candidate: Candidate, built: TrialReport) -> None:
        search = candidate.search
        is_repeat = search.is_repeat(built.code)
        candidate.code = built.code
        if built.verdict == Verdict.FAIL:
            self._finish(candidate, Status.REJECTED, built)
        elif is_repeat:
            self._finish(candidate, Status.DUPLICATE, built)
        else:
            job = self._time(search, candidate.source, self._paces[search].call_s)
            self._timing[job] = candidate

    def _after_timing(self, candidate: Candidate, timed: TrialReport) -> None:
        search = candidate.search
        self._finish(candidate, Status.TIMED if timed.time_ns else Status.FAILED, timed)
        if timed.time_ns and search.timed()[0][0] == candidate.point:
            self.progress(
                f"{search.space.label}: {timed.time_ns / 1000:.2f} µs after "
                f"{self.budget.elapsed_s:.0f} s, with {search.space.describe(candidate.point)}"
            )

    def _finish(self, candidate: Candidate, status: Status, report: TrialReport) -> None:
        candidate.finish(status, report.time_ns, report.reason)
        self.tried += 1

    def _compile(self, search: Search, source: bytes, timeout: float | None) -> Future[TrialReport]:
        job = partial(compile_source, space=search.space, source=source, timeout=timeout)
        return self.compilers.submit(job)

    def _time(self, search: Search, source: bytes, timeout: float | None) -> Future[TrialReport]:
        return self.cards.submit(
            partial(
                time_source, space=search.space, source=source, timeout=timeout, device=self.device
            )
        )
