"""The jobs that take one file through its cases. They run on the host."""

import platform
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Literal, Self

from harness.cases import Case, format_spec, reseeded
from harness.evaluate import codes, unreached
from harness.evaluate.case import NOT_RUN
from harness.evaluate.process.worker import Converse
from harness.evaluate.records import CaseResult, Evaluation, Machine, Timing
from harness.evaluate.saving import Saved, save_case
from harness.evaluate.second_look import SecondLook
from harness.evaluate.session import (
    CallFailed,
    Session,
    add_breakdowns,
    measured,
    name_the_original,
    renamed,
)
from harness.evaluate.stages import Stage
from harness.findings import Finding, Place, Verdict
from harness.gpus import nearest_gpu
from harness.parsing import parse_quietly
from harness.preflight.syntax import NEWER_SYNTAX
from harness.targets import Target

_FOR_ANOTHER_CARD = ("cute-not-run", "cuda-needs-card")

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
    with _Run(target, timeout, progress, finished) as run:
        results = run.each_case(stages, in_one_runner)
        return Evaluation(run.machine, [], results)


def verify(
    target: Target,
    stages: list[Stage],
    timeout: float | None,
    progress: Progress | None = None,
    finished: Finished | None = None,
    fail_fast: bool = False,
    saved: Saved | None = None,
    converse: Converse | None = None,
) -> Evaluation:
    """Judge the results, and time what a GPU ran with the file's own code."""
    with _Verification(target, timeout, progress, finished, fail_fast, saved, converse) as run:
        results = run.verify(stages)
        left = sum(len(stage.cases) for stage in stages) - len(results)
        notes = [codes.STOPPED_EARLY(f"it stopped there, with {left} of the cases not run.")]
        return Evaluation(run.machine, notes if left else run.missed_kernels(stages), results)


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
    with _Run(a, timeout) as left, _Run(b, timeout) as right:
        return list(zip(left.each_case(stages, True), right.each_case(stages, True), strict=True))


@dataclass
class _Run:
    """Takes one file through its stages, and traces each case."""

    target: Target
    timeout: float | None
    progress: Progress | None = None
    finished: Finished | None = None

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._results: list[CaseResult] = []
        self._open_session()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def machine(self) -> Machine | None:
        try:
            return self._session.machine
        except CallFailed:
            return None  # each case has the finding

    def each_case(self, stages: list[Stage], in_one_runner: bool = False) -> list[CaseResult]:
        results, total = self._results, sum(len(stage.cases) for stage in stages)
        for stage in stages:
            if (first := len(results)) and not in_one_runner:
                self._next_stage()
            for case in stage.cases:
                if results and self._stops_before(case):
                    return results
                if self.progress:
                    self.progress(len(results), total, format_spec(case))
                results.append(self._step(case, stage))
                name_the_original(results[-1], self._path, self.target.path)
                if self.finished:
                    self.finished(results[-1])
            stage.enforce_limit(results[first:])
        return results

    def _open_session(self, device: Literal["cpu"] | None = None) -> None:
        target = self.target
        session = Session(target.problem, target.gpu, self.timeout, device)
        self._session, self._path = (
            self._stack.enter_context(session),
            session.upload(target.source),
        )
        self._start_workers()

    def _start_workers(self) -> None:
        self._session.start("runner")

    def _next_stage(self) -> None:
        self._session.next_stage()

    def _step(self, case: Case, stage: Stage) -> CaseResult:
        return self._session.trace(self._path, case)

    def _stops_before(self, case: Case) -> bool:
        return False


