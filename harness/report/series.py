"""Group runs into series whose times can be compared: of one problem, device, mode and timer."""

import heapq
import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from statistics import fmean
from typing import NamedTuple, cast

from harness.cases import Case, shape_of
from harness.errors import UsageError
from harness.findings import Verdict
from harness.problems import recorded_problem
from harness.problems.base import Problem
from harness.report.floors import Floor, floor_of
from harness.results.failures import FAULTS, Failures, describe_failure
from harness.results.ledger import Run, Summary
from harness.results.rivals import Rivals
from harness.workspace import Workspace

MOST_ROWS = 200
_MOST_RUNS = 100
"""How many of a source's newest passing runs give its time for each shape."""

Details = Callable[[list[Summary]], Iterable[Run]]
"""Gives the whole runs of these summaries."""


@dataclass(frozen=True)
class Row:
    """One source's times: means over its passing runs, since the best run is part luck."""

    name: str
    sha256: str | None
    run_id: str
    """Of its latest run."""
    runs: int
    score_ns: float | None
    times_ns: list[float | None]
    failure: str | None
    """Why its times do not count: it failed on this device, in any mode."""


class Point(NamedTuple):
    time: datetime
    score_ns: float
    name: str
    counts: bool


@dataclass(frozen=True)
class Series:
    problem: str
    device: str
    mode: str
    timer: str | None
    shapes: list[Case]
    rows: list[Row]
    """One row for each of the best sources, best first."""
    sources: int
    points: list[Point]
    floor: Floor | None
    floor_score_ns: float | None
    rivals: Rivals | None = None

    @property
    def best(self) -> Row | None:
        return next((row for row in self.rows if row.score_ns and not row.failure), None)

    @property
    def best_times_ns(self) -> list[float | None]:
        columns = zip(*(row.times_ns for row in self.rows if not row.failure), strict=True)
        best = [min(filter(None, column), default=None) for column in columns]
        return best or [None] * len(self.shapes)

    @property
    def shared_keys(self) -> Case:
        """The part of the shape that every column has in common."""
        if len(self.shapes) < 2:
            return {}
        first, *rest = self.shapes
        return {key: first[key] for key in first if all(s.get(key) == first[key] for s in rest)}


def _as_they_are(runs: list[Summary]) -> list[Run]:
    return cast(list[Run], runs)


def build_series(runs: Iterable[Summary], details: Details = _as_they_are) -> list[Series]:
    """Group runs, given oldest first, into series.

    Summaries rank the sources. A large ledger's whole runs would fill memory and take long to read,
    so `details` is asked only for those of failures and of the rows that are shown.
    Secret runs can disqualify a source, but their times never show.
    """
    groups: dict[tuple[str, str, str, str], list[Summary]] = defaultdict(list)
    failures: dict[tuple[str, str], dict[str, Failures]] = defaultdict(dict)
    lost = set()
    for run in runs:
        source, failing = _source(run), failures[run.problem, run.device]
        if run.verdict in FAULTS or source in failing:
            for whole in details([run]):
                failing.setdefault(source, Failures()).add(whole)
                if not failing[source]:
                    del failing[source]
        if run.verdict == Verdict.UNCHECKED:
            lost.add((source, run.time, run.mode))
        elif not run.secret:
            groups[run.problem, run.device, run.mode, run.timer or ""].append(run)
    all_series = []
    for (problem, device, mode, _), group in sorted(groups.items()):
        # The board ranks no submission whose secret job it lost.
        if kept := [run for run in group if (_source(run), run.time, mode) not in lost]:
            all_series.append(_series(kept, failures[problem, device], details))
    return [series for series in all_series if series]


def _source(run: Summary) -> str:
    """A key for the run's source. An imported report may have none, but its stages share a time."""
    return run.sha256 or f"{run.target} {run.time}"


def _series(runs: list[Summary], failing: dict[str, Failures], details: Details) -> Series | None:
    """The series of these runs, or None if they have no time."""
    by_source: dict[str, list[Summary]] = defaultdict(list)
    for run in runs:
        by_source[_source(run)].append(run)
    shown = heapq.nsmallest(
        MOST_ROWS, by_source, key=lambda key: (key in failing, _score(by_source[key]) or math.inf)
    )
    table = _Table()
    times = [table.times(details(_passed(by_source[source])[-_MOST_RUNS:])) for source in shown]
    points = [
        Point(datetime.fromisoformat(run.time), score, run.target, _source(run) not in failing)
        for run in _passed(runs)
        if (score := run.score_ns)
    ]
    if not points and not table.shapes:
        return None
    last = runs[-1]
    problem = _problem(last.problem, table.address)
    shapes = [shape_of(case) for case in problem.benchmarks] if problem else list(table.shapes)
    columns = [table.column(shape) for shape in shapes]
    floor = floor_of(problem, last.device) if problem else None
    return Series(
        problem=last.problem,
        device=last.device,
        mode=last.mode,
        timer=last.timer,
        shapes=shapes,
        rows=[
            _row(by_source[source], [means.get(column) for column in columns], failing.get(source))
            for source, means in zip(shown, times, strict=True)
        ],
        sources=len(by_source),
        points=points,
        floor=floor,
        floor_score_ns=problem.score(floor.times_ns) if problem and floor else None,
    )


@dataclass
class _Table:
    """A column for each shape that the runs of a series timed."""

    shapes: list[Case] = field(default_factory=list)
    address: str | None = None
    """The problem's folder, if any of the runs gives one."""

    def times(self, runs: Iterable[Run]) -> dict[int, float]:
        """The runs' mean time in each column."""
        times: dict[int, list[float]] = defaultdict(list)
        known_cases: list[Case] = []
        columns: list[int] = []
        for run in runs:
            self.address = run.problem_address or self.address
            timed = run.timed_cases
            # Most runs time the same cases as the run before.
            if (cases := [record.case for record in timed]) != known_cases:
                known_cases, columns = cases, [self.column(case) for case in cases]
            for column, record in zip(columns, timed, strict=True):
                times[column].append(record.mean_ns or 0)
        return {column: fmean(values) for column, values in times.items()}

    def column(self, case: Case) -> int:
        if (shape := shape_of(case)) not in self.shapes:
            self.shapes.append(shape)
        return self.shapes.index(shape)


def _problem(name: str, address: str | None) -> Problem | None:
    try:
        return recorded_problem(name, address, Workspace())
    except UsageError:  # A board known only by name, or a folder that has moved.
        return None


def _row(runs: list[Summary], times_ns: list[float | None], failures: Failures | None) -> Row:
    failure = failures.latest if failures else None
    return Row(
        name=runs[-1].target,
        sha256=runs[-1].sha256,
        run_id=runs[-1].id,
        runs=len(_passed(runs)),
        score_ns=_score(runs),
        times_ns=times_ns,
        failure=describe_failure(failure) if failure else None,
    )


def _passed(runs: list[Summary]) -> list[Summary]:
    return [run for run in runs if run.verdict == Verdict.PASS]


def _score(runs: list[Summary]) -> float | None:
    scores = [run.score_ns for run in _passed(runs) if run.score_ns]
    return fmean(scores) if scores else None
