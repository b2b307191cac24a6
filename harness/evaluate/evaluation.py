"""`kettle check` and `kettle eval`: every case of one target, and the rules about the file."""

import statistics
from collections.abc import Callable
from pathlib import Path

from harness.cases import Case, format_spec
from harness.errors import UsageError
from harness.evaluate.case import reseeded
from harness.evaluate.codes import LOCAL_ONLY, NOT_TIMED, OTHER_TRITON
from harness.evaluate.difference import idle_changes
from harness.evaluate.records import CaseResult, Evaluation, Machine
from harness.evaluate.session import CallFailed, Session, measured, name_the_original
from harness.findings import Finding, Verdict
from harness.gpus import nearest_gpu
from harness.offtarget.compat import release_of
from harness.preflight.shape_tables import unreached_entries
from harness.preflight.size import too_large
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
    if excess := too_large(target):
        return Evaluation(None, [excess], [])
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
    if excess := too_large(target):
        return Evaluation(None, [excess], [])
    timed = cases or target.problem.benchmarks

    def verify_and_time(path: Path, case: Case) -> CaseResult:
        result = session.verify(path, case)
        if case in timed:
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
    """Trace both targets, each in its own runner so that neither sees the other's flags."""
    if excess := too_large(a) or too_large(b):
        raise UsageError(excess.message)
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
    findings += idle_changes(session, target, results) + _other_triton(target, machine, results)
    return Evaluation(machine, findings, results)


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
        name_the_original(result, path, target.path)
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


def _other_triton(
    target: Target, machine: Machine | None, results: list[CaseResult]
) -> list[Finding]:
    versions = machine.versions if machine else {}
    local, boards = (
        versions.get("triton") or versions.get("triton-rocm"),
        nearest_gpu(target.gpu).triton,
    )
    used = any(launch.kind == "triton" for result in results for launch in result.launches)
    if not used or not local or target.local_only or release_of(local) == boards:
        return []
    return [OTHER_TRITON(f"Triton {local} compiled these kernels. The board has Triton {boards}.")]


def _time(session: Session, path: Path, result: CaseResult) -> None:
    if not (timing := measured(result, lambda: session.time(path, result.case))):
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
