"""`kettle tune` with no GPU: write the next variants that are worth an upload."""

import math
import re
from collections import defaultdict
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np

from harness.cases import format_spec, shape_of
from harness.errors import UsageError, shortlist
from harness.evaluate.pool import SessionPool, followed_by
from harness.findings import Finding, Verdict
from harness.gpus import nearest_gpu
from harness.results.failures import FAULTS
from harness.results.ledger import Run, read
from harness.speed.costs import costs_of
from harness.tuning.proposals import Proposer
from harness.tuning.ranking import weighted
from harness.tuning.search import Candidate, Search
from harness.tuning.shortlist import Built, Pool, shortlists
from harness.tuning.space import Point, Space, spaces_of
from harness.tuning.stations import Site
from harness.tuning.study import Status
from harness.tuning.trials import (
    StartFailed,
    Trial,
    TrialReport,
    check_source,
    compile_source,
)
from harness.tuning.tune import Request

SIZE = 6
"""Variants in a batch by default: an hour's benchmark uploads, at the board's usual limit."""
_RANKING_SHARE = 1 / 3
"""Of the budget. The rest is for checking results."""
_NOTES = "Untimed candidates from `kettle tune`."
_MEASURED = re.compile(r"\d+\.\d+")
"""An amount such as the free memory, which differs from one check to the next."""

Accepted = dict[Search, dict[Candidate, list[Finding]]]
"""Each search's candidates to write, each with what kept it from a plain pass."""


@dataclass(frozen=True)
class Batch:
    searches: list[Search]
    paths: list[Path]
    findings: list[Finding]
    """What could not be checked of the variants that were written."""
    skipped: list[str]
    """Lines of the ledger that could not be read."""


def write_batch(request: Request, size: int, site: Site) -> Batch:
    """Write up to `size` variants whose candidates compile, are new, and gave no wrong result."""
    start, workspace = request.start, request.workspace
    runs, skipped = read(
        workspace,
        lambda run: (
            (run.problem, run.device) == (start.problem.name, start.gpu)
            and run.mode in ("benchmark", "leaderboard")
        ),
    )
    searches = []
    for space in spaces_of(start, request.cases):
        search = Search(space, request.database, start.gpu, False, request.seed)
        search.reported = _reported(space, runs, "benchmark") or _reported(
            space, runs, "leaderboard"
        )
        searches.append(search)
    has_gpu = site.room.machine.kind != "cpu"
    try:
        with (
            site.compilers(start, request.jobs) as compilers,
            site.checkers(start, request.cases, 1 if has_gpu else len(compilers)) as checkers,
        ):
            starts = [_check(checkers, one.space, one.space.start, request) for one in searches]
            known = _compile_known(request, searches, compilers)
            timeout = request.timeout or max(report.allowance_s for report in known.values())
            for report in map(Future.result, starts):
                if report.verdict == Verdict.FAIL:
                    raise StartFailed(report.faults)
            ranked = _rank(request, searches, compilers, size, timeout)
            accepted = _find_candidates(request, ranked, compilers, checkers, size, timeout, known)
        return Batch(searches, *_write(request, accepted), skipped)
    finally:
        for search in searches:
            search.release()


def _reported(space: Space, runs: list[Run], mode: str) -> dict[Point, float]:
    """What the leaderboard said of each point. A failure on another shape does not count."""
    times = defaultdict(list)
    for run in runs:
        if run.mode != mode:
            continue
        records = {format_spec(shape_of(record.case)): record for record in run.cases}
        if (point := space.point_of(space.tunable.recorded_settings(run))) is None:
            continue
        own = [records[format_spec(shape_of(case))] for case in space.cases]
        if any(record.verdict == Verdict.FAIL for record in own):
            times[point].append(math.inf)
        elif all(record.mean_ns for record in own):
            times[point].append(space.score([record.mean_ns for record in own if record.mean_ns]))
    return {point: geometric_mean(values) for point, values in times.items()}


def _compile_known(
    request: Request, searches: list[Search], compilers: SessionPool
) -> dict[Search, TrialReport]:
    """Compile the start and all that was uploaded. Return the start's report in each search."""
    jobs = {
        (search, point): _compile(compilers, search.space, point, request.timeout)
        for search in searches
        for point in {search.space.start, *search.reported.keys() - search.study.finished.keys()}
    }
    starts = {search: jobs[search, search.space.start].result() for search in searches}
    if any(report.verdict in FAULTS for report in starts.values()):
        raise StartFailed([fault for report in starts.values() for fault in report.faults])
    for (search, point), job in jobs.items():
        code = job.result().code
        if candidate := search.claim(point):
            candidate.code = code
            candidate.finish(Status.PROPOSED)
    return starts


def _rank(
    request: Request, searches: list[Search], compilers: SessionPool, size: int, timeout: float
) -> dict[Search, list[Point]]:
    """Return each search's shortlist. It is empty unless the work is all in Triton kernels."""

    def build(space: Space, point: Point) -> Future[Built]:
        built: Future[Built] = Future()
        try:
            trial = Trial.of(space, space.source(point), timeout)
        except UsageError:
            built.set_result(Built(None))
            return built
        job = compilers.submit(partial(compile_source, trial=trial))
        return followed_by(job, partial(_built, space))

    pools = [
        Pool(
            search.space.start,
            search.reported,
            Proposer(search.space.axes, search.space.start, search.seed),
            search.is_open,
            search.is_repeat,
            partial(build, search.space),
        )
        for search in searches
    ]
    budget = replace(request.budget, seconds=request.budget.seconds * _RANKING_SHARE)
    found = shortlists(pools, size, len(compilers), lambda: not budget.is_spent(False))
    for search, pool, points in zip(searches, pools, found, strict=True):
        if points:
            counts = f"compiled {len(pool)} candidates, and ranked {len(points)}"
            request.progress(f"{search.space.label}: {counts}")
    return dict(zip(searches, found, strict=True))


