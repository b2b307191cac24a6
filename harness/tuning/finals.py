"""Choose each search's winner. The fastest of many short trials is partly the luckiest."""

from concurrent.futures import wait
from dataclasses import replace
from functools import partial

from harness.findings import Verdict
from harness.tuning.search import Search
from harness.tuning.space import Point, Space
from harness.tuning.stations import Station
from harness.tuning.trials import Trial, check_source, compile_source, race_sources

FINALISTS = 5
ROUNDS = 40


def choose_winners(searches: list[Search], station: Station) -> dict[Search, Point]:
    """Race each search's finalists on one card, and return the winners that are not their start."""
    finalists = {
        search: {
            point: Trial.of(search.space, search.space.source(point), None)
            for point, _ in search.timed()[:FINALISTS]
        }
        for search in searches
    }
    # Other hosts may have tried them, so that this one has yet to build them.
    builds = {
        search: [station.compilers.submit(partial(compile_source, trial=x)) for x in own.values()]
        for search, own in finalists.items()
    }
    winners = {}
    for search, trials in finalists.items():
        wait(builds[search])
        winners[search] = _winner(station, search.space, trials)
    return {search: point for search, point in winners.items() if point != search.space.start}


def _winner(station: Station, space: Space, trials: dict[Point, Trial]) -> Point:
    """Return the fastest point that is right on every case that it changes, timed or not."""
    for point in _raced(station, space, trials):
        if point == space.start:
            break
        trial = replace(trials[point], cases=space.cases_reached(point))
        report = station.cards[0].submit(partial(check_source, trial=trial)).result()
        if report.verdict == Verdict.PASS:
            return point
    return space.start


def _raced(station: Station, space: Space, trials: dict[Point, Trial]) -> list[Point]:
    """Return the points fastest first. Where they cannot share a process, their order stands."""
    if len(trials) > 1 and not space.tunable.changes_process:
        sources = [trial.source for trial in trials.values()]
        race = partial(race_sources, sources=sources, cases=space.cases, rounds=ROUNDS)
        if times_ns := station.cards[0].submit(race).result():
            scores = dict(zip(trials, map(space.score, times_ns), strict=True))
            return sorted(scores, key=scores.__getitem__)
    return list(trials)
