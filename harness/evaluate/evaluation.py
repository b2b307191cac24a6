"""`kettle check` and `kettle eval`: every case of one target, and the rules about the file."""

import statistics
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from harness.cases import Case, format_spec
from harness.evaluate.case import reseeded
from harness.evaluate.codes import LOCAL_ONLY, NOT_TIMED
from harness.evaluate.difference import idle_changes
from harness.evaluate.records import CaseResult, Evaluation, Machine
from harness.evaluate.session import CallFailed, Session
from harness.findings import Finding, Verdict
from harness.preflight.shape_tables import unreached_entries
from harness.preflight.upload import check_upload
from harness.targets import Target

Progress = Callable[[int, int, str], None]
"""Told how many cases are done, of how many, and which one is next."""
Step = Callable[[Path, Case], CaseResult]


def check(
    target: Target,
    cases: list[Case] | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Apply the upload rules and compile every launch. No kernel runs."""
    with Session(target.problem, target.gpu, timeout) as session:
        # A rendered file carries nothing from shape to shape, and a second runner takes seconds.
        staged = not target.variant
        return _each_case(session, target, cases, progress, session.trace, staged)


def evaluate(
    target: Target,
    cases: list[Case] | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """All of `check`, then correctness, and timing where a GPU ran the submission's own code."""
    timed = cases or target.problem.benchmarks

    def verify_and_time(path: Path, case: Case) -> CaseResult:
        result = session.verify(path, case)
        can_be_timed = result.verdict == Verdict.PASS and not result.emulated
        if case in timed and can_be_timed and not session.on_cpu:
            _time(session, path, result)
        return result

    with Session(target.problem, target.gpu, timeout) as session:
        session.start("judge")
        evaluation = _each_case(session, target, cases, progress, verify_and_time, staged=True)
    if evaluation.verdict == Verdict.PASS:
        timings = [result.timing for result in evaluation.cases if result.case in timed]
        if means := [timing.mean_ns for timing in timings if timing and all(timings)]:
            evaluation.geomean_ns = statistics.geometric_mean(means)
        elif evaluation.machine and evaluation.machine.kind == "cpu":
            evaluation.findings.append(NOT_TIMED("there is no GPU here, so nothing was timed."))
        else:
            reason = "the aiter stand-in did part of the work"
            evaluation.findings.append(NOT_TIMED(f"no time is given for cases where {reason}."))
    return evaluation


def trace_side_by_side(
    a: Target, b: Target, cases: list[Case] | None, timeout: float | None
) -> list[tuple[CaseResult, CaseResult]]:
    """Each in a runner of its own, so that neither sees the other's flags."""
    with Session(a.problem, a.gpu, timeout) as left, Session(b.problem, b.gpu, timeout) as right:
        right.start("runner")
        first = _results(left, a, cases, None, left.trace)
        return list(zip(first, _results(right, b, cases, None, right.trace), strict=True))


def _each_case(
    session: Session,
    target: Target,
    cases: list[Case] | None,
    progress: Progress | None,
    step: Step,
    staged: bool,
) -> Evaluation:
    session.start("runner")
    findings = _file_findings(target)
    results = _results(session, target, cases, progress, step, staged)
    machine = _machine(session)
    return Evaluation(machine, findings + idle_changes(session, target, results), results)


def _results(
    session: Session,
    target: Target,
    cases: list[Case] | None,
    progress: Progress | None,
    step: Step,
    staged: bool = False,
) -> list[CaseResult]:
    path = session.snapshot(target.source)
    first_benchmark = len(target.problem.tests) if staged and not cases else None
    cases = cases or target.problem.cases
    results = []
    for done, case in enumerate(cases):
        if progress:
            progress(done, len(cases), format_spec(case))
        if done == first_benchmark:
            session.next_stage()
        result = step(path, case)
        result.findings = [_relocated(found, path, target.path) for found in result.findings]
        result.printed = result.printed.replace(str(path), str(target.path))
        results.append(result)
    return results


def _file_findings(target: Target) -> list[Finding]:
    if target.variant:
        findings = target.variant.remarks()
    else:
        findings = unreached_entries(target.path.name, target.source, target.problem)
    if target.local_only:
        reason = f"{target.problem.name} has no {target.gpu}"
        return [LOCAL_ONLY(f"{reason}, so the upload rules were skipped."), *findings]
    return [*check_upload(target), *findings]


def _time(session: Session, path: Path, result: CaseResult) -> None:
    try:
        timing = session.time(path, result.case)
    except CallFailed as failure:
        result.findings.append(failure.finding)
        return
    # The ranked run checks every call, so a fault that needs many calls to show must fail too.
    afterwards = session.verify(path, reseeded(result.case, 100), calls=1)
    if afterwards.verdict == Verdict.PASS:
        result.timing = timing
    else:
        result.findings += [found for found in afterwards.findings if found not in result.findings]
        result.mismatched = afterwards.mismatched


def _machine(session: Session) -> Machine | None:
    try:
        return session.machine
    except CallFailed:
        return None  # each case has the finding


def _relocated(finding: Finding, snapshot: Path, original: Path) -> Finding:
    message = finding.message.replace(str(snapshot), str(original))
    return replace(finding, message=message.replace(f"{snapshot.name}:", f"{original.name}:"))
