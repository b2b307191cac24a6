"""`kettle check` and `kettle eval`: every case of one target, and the rules about the file."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.cases import Case, format_spec
from harness.errors import UsageError
from harness.evaluate import codes
from harness.evaluate.case import reseeded
from harness.evaluate.difference import idle_changes
from harness.evaluate.records import CaseResult, Evaluation, Machine
from harness.evaluate.second_look import look_again
from harness.evaluate.session import (
    CallFailed,
    Session,
    add_breakdowns,
    measured,
    name_the_original,
)
from harness.evaluate.stages import Stage, UploadMode, plan
from harness.evaluate.trouble import trouble_in
from harness.findings import Finding, Verdict
from harness.offtarget.compat import release_of
from harness.preflight.shape_tables import unreached_entries
from harness.preflight.size import too_large
from harness.preflight.syntax import NEWER_SYNTAX
from harness.preflight.upload import check_upload
from harness.runners import image_of
from harness.targets import Target

Progress = Callable[[int, int, str], None]
"""Told how many cases are done, of how many, and which one is next."""


def check(
    target: Target,
    cases: list[Case] | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
) -> Evaluation:
    """Apply the upload rules and compile every launch. No kernel runs."""
    stages = plan(target.problem, cases)
    return _evaluation(
        target, timeout, lambda session: _Run(session, target, progress).check(stages)
    )


def evaluate(
    target: Target,
    cases: list[Case] | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
    mode: UploadMode | None = None,
) -> Evaluation:
    """Do all that `check` does, judge the results, and time what a GPU ran with its own code."""
    stages = plan(target.problem, cases, mode)
    evaluation = _evaluation(
        target, timeout, lambda session: _Run(session, target, progress).verify(stages)
    )
    if evaluation.machine and evaluation.machine.kind != "cpu":
        look_again(target, evaluation.cases, timeout)
    timed = [case for stage in stages if stage.is_timed for case in stage.cases]
    if timed and evaluation.verdict == Verdict.PASS:
        _sum_up_times(evaluation, timed)
    return evaluation


def trace_side_by_side(
    a: Target, b: Target, cases: list[Case] | None, timeout: float | None
) -> list[tuple[CaseResult, CaseResult]]:
    """Trace both targets, each in its own runner so that neither sees the other's flags."""
    if obstacle := too_large(a) or too_large(b) or _unsupported(a):
        raise UsageError(obstacle.message)
    stages = plan(a.problem, cases)
    with Session(a.problem, a.gpu, timeout) as left, Session(b.problem, b.gpu, timeout) as right:
        right.start("runner")
        first, second = _Run(left, a).trace(stages), _Run(right, b).trace(stages)
        return list(zip(first, second, strict=True))


@dataclass
class _Run:
    """Takes one file through its stages."""

    session: Session
    target: Target
    progress: Progress | None = None

    def trace(self, stages: list[Stage], in_one_runner: bool = True) -> list[CaseResult]:
        return self._each_case(
            stages, lambda path, case, _: self.session.trace(path, case), in_one_runner
        )

    def check(self, stages: list[Stage]) -> list[CaseResult]:
        # A rendered file carries nothing from shape to shape, and a second runner takes seconds.
        return self.trace(stages, in_one_runner=bool(self.target.variant))

    def verify(self, stages: list[Stage]) -> list[CaseResult]:
        results = self._each_case(stages, self._verify_and_time)
        for result in results:
            if result.uncovered_habit and self.session.has_covered(result.uncovered_habit):
                late = codes.LATE_CALLS.name  # A quicker case has since been followed to the end.
                result.findings = [found for found in result.findings if found.code != late]
        return results

    def _each_case(
        self,
        stages: list[Stage],
        step: Callable[[Path, Case, Stage], CaseResult],
        in_one_runner: bool = False,
    ) -> list[CaseResult]:
        path = self.session.snapshot(self.target.source)
        results: list[CaseResult] = []
        total = sum(len(stage.cases) for stage in stages)
        for stage in stages:
            if results and not in_one_runner:
                self.session.next_stage()
            for case in stage.cases:
                if self.progress:
                    self.progress(len(results), total, format_spec(case))
                results.append(step(path, case, stage))
                name_the_original(results[-1], path, self.target.path)
            stage.enforce_limit(results[len(results) - len(stage.cases) :])
        add_breakdowns(self.session, path, results)
        return results

    def _verify_and_time(self, path: Path, case: Case, stage: Stage) -> CaseResult:
        session = self.session
        result = session.verify(path, case, stage.calls)
        timing = measured(result, lambda: session.time(path, case)) if stage.is_timed else None
        if not timing:
            return result
        # The ranked run checks every call, so a fault that needs many calls to show must fail too.
        later = session.verify(path, reseeded(case, 100), calls=1) if stage.calls > 1 else result
        if later.verdict == Verdict.PASS:
            result.timing = timing
        else:
            result.add(*later.findings)
            result.mismatched = later.mismatched
        return result


