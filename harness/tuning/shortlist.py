"""Compile more candidates than a batch can hold, and put the most promising first."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from itertools import chain
from operator import ne

import numpy as np

from harness.tuning.proposals import Proposer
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

    start: Point
    times: Mapping[Point, float]
    """From the leaderboard, infinite for a failure."""
    proposer: Proposer
    is_open: Callable[[Point], bool]
    is_repeat: Callable[[str | None], bool]
    build: Callable[[Point], Future[Built]]
    _scores: dict[Point, float] = field(default_factory=dict)
    _proposed: set[Point] = field(default_factory=set)
    _fit: dict[object, Point] = field(default_factory=dict)
    """The points worth an upload, by their code."""

    def __len__(self) -> int:
        return len(self._proposed)

    def begin(self, start: Built) -> bool:
        """Score the start, and return whether this search can be ranked at all."""
        if start.terms is not None:
            self._scores[self.start] = float(start.terms.sum())
        return start.terms is not None

    def propose(self) -> Point | None:
        """Search as if the scores were times, so that the pool gathers where they are low."""
        point = self.proposer.propose(
            self._scores, lambda point: point not in self._proposed and self.is_open(point)
        )
        if point is not None:
            self._proposed.add(point)
        return point

    def add(self, point: Point, built: Built) -> None:
        self._scores[point] = math.inf
        if not built.spills and built.terms is not None:
            self._scores[point] = float(built.terms.sum())
            if not self.is_repeat(built.code):
                self._fit.setdefault(built.code or point, point)

    def ordered(self) -> list[Point]:
        """Return the points worth an upload, lowest score first.

        Once a candidate has beaten the start on the leaderboard, those that are most like the
        fastest one take every second place.
        """
        by_score = sorted(self._fit.values(), key=self._scores.__getitem__)
        fastest = min(self.times, key=self.times.__getitem__, default=self.start)
        if fastest == self.start or self.times[fastest] == math.inf:
            return by_score
        by_likeness = sorted(by_score, key=lambda point: sum(map(ne, point, fastest)))
        return list(dict.fromkeys(chain(*zip(by_likeness, by_score, strict=True))))


def shortlists(
    pools: Sequence[Pool], size: int, workers: int, has_time: Callable[[], bool]
) -> list[list[Point]]:
    """Return each pool's candidates, best first. One that cannot be ranked has none."""
    starts = [(pool, pool.build(pool.start)) for pool in pools]
    growing = [pool for pool, start in starts if pool.begin(start.result())]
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
            pool.add(point, job.result())
    for job in jobs:
        job.cancel()
    return [pool.ordered() for pool in pools]
