"""What a worker does with one candidate."""

import json
import os
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import psutil

from harness.cases import Case, format_spec
from harness.errors import UsageError
from harness.evaluate.codes import OUT_OF_MEMORY
from harness.evaluate.pool import SessionPool
from harness.evaluate.records import CaseResult, StopRule
from harness.evaluate.session import Session, measured
from harness.files import content_hash
from harness.findings import Code, Finding, Severity, Verdict, verdict_of
from harness.results.same_code import work_of
from harness.tuning.space import Space
from harness.tuning.tunable import Tunable

EMULATED = Code(
    "tune-emulated",
    Severity.UNCHECKED,
    "The stand-in or an emulated instruction does part of the work, so there is no time to tune.",
    "Use `kettle tune --batch N`, and let the leaderboard time the candidates.",
)

LEAST_TIMEOUT_S = 20
_TRIAL_RULE = StopRule(max_runs=16, wall_s=0.5)
_WORKER_BYTES = 2 << 30
_WORKERS_A_CARD = 16
"""The most compilers for a card. More would outrun it, and a container may see many more cores
than it may use."""


class StartFailed(Exception):
    """The variant that the search starts from does not pass."""

    def __init__(self, findings: list[Finding]) -> None:
        self.findings = findings


@dataclass
class TrialReport:
    """What a worker found when it compiled, checked or timed one source."""

    results: list[CaseResult] = field(default_factory=list)
    elapsed_s: float = 0
    code: str | None = None
    time_ns: float | None = None

    @property
    def faults(self) -> list[Finding]:
        return faults_of(self.results)

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.faults)

    @property
    def reason(self) -> str:
        return "; ".join(f"[{fault.code}] {fault.message[:300]}" for fault in self.faults)

    @property
    def spills(self) -> bool:
        launches = [launch for result in self.results for launch in result.launches]
        return any(launch.compiled and launch.compiled.spills for launch in launches)

    @property
    def allowance_s(self) -> float:
        """How long one call of a candidate may take, if this is the report of the start."""
        return max(LEAST_TIMEOUT_S, 4 * self.elapsed_s)


def faults_of(results: Sequence[CaseResult]) -> list[Finding]:
    return [
        Finding(finding.code, finding.severity, f"{format_spec(result.case)}: {finding.message}")
        for result in results
        for finding in result.findings
        if finding.severity.verdict != Verdict.PASS
    ]


def compiler_pool(tunable: Tunable, jobs: int | None, cards: int = 0) -> SessionPool:
    """Start workers with no GPU. A worker with one finds their builds in the cache on disk."""
    # One core is left for each card's worker, and one for making proposals.
    cores = min(len(os.sched_getaffinity(0)) - cards - 1, _WORKERS_A_CARD * max(cards, 1))
    jobs = jobs or max(1, min(cores, psutil.virtual_memory().available // _WORKER_BYTES))
    sessions = [Session(tunable.problem, tunable.gpu, device="cpu") for _ in range(jobs)]
    for session in sessions:
        session.start("runner")
    return SessionPool(sessions)


def checker_pool(tunable: Tunable, cases: Sequence[Case], most: int) -> SessionPool:
    """Workers that run sources and judge their results, as `kettle eval` would on this machine."""
    needed = _WORKER_BYTES + max(map(tunable.problem.memory_needed, cases))
    count = max(1, min(most, psutil.virtual_memory().available // needed))
    return SessionPool([Session(tunable.problem, tunable.gpu) for _ in range(count)])


def check_source(
    session: Session, space: Space, source: bytes, cases: Sequence[Case], timeout: float | None
) -> TrialReport:
    """Check the result on each case, up to the first that fails."""
    session.timeout = timeout or space.tunable.problem.stage_timeouts[0]
    path, report = session.snapshot(source), TrialReport()
    for case in cases:
        result = session.verify(path, case)
        # The copy's folder will be gone, and would make equal findings look different.
        result.findings = [
            replace(found, message=found.message.replace(str(path), path.name))
            for found in result.findings
        ]
        report.results.append(result)
        if report.verdict == Verdict.FAIL:
            break
    if space.tunable.changes_process:
        session.restart()
    return report


def compile_source(
    session: Session, space: Space, source: bytes, timeout: float | None
) -> TrialReport:
    started = time.monotonic()
    session.timeout = timeout or space.tunable.problem.stage_timeouts[0]
    path = session.snapshot(source)
    report = TrialReport([session.trace(path, case) for case in space.cases])
    if report.verdict == Verdict.PASS:
        report.code = _fingerprint(report.results, space.tunable)
    if space.tunable.changes_process:
        session.restart()
    report.elapsed_s = time.monotonic() - started
    return report


def time_source(
    session: Session, space: Space, source: bytes, timeout: float | None, device: str
) -> TrialReport:
    """Check the result on each case, then time it briefly. Finalists are timed again."""
    started = time.monotonic()
    session.timeout = timeout or space.tunable.problem.stage_timeouts[0]
    report = _check_and_time(session, space, source, device)
    if any(fault.code == OUT_OF_MEMORY.name for fault in report.faults):
        session.restart()  # Earlier candidates may hold the memory.
        report = _check_and_time(session, space, source, device)
    if space.tunable.changes_process:
        session.restart()
    report.elapsed_s = time.monotonic() - started
    return report


def _check_and_time(session: Session, space: Space, source: bytes, device: str) -> TrialReport:
    path, report, medians = session.snapshot(source), TrialReport(), []
    emulated = EMULATED("an emulation does part of its work on this card.")
    for case in space.cases:
        result = session.verify(path, case, calls=1)
        report.results.append(result)
        timing = measured(result, partial(session.time, path, case, _TRIAL_RULE), emulated)
        if not timing:
            return report
        if timing.device != device:
            raise UsageError(
                f"this machine has both {device} and {timing.device}, whose times are never "
                "mixed. Choose cards of one kind with CUDA_VISIBLE_DEVICES."
            )
        medians.append(statistics.median(timing.samples_ns))
    report.time_ns = space.score(medians)
    return report


def _fingerprint(results: Sequence[CaseResult], tunable: Tunable) -> str | None:
    """A hash of the work, equal where `kettle diff` would say "same code".

    It is None if the trace may not show all of the work.
    """
    work: list[object] = []
    for result in results:
        # A user's code may set flags that change what torch does with the same calls.
        if not result.launches or (tunable.is_users_code and result.torch_calls):
            return None
        work.append(result.torch_calls)
        for launch in result.launches:
            if not (own := work_of(launch)):
                return None
            work.append([launch.kind, *own])
    return content_hash(json.dumps(work).encode())
