"""After a run on a GPU, put its kernels through the CPU's checks: a race can go right by luck."""

import os
from concurrent import futures
from concurrent.futures import Future
from functools import partial
from typing import Self

from harness.cases import Case, format_spec
from harness.emulate.checks.sampling import SAMPLED
from harness.evaluate.codes import CRASH, EXCEPTION, MISMATCH, RACES_NOT_CHECKED, TIMEOUT
from harness.evaluate.pool import SessionPool
from harness.evaluate.records import CaseResult
from harness.evaluate.session import Session, name_the_original
from harness.findings import Code, Severity, Verdict
from harness.targets import Target

RACES_SAMPLED = Code(
    "races-sampled",
    Severity.NOTE,
    "The results were right on the GPU, and a CPU found no race in a sample of a kernel's blocks.",
    "For a search of all blocks, evaluate a smaller `--case` that launches the same kernel.",
)

_MOST_SESSIONS = 4
_THE_GPU_KNOWS_BETTER = (MISMATCH.name, EXCEPTION.name, CRASH.name, TIMEOUT.name)


class SecondLook:
    """Runs the smallest case of each distinct kernel on the CPU, while the GPU's work goes on."""

    def __init__(self, target: Target, timeout: float | None) -> None:
        self._target, self._timeout = target, timeout
        self._pool: SessionPool | None = None
        self._kernels: set[tuple] = set()
        self._jobs: dict[str, tuple[Future[CaseResult], CaseResult]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._pool is not None:
            self._pool.__exit__(*error)

    def begin(self, results: list[CaseResult]) -> None:
        """Start on the kernels that are new, among the cases that passed."""
        for result in sorted(results, key=lambda one: sum(x.tensor_bytes for x in one.launches)):
            if result.verdict == Verdict.PASS and (new := _kernels_of(result) - self._kernels):
                self._kernels |= new
                case = self._target.problem.smaller_case(result.case) or result.case
                if format_spec(case) not in self._jobs:
                    self._jobs[format_spec(case)] = self._submit(case), result

    def wait(self) -> None:
        futures.wait([job for job, _ in self._jobs.values()])

    def add_findings(self) -> None:
        """Wait, and add to the results what the CPU has found."""
        for job, result in self._jobs.values():
            _merge(job.result(), result)

    def _submit(self, case: Case) -> Future[CaseResult]:
        target = self._target
        if self._pool is None:
            count = min(_MOST_SESSIONS, max(1, len(os.sched_getaffinity(0)) // 2))
            self._pool = SessionPool(
                [Session(target.problem, target.gpu, self._timeout, "cpu") for _ in range(count)]
            )
        return self._pool.submit(partial(_on_cpu, target, case))


def _kernels_of(result: CaseResult) -> set[tuple]:
    """Return what may hide a race. A kernel counts anew for each axis that its grid uses."""
    kernels: set[tuple] = {
        (launch.compiled.code_hash, tuple(size > 1 for size in launch.grid or ()))
        for launch in result.launches
        if launch.compiled
    }
    return kernels | {("a copy",)} if result.copies_without_waiting else kernels


def _on_cpu(target: Target, case: Case, session: Session) -> CaseResult:
    path = session.snapshot(target.source)
    result = session.verify(path, case, calls=1)
    name_the_original(result, path, target.path)
    return result


def _merge(on_cpu: CaseResult, result: CaseResult) -> None:
    obstacles = [one for one in on_cpu.findings if one.severity.verdict != Verdict.PASS]
    faults = [
        one
        for one in obstacles
        if one.severity == Severity.ERROR
        # The GPU has judged only one order, and only the winner of each search.
        and (one.code not in _THE_GPU_KNOWS_BETTER or one.by_luck)
    ]
    if faults:
        result.findings += faults
        result.timing = None
    elif obstacles and all(one.code == SAMPLED.name for one in obstacles):
        result.findings.append(RACES_SAMPLED(obstacles[0].message, *obstacles[0].places))
    elif gaps := [one for one in obstacles if one.code != MISMATCH.name]:
        result.findings.append(
            RACES_NOT_CHECKED(f"a CPU cannot follow it: {gaps[0].message}", *gaps[0].places)
        )
