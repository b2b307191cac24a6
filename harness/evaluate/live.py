"""Time several files against each other on one GPU.

A run is one process with one file in it. So a file's environment and patches apply to it alone,
and the spread between its runs includes all that differs from one process to the next.
"""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product, zip_longest
from pathlib import Path

from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError
from harness.evaluate.hosts.base import Host, HostLost
from harness.evaluate.pool import SessionPool
from harness.evaluate.records import CaseResult, Evaluation, Machine, Timing
from harness.evaluate.session import CallFailed, Session, measured, name_the_original
from harness.findings import Finding, Verdict
from harness.problems.base import Problem
from harness.targets import Target

RUNS = 5
BURSTS = 2
BURST_SAMPLES = 12
MOST_AT_ONCE = 10
_SMALL_CASE_BYTES = 1 << 30


@dataclass
class LiveRun:
    pool: SessionPool
    """Of one session."""
    path: Path
    results: list[CaseResult] = field(default_factory=list)


@dataclass(frozen=True)
class Measured:
    target: Target
    machine: Machine
    runs: list[list[CaseResult]] = field(default_factory=list)
    loss: Finding | None = None
    """Why the host did not finish."""

    @property
    def evaluation(self) -> Evaluation:
        """All the runs as one: they share an hour, so the ledger must not count them apart."""
        by_case = (list(filter(None, results)) for results in zip_longest(*self.runs))
        findings = [self.loss] if self.loss else []
        return Evaluation(self.machine, findings, [_pooled(results) for results in by_case])


def local_machine(problem: Problem) -> Machine:
    with Session(problem, problem.gpus[0]) as session:
        try:
            return session.machine
        except CallFailed as failure:
            raise UsageError(f"no worker can start on this machine: {failure}") from None


def measure(
    targets: Sequence[Target],
    cases: Sequence[Case],
    machine: Machine,
    host: Host,
    timeout: float | None = None,
    runs: int = RUNS,
    progress: Callable[[str], None] | None = None,
) -> list[Measured]:
    """Have a host check and time the files. If it is lost, the cases that it finished are kept."""
    files = [Measured(target, machine) for target in targets]

    def keep(file: int, run: int, result: CaseResult) -> None:
        files[file].runs.extend([] for _ in range(len(files[file].runs), run + 1))
        result.findings = list(map(targets[file].relocated, result.findings))
        files[file].runs[run].append(result)

    try:
        host.run(run_in_waves, targets, cases, runs, timeout, keep, progress)
    except HostLost as loss:
        return [replace(one, loss=loss.finding) for one in files]
    return files


def run_in_waves(
    targets: Sequence[Target],
    cases: Sequence[Case],
    runs: int,
    timeout: float | None,
    finished: Callable[[int, int, CaseResult], None],
    progress: Callable[[str], None] | None,
) -> None:
    """Check each file on each case in each run, then time it. The first failure ends it all.

    `finished` is given the numbers of the file and of the run, with each result.
    """
    together = _runs_at_once(targets, cases)
    for first in range(0, runs, together):
        lanes = list(product(range(first, min(first + together, runs)), range(len(targets))))
        with ExitStack() as stack:
            wave = [start_run(stack, targets[file], timeout) for _, file in lanes]
            for case in cases:
                if progress:
                    progress(f"run {first + 1} of {runs}, {format_spec(shape_of(case))}")
                verify_each(wave, case)
                if all(run.results[-1].verdict != Verdict.FAIL for run in wave):
                    time_in_turns(wave, case)
                for (number, file), run in zip(lanes, wave, strict=True):
                    name_the_original(run.results[-1], run.path, targets[file].path)
                    finished(file, number, run.results[-1])
                if any(run.results[-1].verdict == Verdict.FAIL for run in wave):
                    return


def verify_each(wave: Sequence[LiveRun], case: Case) -> None:
    jobs = [run.pool.submit(partial(Session.verify, path=run.path, case=case)) for run in wave]
    for run, job in zip(wave, jobs, strict=True):
        run.results.append(job.result())


def time_in_turns(wave: Sequence[LiveRun], case: Case) -> None:
    """Give each run's last result a timing. Turns go forth and back, which cancels steady drift."""
    for burst in range(BURSTS):
        for run in reversed(wave) if burst % 2 else wave:
            result = run.results[-1]
            timing = measured(result, partial(_burst, run, case))
            result.timing = timing and Timing.joined([*filter(None, [result.timing]), timing])


def _burst(run: LiveRun, case: Case) -> Timing:
    race = partial(Session.race, paths=[run.path], case=case, rounds=BURST_SAMPLES)
    return run.pool.submit(race).result()[0]


def start_run(stack: ExitStack, target: Target, timeout: float | None) -> LiveRun:
    session = Session(target.problem, target.gpu, timeout)
    session.start("runner")
    session.start("judge")
    return LiveRun(stack.enter_context(SessionPool([session])), session.snapshot(target.source))


def _runs_at_once(targets: Sequence[Target], cases: Sequence[Case]) -> int:
    """How many runs of each file start together. Each holds a core at first, and its inputs."""
    needs = [targets[0].problem.memory_needed(case) for case in cases]
    if not all(0 < needed <= _SMALL_CASE_BYTES for needed in needs):  # 0 means unknown
        return 1
    return max(1, min(MOST_AT_ONCE, len(os.sched_getaffinity(0))) // len(targets))


def _pooled(results: Sequence[CaseResult]) -> CaseResult:
    worst = max(results, key=lambda result: list(Verdict).index(result.verdict))
    timings = [result.timing for result in results if result.timing]
    return replace(worst, timing=Timing.joined(timings) if len(timings) == len(results) else None)
