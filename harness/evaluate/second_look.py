"""After a run on a GPU, put its kernels through the CPU's checks: a race can go right by luck."""

import os
from functools import partial

from harness.cases import Case, format_spec
from harness.evaluate.codes import CRASH, EXCEPTION, MISMATCH, RACES_NOT_CHECKED, TIMEOUT
from harness.evaluate.pool import SessionPool
from harness.evaluate.records import CaseResult
from harness.evaluate.session import Session, name_the_original
from harness.findings import Severity, Verdict
from harness.targets import Target

_MOST_SESSIONS = 4
_THE_GPU_KNOWS_BETTER = (MISMATCH.name, EXCEPTION.name, CRASH.name, TIMEOUT.name)


def look_again(target: Target, results: list[CaseResult], timeout: float | None) -> None:
    """Add to the results what the CPU finds, on the smallest case of each distinct kernel."""
    by_case: dict[str, tuple[Case, CaseResult]] = {}
    for result in _smallest_of_each_kernel(results):
        case = target.problem.smaller_case(result.case) or result.case
        by_case.setdefault(format_spec(case), (case, result))
    count = min(len(by_case), _MOST_SESSIONS, max(1, len(os.sched_getaffinity(0)) // 2))
    sessions = [Session(target.problem, target.gpu, timeout, device="cpu") for _ in range(count)]
    with SessionPool(sessions) as pool:
        jobs = [pool.submit(partial(_on_cpu, target, case)) for case, _ in by_case.values()]
        for (_, result), job in zip(by_case.values(), jobs, strict=True):
            _merge(job.result(), result)


def _smallest_of_each_kernel(results: list[CaseResult]) -> list[CaseResult]:
    """Choose among the cases that passed. A kernel counts anew for each axis that its grid uses."""
    chosen: dict[tuple, CaseResult] = {}
    for result in sorted(results, key=lambda one: sum(x.tensor_bytes for x in one.launches)):
        if result.verdict != Verdict.PASS:
            continue
        if result.copies_without_waiting:
            chosen.setdefault(("a non-blocking copy",), result)
        for launch in result.launches:
            if launch.compiled:
                axes = tuple(size > 1 for size in launch.grid or ())
                chosen.setdefault((launch.compiled.code_hash, axes), result)
    return list(chosen.values())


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
    elif gaps := [one for one in obstacles if one.code != MISMATCH.name]:
        result.findings.append(
            RACES_NOT_CHECKED(f"a CPU cannot follow it: {gaps[0].message}", *gaps[0].places)
        )
