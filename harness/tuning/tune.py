"""`kettle tune` on a GPU, from the first trial to the new variant."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from harness.cases import Case, shape_of
from harness.evaluate import live
from harness.evaluate.pool import SessionPool
from harness.evaluate.records import Machine
from harness.evaluate.session import Session
from harness.findings import Finding
from harness.results.comparison import Comparison, Row, compare_sides
from harness.results.ledger import record_evaluation
from harness.results.statistics import SpeedVerdict
from harness.tuning.budget import Budget
from harness.tuning.finals import choose_winners
from harness.tuning.on_gpu import GpuSearch
from harness.tuning.search import Search
from harness.tuning.space import Point, for_card, spaces_of
from harness.tuning.storage import Database
from harness.tuning.trials import compile_source, compiler_pool, faults_of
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


def tune_on_gpu(request: Request, machine: Machine) -> Tuned:
    vendor = "amd" if machine.kind == "rocm" else "nvidia"
    start = for_card(request.start, machine.device, vendor)
    searches = [
        Search(space, request.database, machine.device, True, request.seed)
        for space in spaces_of(start, request.cases)
    ]
    with compiler_pool(start, request.jobs, machine.gpu_count) as compilers:
        with _card_pool(start, machine) as cards:
            search = GpuSearch(
                searches,
                compilers,
                cards,
                machine.device,
                request.budget,
                request.timeout,
                request.seed,
                request.progress,
            )
            search.run()
            tuned = Tuned(searches, search.tried, request.budget.elapsed_s)
            request.progress("timing the finalists again")
            winners = choose_winners(searches, cards)
        if not winners:
            return tuned
        notes = f"Tuned on {machine.device}."
        sides = [start.target(changes, request.out, notes) for changes in ([], _merged(winners))]
        build = partial(compile_source, source=sides[1].source, timeout=request.timeout)
        wait([compilers.submit(partial(build, space=search.space)) for search in winners])
    request.progress("comparing the winners with the start")
    cases = [case for search in winners for case in search.space.cases]
    before, after = live.measure(sides, cases, machine, timeout=request.timeout)
    tuned.faults = faults_of(before.evaluation.cases + after.evaluation.cases)
    if not tuned.faults:
        tuned.comparison = compare_sides(before.side, after.side)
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
    return tuned


def verdict_on(search: Search, comparison: Comparison) -> Row:
    if len(search.space.cases) == 1:
        return next(row for row in comparison.shapes if row.spec == search.space.label)
    shapes = list(map(shape_of, search.space.cases))
    return compare_sides(comparison.baseline.on(shapes), comparison.other.on(shapes)).geomean


def _merged(points: dict[Search, Point]) -> Changes:
    return [change for search, point in points.items() for change in search.space.changes(point)]


def _card_pool(tunable: Tunable, machine: Machine) -> SessionPool:
    sessions = [
        Session(tunable.problem, tunable.gpu, device_index=index)
        for index in range(machine.gpu_count)
    ]
    for session in sessions:
        session.start("runner")
        session.start("judge")
    return SessionPool(sessions)
