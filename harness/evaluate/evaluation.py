"""`kettle check` and `kettle eval` at home: the rules about a file, around its run on a host."""

import statistics
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain

from harness.cases import Case
from harness.code.compile_ahead import compiling_ahead
from harness.errors import UsageError
from harness.evaluate import codes, file_run
from harness.evaluate.difference import idle_changes
from harness.evaluate.file_run import Finished, Progress
from harness.evaluate.hosts.base import Host, HostLost
from harness.evaluate.hosts.local import HERE, can_run_here
from harness.evaluate.process.environment import worker_env
from harness.evaluate.process.worker import Converse
from harness.evaluate.records import CaseResult, Evaluation, Machine
from harness.evaluate.saving import Saved
from harness.evaluate.stages import UploadMode, plan
from harness.evaluate.trouble import trouble_in
from harness.evaluate.upload_rules import check_upload, too_large
from harness.findings import FailKind, Finding, Verdict, fail_kind, verdict_of
from harness.offtarget.compat import release_of
from harness.preflight.shape_tables import unreached_entries
from harness.preflight.syntax import NEWER_SYNTAX
from harness.runners import image_of
from harness.targets import Target


@dataclass(frozen=True)
class Debugging:
    """What helps a user to follow an evaluation. See docs/debugging.md."""

    fail_fast: bool = False
    finished: Finished | None = None
    saved: Saved | None = None
    converse: Converse | None = None


def check(
    target: Target,
    cases: list[Case] | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
    host: Host = HERE,
) -> Evaluation:
    """Apply the upload rules and compile every launch. No kernel runs."""
    # A rendered file carries nothing from shape to shape, and a second runner takes seconds.
    stages, in_one_runner = plan(target.problem, cases), bool(target.variant)
    job = partial(file_run.trace, target, stages, timeout, in_one_runner, progress)
    return _evaluation(target, host, timeout, job)


def evaluate(
    target: Target,
    cases: list[Case] | None = None,
    timeout: float | None = None,
    progress: Progress | None = None,
    mode: UploadMode | None = None,
    host: Host = HERE,
    debugging: Debugging | None = None,
) -> Evaluation:
    """Do all that `check` does, judge the results, and time what a GPU ran with its own code."""
    stages = plan(target.problem, cases, mode)
    if failed := failed_before_renting(target, host, stages[0].cases[:1], timeout):
        return failed
    aids = debugging or Debugging()
    job = partial(
        file_run.verify,
        target,
        stages,
        timeout,
        progress,
        fail_fast=aids.fail_fast,
        saved=aids.saved,
        converse=aids.converse,
    )
    evaluation = _evaluation(target, host, timeout, job, aids.finished)
    timed = [case for stage in stages if stage.is_timed for case in stage.cases]
    if timed and evaluation.verdict == Verdict.PASS:
        _sum_up_times(evaluation, timed)
    return evaluation


def failed_before_renting(
    target: Target, host: Host, cases: list[Case], timeout: float | None
) -> Evaluation | None:
    """Check a file here if its host has yet to be paid for, and return a check that it fails."""
    if not (can_run_here() and host.wants_check_first()):
        return None
    checked = check(target, cases, timeout)
    findings = chain(checked.findings, *(result.findings for result in checked.cases))
    if fail_kind(findings) != FailKind.WRONG:
        return None
    return replace(checked, findings=[*checked.findings, host.not_started()])


def trace_side_by_side(
    a: Target, b: Target, cases: list[Case] | None, timeout: float | None, host: Host = HERE
) -> list[tuple[CaseResult, CaseResult]]:
    """Trace both targets on each case."""
    if obstacle := too_large(a) or too_large(b) or _unsupported(a):
        raise UsageError(obstacle.message)
    return host.run(file_run.trace_side_by_side, a, b, plan(a.problem, cases), timeout)


def _evaluation(
    target: Target,
    host: Host,
    timeout: float | None,
    job: Callable[..., Evaluation],
    finished: Finished | None = None,
) -> Evaluation:
    """Apply the rules about the file, then have the host run its cases unless those forbid it."""
    if excess := too_large(target):
        return Evaluation(None, [excess], [])
    if reason := _unsupported(target):
        return Evaluation(None, [*_file_findings(target), reason], [])
    findings: list[Finding] = []
    machine: Machine | None = None
    results: list[CaseResult] = []

    def take(result: CaseResult) -> None:
        results.append(_blaming_neighbours(result, target))
        if finished:
            finished(result)

    ahead = ExitStack()
    try:
        host.prepare()
        if not host.is_remote and can_run_here():
            ahead.enter_context(compiling_ahead(target.path, target.source, worker_env()))
        findings = _file_findings(target)
        if host.is_remote:
            if verdict_of(findings) == Verdict.FAIL:
                return Evaluation(None, [*findings, host.not_started()], [])
            findings = [found for found in findings if found.code != NEWER_SYNTAX.name]
            findings += host.run(file_run.newer_syntax, target)
        if any(finding.code == NEWER_SYNTAX.name for finding in findings):
            return Evaluation(None, findings, [])
        ran = host.run(job, finished=take)
        machine, results = (
            ran.machine,
            [_blaming_neighbours(result, target) for result in ran.cases],
        )
        findings += ran.findings
        findings += idle_changes(host, target, results, timeout)
    except HostLost as loss:
        findings.append(loss.finding)
    except OSError as error:
        if not (trouble := trouble_in(str(error), f"Kettle cannot go on: {error}.")):
            raise
        findings.append(trouble)
    finally:
        ahead.close()
    return Evaluation(machine, findings + _other_triton(target, machine, results), results)


def _blaming_neighbours(result: CaseResult, target: Target) -> CaseResult:
    """Make a missing header or module the file's fault, if it lies beside the user's file."""
    folder, on_board = target.path.parent, {"", *image_of(target.gpu).packages}
    for index, finding in enumerate(result.findings):
        names = [finding.sought, f"{finding.sought}.py"] if finding.sought not in on_board else []
        if found := next((folder / x for x in names if (folder / x).exists()), None):
            cause = f"It needs {found}, and only this one file is uploaded."
            message = f"{finding.message.rstrip('.')}. {cause}"
            result.findings[index] = codes.NOT_UPLOADED(message, *finding.places)
    return result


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
