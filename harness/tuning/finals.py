"""Choose each search's winner. The fastest of many short trials is partly the luckiest."""

import contextlib
from functools import partial
from pathlib import Path
from statistics import fmean

from harness.evaluate.pool import SessionPool
from harness.evaluate.session import CallFailed, Session
from harness.findings import Verdict
from harness.tuning.search import Search
from harness.tuning.space import Point, Space

FINALISTS = 5
ROUNDS = 40
_TRIMMED = 4
"""Samples left out at each end, so that one hiccup does not decide."""


def choose_winners(searches: list[Search], cards: SessionPool) -> dict[Search, Point]:
    """Race each search's finalists, and return the winners that are not their start."""
    jobs = {}
    for search in searches:
        finalists = [point for point, _ in search.timed()[:FINALISTS]]
        sources = {point: search.space.source(point) for point in finalists}
        jobs[search] = cards.submit(partial(_winner, space=search.space, sources=sources))
    winners = {search: job.result() for search, job in jobs.items()}
    return {search: point for search, point in winners.items() if point != search.space.start}


def _winner(session: Session, space: Space, sources: dict[Point, bytes]) -> Point:
    paths = {point: session.snapshot(source) for point, source in sources.items()}
    for point in _raced(session, space, paths):
        if point == space.start or _passes_everywhere(session, space, point, paths[point]):
            return point
    return space.start


def _raced(session: Session, space: Space, paths: dict[Point, Path]) -> list[Point]:
    """Race the points and return them fastest first.

    Where they cannot share a process, the order of their trials stands.
    """
    if len(paths) > 1 and not space.tunable.changes_process:
        with contextlib.suppress(CallFailed):
            races = [session.race(list(paths.values()), case, ROUNDS) for case in space.cases]
            scores = {
                point: space.score([_trimmed_mean(race[lane].samples_ns) for race in races])
                for lane, point in enumerate(paths)
            }
            return sorted(scores, key=scores.__getitem__)
    return list(paths)


def _trimmed_mean(samples: list[float]) -> float:
    return fmean(sorted(samples)[_TRIMMED:-_TRIMMED])


def _passes_everywhere(session: Session, space: Space, point: Point, path: Path) -> bool:
    """Whether the point is right on every case that it changes, timed or not."""
    if space.tunable.changes_process:
        session.restart()
    cases = space.cases_reached(point)
    return all(session.verify(path, case).verdict == Verdict.PASS for case in cases)
