"""`kettle tune` on a GPU, from the first trial to the new variant."""

from collections.abc import Callable, Sequence
from concurrent.futures import wait
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from harness.cases import Case
from harness.evaluate import live
from harness.evaluate.pool import SessionPool
from harness.evaluate.records import Machine
from harness.evaluate.session import Session
from harness.findings import Finding
from harness.results.comparison import Comparison, Row, compare_sides
from harness.results.ledger import record_evaluation
from harness.results.statistics import Outcome
from harness.targets import Target
from harness.tuning.budget import Budget
from harness.tuning.finals import choose_winners
from harness.tuning.naming import free_path, write_new
from harness.tuning.on_gpu import GpuSearch
from harness.tuning.search import Search
from harness.tuning.space import Pins, Point, for_card, spaces_of
from harness.tuning.storage import Database
from harness.tuning.trials import compile_source, compiler_pool, faults_of
from harness.variants import Variant, render_source
from harness.workspace import Workspace


@dataclass(frozen=True)
class Request:
    start: Variant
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
    """Of the winners with the start."""
    kept: dict[Search, Point] = field(default_factory=dict)
    path: Path | None = None
    faults: list[Finding] = field(default_factory=list)


def tune(request: Request, machine: Machine) -> Tuned:
    vendor = "amd" if machine.kind == "rocm" else "nvidia"
    start = for_card(request.start, machine.device, vendor)
    searches = [
        Search(space, request.workspace, request.database, machine.device, True, request.seed)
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
        merged = replace(
            start.with_pins(_pins(winners)),
            path=free_path(request.out, request.workspace),
            parent=request.start,
            notes=f"Tuned on {machine.device}.",
        )
        sides = [_target(variant, request.workspace) for variant in (start, merged)]
        build = partial(compile_source, source=sides[1].source, timeout=request.timeout)
        wait([compilers.submit(partial(build, space=search.space)) for search in winners])
    request.progress("comparing the winners with the start")
    cases = [case for search in winners for case in search.space.cases]
    before, after = live.measure(sides, cases, machine, timeout=request.timeout)
    tuned.faults = faults_of(before.evaluation.cases + after.evaluation.cases)
    if not tuned.faults:
        tuned.comparison = compare_sides(before.side, after.side)
        _keep_gains(request, tuned, winners, merged)
        if start.gpu == request.start.gpu:
            record_evaluation(request.workspace, before.target, before.evaluation, "tune")
        if tuned.kept:
            record_evaluation(request.workspace, after.target, after.evaluation, "tune")
    return tuned


def verdict_on(search: Search, comparison: Comparison) -> Row:
    if len(search.space.cases) > 1:
        return comparison.geomean
    return next(row for row in comparison.shapes if row.spec == search.space.label)


def _keep_gains(
    request: Request, tuned: Tuned, winners: dict[Search, Point], merged: Variant
) -> None:
    assert tuned.comparison
    tuned.kept = {
        search: point
        for search, point in winners.items()
        if verdict_on(search, tuned.comparison).outcome == Outcome.FASTER
    }
    if tuned.kept:
        tuned.path = write_new(
            request.out,
            request.workspace,
            extends=request.start,
            notes=merged.notes,
            pins=_pins(tuned.kept),
            gpu=None if merged.gpu == request.start.gpu else merged.gpu,
        )


def _pins(points: dict[Search, Point]) -> Pins:
    return [pin for search, point in points.items() for pin in search.space.pins(point)]


def _target(variant: Variant, workspace: Workspace) -> Target:
    source = render_source(variant, workspace).encode()
    path = workspace.submissions / f"{variant.name}.py"
    return Target(variant.name, path, source, variant.problem, variant.gpu, variant)


def _card_pool(variant: Variant, machine: Machine) -> SessionPool:
    sessions = [
        Session(variant.problem, variant.gpu, device_index=index)
        for index in range(machine.gpu_count)
    ]
    for session in sessions:
        session.start("runner")
        session.start("judge")
    return SessionPool(sessions)
