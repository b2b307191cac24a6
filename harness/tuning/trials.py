"""The jobs that a host's workers do with one candidate."""

import contextlib
import json
import statistics
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from harness.cases import Case, format_spec
from harness.errors import UsageError
from harness.evaluate.codes import OUT_OF_MEMORY
from harness.evaluate.records import CaseResult, StopRule, Timing
from harness.evaluate.session import CallFailed, Session, measured
from harness.files import content_hash
from harness.findings import Code, Finding, Place, Severity, Verdict, verdict_of
from harness.results.same_code import work_of
from harness.tuning.space import Space

EMULATED = Code(
    "tune-emulated",
    Severity.UNCHECKED,
    "The stand-in or an emulated instruction does part of the work, so there is no time to tune.",
    "Use `kettle tune --batch N`, and let the leaderboard time the candidates.",
)

LEAST_TIMEOUT_S = 20
BRIEFLY = StopRule(max_runs=16, wall_s=0.5)
_TRIMMED = 0.1
"""The share of the samples that is left out at each end, so that one hiccup does not decide."""


class StartFailed(Exception):
    """The variant that the search starts from does not pass."""

    def __init__(self, findings: list[Finding]) -> None:
        self.findings = findings


@dataclass(frozen=True)
class Trial:
    """One source, with all that a worker must know to try it."""

    source: bytes
    cases: list[Case]
    timeout: float | None
    changes_process: bool
    is_users_code: bool

    @classmethod
    def of(cls, space: Space, source: bytes, timeout: float | None) -> "Trial":
        tunable = space.tunable
        return cls(source, space.cases, timeout, tunable.changes_process, tunable.is_users_code)


@dataclass
class TrialReport:
    """What a worker found when it compiled, checked or timed one source."""

    results: list[CaseResult] = field(default_factory=list)
    elapsed_s: float = 0
    code: str | None = None
    times_ns: list[float] | None = None
    """One for each case, if all were timed."""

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
        replace(finding, message=f"{format_spec(result.case)}: {finding.message}")
        for result in results
        for finding in result.findings
        if finding.severity.verdict != Verdict.PASS
    ]


def check_source(session: Session, trial: Trial) -> TrialReport:
    """Check the result on each case, up to the first that fails."""
    session.repeats_large_cases = False  # A candidate is for a benchmark run, which does the same.
    with _trying(session, trial) as (path, report):
        for case in trial.cases:
            report.results.append(session.verify(path, case))
            if report.verdict == Verdict.FAIL:
                break
    return report


def compile_source(session: Session, trial: Trial) -> TrialReport:
    with _trying(session, trial) as (path, report):
        report.results = [session.trace(path, case) for case in trial.cases]
        if report.verdict == Verdict.PASS:
            report.code = _fingerprint(report.results, trial)
    return report


def time_source(
    session: Session, trial: Trial, device: str, rule: StopRule = BRIEFLY
) -> TrialReport:
    """Check the result on each case, then time it briefly. Finalists are timed again."""
    report = _check_and_time(session, trial, device, rule)
    if any(fault.code == OUT_OF_MEMORY.name for fault in report.faults):
        session.restart()  # Earlier candidates may hold the memory.
        report = _check_and_time(session, trial, device, rule)
    return report


def race_sources(
    session: Session, sources: list[bytes], cases: list[Case], rounds: int
) -> list[list[float]] | None:
    """Return each source's time on each case, taken in turns.

    None if the race broke down, or if their flags differ, of which a process has only one set.
    """
    session.timeout = session.problem.stage_timeouts[0]
    paths = list(map(session.snapshot, sources))
    try:
        if len({session.load(path).settings for path in paths}) > 1:
            return None
        races = [session.race(paths, case, rounds) for case in cases]
    except CallFailed:
        return None
    return [list(map(_trimmed_mean, lane)) for lane in zip(*races, strict=True)]


@contextlib.contextmanager
def _trying(session: Session, trial: Trial) -> Iterator[tuple[Path, TrialReport]]:
    started, report = time.monotonic(), TrialReport()
    session.timeout = trial.timeout or session.problem.stage_timeouts[0]
    path = session.snapshot(trial.source)
    yield path, report
    if trial.changes_process:
        session.restart()
    for result in report.results:
        result.findings = [_without_folder(found, path) for found in result.findings]
    report.elapsed_s = time.monotonic() - started


def _without_folder(finding: Finding, path: Path) -> Finding:
    """The copy's folder will be gone, and would make equal findings look different."""
    moved = finding.relocated(lambda x: Place(path.name, x.line) if x.file == str(path) else x)
    return replace(moved, message=moved.message.replace(str(path), path.name))


def _check_and_time(session: Session, trial: Trial, device: str, rule: StopRule) -> TrialReport:
    emulated, times_ns = EMULATED("an emulation does part of its work on this card."), []
    with _trying(session, trial) as (path, report):
        for case in trial.cases:
            result = session.verify(path, case, calls=1)
            result.launches = []  # Their code is large, and the compiler's report has it.
            report.results.append(result)
            if not (timing := measured(result, partial(session.time, path, case, rule), emulated)):
                return report
            if timing.device != device:
                raise UsageError(
                    f"this machine has both {device} and {timing.device}, whose times are never "
                    "mixed. Choose cards of one kind with CUDA_VISIBLE_DEVICES."
                )
            times_ns.append(_trimmed_mean(timing))
        report.times_ns = times_ns
    return report


def _trimmed_mean(timing: Timing) -> float:
    samples = sorted(timing.samples_ns)
    cut = round(_TRIMMED * len(samples))
    return statistics.fmean(samples[cut : len(samples) - cut])


def _fingerprint(results: Sequence[CaseResult], trial: Trial) -> str | None:
    """A hash of the work, equal where `kettle diff` would say "same code".

    It is None if the trace may not show all of the work.
    """
    work: list[object] = []
    for result in results:
        # A user's code may set flags that change what torch does with the same calls.
        if not result.launches or (trial.is_users_code and result.torch_calls):
            return None
        work.append(result.torch_calls)
        for launch in result.launches:
            if not (own := work_of(launch)):
                return None
            work.append([launch.kind, *own])
    return content_hash(json.dumps(work).encode())
