"""The jobs that take one file through its cases. They run on the host."""

import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from harness.cases import Case, format_spec, reseeded
from harness.evaluate import codes
from harness.evaluate.records import CaseResult, Evaluation, Machine, Timing
from harness.evaluate.second_look import look_again
from harness.evaluate.session import (
    CallFailed,
    Session,
    add_breakdowns,
    measured,
    name_the_original,
)
from harness.evaluate.stages import Stage
from harness.findings import Finding, Place, Verdict
from harness.parsing import parse_quietly
from harness.preflight.syntax import NEWER_SYNTAX
from harness.targets import Target

Progress = Callable[[int, int, str], None]
"""Told how many cases are done, of how many, and which one is next."""
Finished = Callable[[CaseResult], None]
"""Given each case as it ends. A later step may still add to its findings."""


def trace(
    target: Target,
    stages: list[Stage],
    timeout: float | None,
    in_one_runner: bool = True,
    progress: Progress | None = None,
    finished: Finished | None = None,
) -> Evaluation:
    """Compile every launch. No kernel runs."""
    with Session(target.problem, target.gpu, timeout) as session:
        results = _Run(session, target, progress, finished).trace(stages, in_one_runner)
        return Evaluation(_machine(session), [], results)


def verify(
    target: Target,
    stages: list[Stage],
    timeout: float | None,
    progress: Progress | None = None,
    finished: Finished | None = None,
) -> Evaluation:
    """Judge the results, and time what a GPU ran with the file's own code."""
    with Session(target.problem, target.gpu, timeout) as session:
        session.start("runner")
        results = _Run(session, target, progress, finished).verify(stages)
        machine = _machine(session)
    if machine and machine.kind != "cpu":
        look_again(target, results, timeout)
    return Evaluation(machine, [], results)


def newer_syntax(target: Target) -> list[Finding]:
    """Return a finding if this Python cannot parse a file that the board's can."""
    try:
        parse_quietly(target.source.decode("utf-8-sig"))
    except SyntaxError as error:
        place = Place(target.path.name, error.lineno or 1)
        local = f"the host has Python {platform.python_version()}"
        return [NEWER_SYNTAX(f"{place} is valid in the board's Python, but {local}.", place)]
    return []


def trace_side_by_side(
    a: Target, b: Target, stages: list[Stage], timeout: float | None
) -> list[tuple[CaseResult, CaseResult]]:
    """Trace both targets, each in its own runner so that neither sees the other's flags."""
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
    finished: Finished | None = None

    def trace(self, stages: list[Stage], in_one_runner: bool = True) -> list[CaseResult]:
        return self._each_case(
            stages, lambda path, case, _: self.session.trace(path, case), in_one_runner
        )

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
                if self.finished:
                    self.finished(results[-1])
            stage.enforce_limit(results[len(results) - len(stage.cases) :])
        add_breakdowns(self.session, path, results)
        return results

    def _verify_and_time(self, path: Path, case: Case, stage: Stage) -> CaseResult:
        session = self.session
        result = session.verify(path, case, stage.calls)
        timing = measured(result, lambda: self._time(path, case, stage)) if stage.is_timed else None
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

    def _time(self, path: Path, case: Case, stage: Stage) -> Timing:
        timing = self.session.time(path, case, ranked=stage.is_ranked)
        gpu_ns = self.session.time_gpu_alone(path, case, stage.is_ranked)
        # A board with a warm cache, or with no events around each call, may read less.
        return replace(timing, gpu_ns=gpu_ns and min(gpu_ns, timing.mean_ns))


def _machine(session: Session) -> Machine | None:
    try:
        return session.machine
    except CallFailed:
        return None  # each case has the finding