@dataclass
class _Verification(_Run):
    """Judges each case, and times it on a GPU."""

    fail_fast: bool = False
    saved: Saved | None = None
    converse: Converse | None = None

    def verify(self, stages: list[Stage]) -> list[CaseResult]:
        self._second_look = self._stack.enter_context(SecondLook(self.target, self.timeout))
        results = self.each_case(stages)
        for result in results:
            if result.uncovered_habit and self._session.has_covered(result.uncovered_habit):
                late = codes.LATE_CALLS.name  # A quicker case has since been followed to the end.
                result.findings = [found for found in result.findings if found.code != late]
        self._look_again()
        add_breakdowns(self._session, self._path, results)
        self._second_look.add_findings()
        return results

    def missed_kernels(self, stages: list[Stage]) -> list[Finding]:
        """Return a note if the board's tests have run, and a ranked case has another kernel."""
        problem, results = self.target.problem, self._results
        tests, ranked = results[: len(problem.tests)], results[len(problem.tests) :]
        if stages[0].cases != problem.tests or stages[0].is_timed:
            return []
        if ranked or not unreached.may_hold_others(self.target.source, tests):
            return unreached.missed_by(tests, ranked, ran=True)
        ends = problem.ranked[:1] + problem.ranked[1:][-1:]
        traced = (self._session.trace(self._path, case) for case in ends)
        return unreached.missed_by(tests, traced, ran=False)

    def _start_workers(self) -> None:
        session = self._session
        session.keeps_calls, session.converse = bool(self.saved), self.converse and self._ask
        session.start("runner")
        session.start("judge")

    def _ask(self, text: str) -> str:
        assert self.converse
        return self.converse(renamed(text, self._path, self.target.path))

    def _next_stage(self) -> None:
        self._look_again()
        self._session.next_stage()

    def _look_again(self) -> None:
        if (machine := self.machine) and machine.kind != "cpu":
            self._second_look.begin(self._results)

    def _step(self, case: Case, stage: Stage) -> CaseResult:
        result = self._session.verify(self._path, case, stage.calls, stage.is_ranked)
        if self._needs_the_cpu(result):
            self._session.close()
            self._open_session("cpu")
            for earlier in self._results:
                earlier.timing = None  # The run will be recorded as the CPU's.
            result = self._session.verify(self._path, case, stage.calls, stage.is_ranked)
        if stage.is_timed:
            self._add_timing(result, stage)
        if self.saved:
            save_case(self._session, len(self._results), result, self.saved)
        return result

    def _needs_the_cpu(self, result: CaseResult) -> bool:
        """Whether the file has source for another card, which only a CPU can run here."""
        if any(found.code in _FOR_ANOTHER_CARD for found in result.findings):
            return (machine := self.machine) is not None and machine.kind != "cpu"
        if not any(found.code in NOT_RUN for found in result.findings):
            return False
        other_kind = "nvidia" if nearest_gpu(self.target.gpu).vendor == "amd" else "rocm"
        return (machine := self.machine) is not None and machine.kind == other_kind

    def _add_timing(self, result: CaseResult, stage: Stage) -> None:
        if not (timing := measured(result, lambda: self._time(result.case, stage))):
            return
        # The runner's own checks of its samples are no judge's, so one more call gets that.
        case = reseeded(result.case, 100)
        later = self._session.verify(self._path, case, calls=1) if stage.calls > 1 else result
        if later.verdict == Verdict.PASS:
            result.timing = timing
        else:
            result.add(*later.findings)
            result.mismatched = later.mismatched

    def _time(self, case: Case, stage: Stage) -> Timing:
        self._second_look.wait()  # Busy cores would slow the host, whose time counts.
        timing = self._session.time(self._path, case, ranked=stage.is_ranked)
        gpu_ns = self._session.time_gpu_alone(self._path, case, stage.is_ranked)
        # A board with a warm cache, or with no events around each call, may read less.
        return replace(timing, gpu_ns=gpu_ns and min(gpu_ns, timing.mean_ns))

    def _stops_before(self, case: Case) -> bool:
        last, session = self._results[-1], self._session
        if any(x.verdict == Verdict.FAIL for x in self._results) and session.is_slow(case):
            return True
        has_stopped = self.converse and any(x.code == codes.BREAKPOINT.name for x in last.findings)
        return bool(has_stopped) or (self.fail_fast and last.verdict == Verdict.FAIL)