def _built(space: Space, report: TrialReport) -> Built:
    costs = [costs_of(one.launches, nearest_gpu(space.tunable.gpu)) for one in report.results]
    terms = [weighted(one) for one in costs if one]
    if report.faults or len(terms) < len(costs):
        return Built(None)
    # Where shapes share a knob, the terms add up to the board's score of their first guesses.
    shares = np.mean([one / one.sum() for one in terms], axis=0)
    return Built(shares * space.score([one.sum() for one in terms]), report.code, report.spills)


def _find_candidates(
    request: Request,
    searches: dict[Search, list[Point]],
    compilers: SessionPool,
    checkers: SessionPool,
    size: int,
    timeout: float,
    starts: dict[Search, TrialReport],
) -> Accepted:
    """Propose, compile and check until each search has `size` candidates, or the budget ends.

    A search takes them from its shortlist while that lasts.
    """
    accepted: Accepted = {search: {} for search in searches}
    compiling: dict[Future[TrialReport], Candidate] = {}
    checking: dict[Future[TrialReport], Candidate] = {}
    while not request.budget.is_spent(before_finals=False):
        # Accepted candidates stay pending until they are written.
        short = [s for s in searches if not s.exhausted and len(s.pending) < size]
        short = [search for search in short if search.study.trials < request.budget.trials]
        if short and len(compiling) <= len(compilers):
            search = min(short, key=lambda search: len(search.pending))
            if candidate := search.next_candidate(searches[search]):
                compiling[_compile(compilers, search.space, candidate.point, timeout)] = candidate
            continue
        if not compiling and not checking:
            break
        for job in wait([*compiling, *checking], 0.2, FIRST_COMPLETED).done:
            if job in checking:
                _after_checking(checking.pop(job), job.result(), accepted, request)
            elif _is_worth_checking(candidate := compiling.pop(job), job.result(), starts):
                space = candidate.search.space
                checking[_check(checkers, space, candidate.point, request)] = candidate
    for candidate in [*compiling.values(), *checking.values()]:
        candidate.search.exhausted = False  # Its point is released, and can be tried again.
    # Pending candidates are in the order of their proposal, whichever check ended first.
    return {s: {one: accepted[s][one] for one in s.pending if one in accepted[s]} for s in searches}


def _after_checking(
    candidate: Candidate, checked: TrialReport, accepted: Accepted, request: Request
) -> None:
    space = candidate.search.space
    named = f"{space.label}: {space.describe(candidate.point)}"
    if checked.verdict == Verdict.FAIL:
        candidate.finish(Status.FAILED, reason=checked.reason)
        request.progress(f"{named} is dropped: {checked.reason}")
    else:
        accepted[candidate.search][candidate] = checked.faults
        request.progress(f"{named}: {checked.verdict}")


def _is_worth_checking(
    candidate: Candidate, built: TrialReport, starts: dict[Search, TrialReport]
) -> bool:
    """Whether a candidate is new, and compiles no worse than the start, which may be unchecked."""
    start = starts[candidate.search]
    is_worse = not {x.code for x in built.faults} <= {x.code for x in start.faults}
    is_repeat = candidate.search.is_repeat(built.code)
    candidate.code = built.code
    if is_worse or (built.spills and not start.spills):
        reason = built.reason if is_worse else "it spills registers"
        candidate.finish(Status.REJECTED, reason=reason)
    elif is_repeat:
        candidate.finish(Status.DUPLICATE)
    return candidate in candidate.search.pending


def _write(request: Request, accepted: Accepted) -> tuple[list[Path], list[Finding]]:
    """Write the variants, each with a new candidate on every shape that has any left.

    Return their paths, and each finding once, after the names of the variants that it is about.
    """
    unfinished = [len(found) for search, found in accepted.items() if not search.exhausted]
    paths = []
    owners: dict[tuple[str, str], tuple[Finding, list[str]]] = {}
    for index in range(min(unfinished, default=max(map(len, accepted.values())))):
        chosen = [list(found)[index] for found in accepted.values() if index < len(found)]
        changes = [change for one in chosen for change in one.search.space.changes(one.point)]
        paths.append(request.start.write(changes, request.out, _NOTES, numbered=True))
        for candidate in chosen:
            candidate.finish(Status.PROPOSED)
            for finding in accepted[candidate.search][candidate]:
                cause = finding.code, _MEASURED.sub("", finding.message)
                owners.setdefault(cause, (finding, []))[1].append(paths[-1].stem)
    findings = [
        replace(finding, message=f"{shortlist(names)}: {finding.message}")
        for finding, names in owners.values()
    ]
    return paths, findings


def _check(
    checkers: SessionPool, space: Space, point: Point, request: Request
) -> Future[TrialReport]:
    trial = Trial.of(space, space.source(point), request.timeout)
    cases = space.cases_reached(point)
    job = checkers.submit(partial(check_source, trial=replace(trial, cases=cases)))
    return followed_by(job, partial(_located, space, point))


def _compile(
    compilers: SessionPool, space: Space, point: Point, timeout: float | None
) -> Future[TrialReport]:
    trial = Trial.of(space, space.source(point), timeout)
    job = compilers.submit(partial(compile_source, trial=trial))
    return followed_by(job, partial(_located, space, point))


def _located(space: Space, point: Point, report: TrialReport) -> TrialReport:
    space.relocate(point, report.results)
    return report