def _evaluation(
    target: Target, timeout: float | None, run: Callable[[Session], list[CaseResult]]
) -> Evaluation:
    """Apply the rules about the file, then `run` its cases unless those rule that out."""
    if excess := too_large(target):
        return Evaluation(None, [excess], [])
    if reason := _unsupported(target):
        return Evaluation(None, [*_file_findings(target), reason], [])
    findings = []
    try:
        with Session(target.problem, target.gpu, timeout) as session:
            session.start("runner")
            findings = _file_findings(target)
            if any(finding.code == NEWER_SYNTAX.name for finding in findings):
                return Evaluation(None, findings, [])
            results = run(session)
            machine = _machine(session)
            findings += idle_changes(session, target, results)
    except OSError as error:
        if not (trouble := trouble_in(str(error), f"Kettle cannot go on: {error}.")):
            raise
        return Evaluation(None, [*findings, trouble], [])
    return Evaluation(machine, findings + _other_triton(target, machine, results), results)


def _unsupported(target: Target) -> Finding | None:
    reason = target.problem.rules.unsupported
    return codes.CANNOT_RUN(f"{reason}.") if reason else None


def _file_findings(target: Target) -> list[Finding]:
    if target.variant:
        findings = target.variant.remarks()
    else:
        findings = unreached_entries(target.path.name, target.source, target.problem)
    if target.problem.has_unknown_evaluator:
        findings.append(
            codes.UNKNOWN_EVALUATOR(f"{target.problem.name} has an eval.py of its own.")
        )
    if target.local_only:
        reason = f"{target.problem.name} has no {target.gpu}"
        return [codes.LOCAL_ONLY(f"{reason}, so the upload rules were skipped."), *findings]
    return [*check_upload(target), *findings]


def _sum_up_times(evaluation: Evaluation, timed: list[Case]) -> None:
    timings = [result.timing for result in evaluation.cases[-len(timed) :]]
    if means := [timing.mean_ns for timing in timings if timing and all(timings)]:
        evaluation.geomean_ns = statistics.geometric_mean(means)
    elif evaluation.machine and evaluation.machine.kind == "cpu":
        evaluation.findings.append(codes.NOT_TIMED("there is no GPU here, so nothing was timed."))
    else:
        reason = "a stand-in did part of the work"
        evaluation.findings.append(codes.NOT_TIMED(f"no time is given for cases where {reason}."))


def _other_triton(
    target: Target, machine: Machine | None, results: list[CaseResult]
) -> list[Finding]:
    versions = machine.versions if machine else {}
    local, boards = (
        versions.get("triton") or versions.get("triton-rocm"),
        image_of(target.gpu).triton,
    )
    used = any(launch.kind == "triton" for result in results for launch in result.launches)
    if not used or not local or target.local_only or release_of(local) == boards:
        return []
    return [codes.OTHER_TRITON(f"Triton {local} compiled these kernels. The board has {boards}.")]


def _machine(session: Session) -> Machine | None:
    try:
        return session.machine
    except CallFailed:
        return None  # each case has the finding
