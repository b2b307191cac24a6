"""`kettle tune` on a GPU, from the first trial to the new variant."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.cases import Case, shape_of
from harness.evaluate import live
from harness.evaluate.hosts.base import HostLost
from harness.findings import Finding
from harness.results.comparison import Comparison, Row, compare_sides, live_side
from harness.results.ledger import record_evaluation
from harness.results.statistics import SpeedVerdict
from harness.tuning.budget import Budget
from harness.tuning.finals import choose_winners
from harness.tuning.on_gpu import GpuSearch
from harness.tuning.search import Search
from harness.tuning.space import Point, for_card, spaces_of
from harness.tuning.stations import Arrivals, Site, Station
from harness.tuning.storage import Database
from harness.tuning.trials import Trial, compile_source, faults_of
from harness.tuning.tunable import Changes, Tunable
from harness.workspace import Workspace


@dataclass(frozen=True)
class Request:
    start: Tunable
    cases: Sequence[Case]
    workspace: Workspace
    database: Database
    budget: Budget
    out: Path
    jobs: int | None = None
    timeout: float | None = None
    seed: int | None = None
    progress: Callable[[str], None] = lambda text: None


@dataclass
class Tuned:
    searches: list[Search]
    tried: int
    search_s: float
    comparison: Comparison | None = None
    """The merged winners against the start."""
    path: Path | None = None
    faults: list[Finding] = field(default_factory=list)


def tune_on_gpu(request: Request, first: Site, arrivals: Arrivals) -> Tuned:
    """Search on every host that arrives, and hold the finals on one of them."""
    machine = first.room.machine
    start = for_card(request.start, machine.device, "amd" if machine.kind == "rocm" else "nvidia")
    searches = [
        Search(space, request.database, machine.device, True, request.seed)
        for space in spaces_of(start, request.cases)
    ]
    search = GpuSearch(
        searches,
        first,
        arrivals,
        request.budget,
        request.jobs,
        request.timeout,
        request.seed,
        request.progress,
    )
    try:
        search.run()
        tuned = Tuned(searches, search.tried, request.budget.elapsed_s)
        # The host that was named first is the one that stays warm.
        station = min(search.stations, key=lambda x: arrivals.hosts.index(x.host), default=None)
        for host in arrivals.hosts:
            if not station or host is not station.host:
                host.close()
        try:
            if not station:
                raise arrivals.last_loss
            _hold_finals(request, start, station, tuned)
        except HostLost as loss:
            tuned.faults = [loss.finding]
            request.progress("The finished trials are stored, and the same command resumes.")
        return tuned
    finally:
        for opened in search.stations:
            opened.close()


def _hold_finals(request: Request, start: Tunable, station: Station, tuned: Tuned) -> None:
    """Choose the winners, compare them with the start, and write those that are faster."""
    request.progress("timing the finalists again")
    if not (winners := choose_winners(tuned.searches, station)):
        return
    notes = f"Tuned on {station.machine.device}."
    sides = [start.target(changes, request.out, notes) for changes in ([], _merged(winners))]
    merged = [Trial.of(search.space, sides[1].source, request.timeout) for search in winners]
    wait([station.compilers.submit(partial(compile_source, trial=trial)) for trial in merged])
    station.close()
    request.progress("comparing the winners with the start")
    cases = [case for search in winners for case in search.space.cases]
    before, after = live.measure(sides, cases, station.machine, station.host, request.timeout)
    tuned.faults = faults_of(before.evaluation.cases + after.evaluation.cases)
    tuned.faults += after.evaluation.findings
    if tuned.faults:
        return
    tuned.comparison = compare_sides(*(live_side(x.target.name, x.runs) for x in (before, after)))
    gains = {
        search: point
        for search, point in winners.items()
        if verdict_on(search, tuned.comparison).outcome == SpeedVerdict.FASTER
    }
    if gains:
        tuned.path = start.write(_merged(gains), request.out, notes)
    if start.gpu == request.start.gpu:
        record_evaluation(request.workspace, before.target, before.evaluation, "tune")
    if gains:
        record_evaluation(request.workspace, after.target, after.evaluation, "tune")


def verdict_on(search: Search, comparison: Comparison) -> Row:
    if len(search.space.cases) == 1:
        return next(row for row in comparison.shapes if row.spec == search.space.label)
    shapes = list(map(shape_of, search.space.cases))
    return compare_sides(comparison.baseline.on(shapes), comparison.other.on(shapes)).geomean


def _merged(points: dict[Search, Point]) -> Changes:
    return [change for search, point in points.items() for change in search.space.changes(point)]
