"""Group runs into series whose times can be compared: one problem, one device, one mode."""

import math
import statistics
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError
from harness.findings import Verdict
from harness.problems import find_problem
from harness.problems.base import Problem
from harness.report.floors import Floor, floor_of
from harness.results.failures import describe_failure, standing_failure
from harness.results.ledger import Run


@dataclass(frozen=True)
class Row:
    """One source's times: means over its passing runs, since the best run is part luck."""

    name: str
    sha256: str | None
    runs: int
    score_ns: float | None
    times_ns: list[float | None]
    failure: str | None
    """Why its times do not count: it failed on this device, in any mode."""


@dataclass(frozen=True)
class Point:
    time: datetime
    score_ns: float
    name: str
    counts: bool


@dataclass(frozen=True)
class Series:
    problem: str
    device: str
    mode: str
    shapes: list[Case]
    rows: list[Row]
    """One row a source, best first."""
    points: list[Point]
    floor: Floor | None
    floor_score_ns: float | None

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


def build_series(runs: list[Run]) -> list[Series]:
    """Group runs, given oldest first, into series.

    Secret runs can disqualify a source, but their times never show.
    """
    by_source: dict[tuple[str, str, str], list[Run]] = defaultdict(list)
    groups: dict[tuple[str, str, str], list[Run]] = defaultdict(list)
    # The board ranks no submission whose secret job it lost.
    lost = {(_source(r), r.time, r.mode) for r in runs if r.verdict == Verdict.UNCHECKED}
    for run in runs:
        by_source[run.problem, run.device, _source(run)].append(run)
        if not run.secret and (_source(run), run.time, run.mode) not in lost:
            groups[run.problem, run.device, run.mode].append(run)
    failures = {
        key: describe_failure(failure)
        for key, history in by_source.items()
        if (failure := standing_failure(history))
    }
    return [
        _series(group, failures)
        for _, group in sorted(groups.items())
        if any(run.score_ns or run.timed_cases for run in group)
    ]


def _source(run: Run) -> str:
    """A key for the run's source. An imported report has none, but its stages share their time."""
    return run.sha256 or f"{run.target} {run.time}"


def _problem(run: Run) -> Problem | None:
    try:
        return find_problem(run.problem_address or run.problem)
    except UsageError:  # A board known only by name, or a folder that has moved.
        return None


def _series(runs: list[Run], failures: dict[tuple[str, str, str], str]) -> Series:
    last = runs[-1]
    problem = _problem(last)
    listed = problem.benchmarks if problem else [r.case for run in runs for r in run.timed_cases]
    shapes = [shape_of(case) for case in listed]
    if not problem:
        shapes = list({_shape_key(shape): shape for shape in shapes}.values())
    by_source: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_source[_source(run)].append(run)
    rows = {
        source: _row(history, shapes, failures.get((last.problem, last.device, source)))
        for source, history in by_source.items()
    }
    floor = floor_of(problem, last.device) if problem else None
    return Series(
        problem=last.problem,
        device=last.device,
        mode=last.mode,
        shapes=shapes,
        rows=sorted(rows.values(), key=lambda row: (bool(row.failure), row.score_ns or math.inf)),
        points=[
            Point(
                datetime.fromisoformat(run.time),
                run.score_ns,
                run.target,
                counts=not rows[_source(run)].failure,
            )
            for run in runs
            if run.score_ns and run.verdict == Verdict.PASS
        ],
        floor=floor,
        floor_score_ns=problem.score(floor.times_ns) if problem and floor else None,
    )


def _row(runs: list[Run], shapes: list[Case], failure: str | None) -> Row:
    passed = [run for run in runs if run.verdict == Verdict.PASS]
    times: dict[str, list[float | None]] = defaultdict(list)
    for run in passed:
        for record in run.timed_cases:
            times[_shape_key(shape_of(record.case))].append(record.mean_ns)
    return Row(
        name=runs[-1].target,
        sha256=runs[-1].sha256,
        runs=len(passed),
        score_ns=_mean([run.score_ns for run in passed]),
        times_ns=[_mean(times[_shape_key(shape)]) for shape in shapes],
        failure=failure,
    )


def _shape_key(shape: Case) -> str:
    return format_spec(dict(sorted(shape.items())))


def _mean(values: list[float | None]) -> float | None:
    present = [value for value in values if value]
    return statistics.fmean(present) if present else None
