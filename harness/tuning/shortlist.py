"""Compile more candidates than a batch can hold, and put the most promising first."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field

import numpy as np

from harness.tuning.proposals import Proposer
from harness.tuning.ranking import Entry, Ranking
from harness.tuning.space import Point

POOL = 6
"""Candidates that are compiled for each place in a batch."""


@dataclass(frozen=True)
class Built:
    """What the ranking needs to know of a compiled candidate."""

    terms: np.ndarray | None
    """None if it does not compile, or does work that is not in Triton kernels."""
    code: str | None = None
    spills: bool = False


@dataclass(eq=False)
class Pool:
    """The candidates of one search."""

    knobs: Sequence[str]
    start: Point
    times: Mapping[Point, float]
    """From the leaderboard, infinite for a failure."""
    proposer: Proposer
    is_open: Callable[[Point], bool]
    is_repeat: Callable[[str | None], bool]
    build: Callable[[Point], Future[Built]]
    _entries: dict[Point, Entry] = field(default_factory=dict)
    _scores: dict[Point, float] = field(default_factory=dict)
    _proposed: set[Point] = field(default_factory=set)
    _fit: dict[object, Point] = field(default_factory=dict)
    """The points worth an upload, by their code."""

    def __len__(self) -> int:
        return len(self._proposed)

    def enter(self, point: Point, built: Built) -> Entry | None:
        if built.terms is not None:
            knobs = dict(zip(self.knobs, point, strict=True))
            self._entries[point] = Entry(self, knobs, built.terms)
        return self._entries.get(point)

    def begin(self, ranking: Ranking) -> bool:
        """Score what is known, and return whether this search can be ranked at all."""
        scores = np.exp(ranking.scores(list(self._entries.values())))
        self._scores = dict.fromkeys(self.times, math.inf)
        self._scores |= dict(zip(self._entries, map(float, scores), strict=True))
        return self.start in self._entries

    def propose(self) -> Point | None:
        """Search as if the scores were times, so that the pool gathers where they are low."""
        point = self.proposer.propose(
            self._scores, lambda point: point not in self._proposed and self.is_open(point)
        )
        if point is not None:
            self._proposed.add(point)
        return point

    def add(self, point: Point, built: Built, ranking: Ranking) -> None:
        self._scores[point] = math.inf
        if not built.spills and (entry := self.enter(point, built)):
            self._scores[point] = math.exp(ranking.scores([entry])[0])
            if not self.is_repeat(built.code):
                self._fit.setdefault(built.code or point, point)

    def ordered(self, ranking: Ranking) -> list[Point]:
        points = {self._entries[point]: point for point in self._fit.values()}
        return [points[one] for one in ranking.order(list(points), self._entries[self.start])]


def shortlists(
    pools: Sequence[Pool], size: int, workers: int, has_time: Callable[[], bool]
) -> list[list[Point]]:
    """Return each pool's candidates, best first. One that cannot be ranked has none."""
    ranking = _ranking_from_results(pools)
    ranked = [pool for pool in pools if pool.begin(ranking)]
    growing = list(ranked)
    jobs: dict[Future[Built], tuple[Pool, Point]] = {}
    while has_time() and (growing or jobs):
        if growing and len(jobs) <= workers:
            pool = min(growing, key=len)
            if (point := pool.propose()) is not None:
                jobs[pool.build(point)] = pool, point
            if point is None or len(pool) >= POOL * size:
                growing.remove(pool)
            continue
        done = wait(jobs, 0.2, FIRST_COMPLETED).done
        for job in [job for job in jobs if job in done]:
            pool, point = jobs.pop(job)
            pool.add(point, job.result(), ranking)
    for job in jobs:
        job.cancel()
    return [pool.ordered(ranking) if pool in ranked else [] for pool in pools]


def _ranking_from_results(pools: Sequence[Pool]) -> Ranking:
    starts = [(pool, pool.build(pool.start)) for pool in pools]
    jobs = {
        (pool, point): pool.build(point)
        for pool, start in starts
        if pool.enter(pool.start, start.result())
        for point, time in pool.times.items()
        if time < math.inf
    }
    return Ranking(
        {
            entry: pool.times[point]
            for (pool, point), job in jobs.items()
            if (entry := pool.enter(point, job.result()))
        }
    )
