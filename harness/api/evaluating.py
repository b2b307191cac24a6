"""`check` and `evaluate`: the verdict on one file."""

import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, get_args

from harness.api.limits import require_timeout
from harness.cases import shape_of
from harness.errors import UsageError, suggest
from harness.evaluate import evaluation
from harness.evaluate.file_run import Progress
from harness.evaluate.hosts.base import NO_HOST, Host, HostUse, uses_of
from harness.evaluate.hosts.choosing import opened_host
from harness.evaluate.records import CaseResult, Evaluation, Timing
from harness.evaluate.stages import UploadMode
from harness.files import write_atomically
from harness.findings import FailKind, Finding, Verdict, fail_kind
from harness.gpus import nearest_gpu
from harness.report.floors import Floor, floor_of_case
from harness.results.ledger import record_evaluation
from harness.results.same_code import remember_launches
from harness.speed.advice import Advice, Hints, advise
from harness.targets import Target, resolve_target
from harness.trace import Launch
from harness.workspace import Workspace


@dataclass
class EvaluationResult(Evaluation):
    """An evaluation, with the file that earned it."""

    target: Target = field(kw_only=True)
    not_recorded: str | None = None
    """Why `evaluate` could not add the run to the ledger. The verdict stands."""
    hosts: list[HostUse] = field(default_factory=list)
    """The remote host, if one was used."""

    @property
    def fail_kind(self) -> FailKind | None:
        return fail_kind([*self.findings, *(x for case in self.cases for x in case.findings)])

    @property
    def exit_status(self) -> int:
        return self.verdict.exit_status

    def advice(self, result: CaseResult) -> list[Advice]:
        """Say what limits each kernel of a case. Speed does not count on a case that only tests."""
        problem, variant = self.target.problem, self.target.variant
        only_tests = result.case in problem.tests and result.case not in problem.ranked
        if result.verdict == Verdict.FAIL or (only_tests and len(self.cases) > 1):
            return []
        hints = None
        if variant:
            policy = variant.policy(result.case)
            hints = Hints(list(policy.values()), policy.backend.remedies(policy.knobs))
        return advise(result.launches, nearest_gpu(self.target.gpu), hints)

    def floor(self, result: CaseResult) -> Floor | None:
        """Return the least time of a timed case on the device that timed it."""
        if not result.timing:
            return None
        moved = result.breakdown.tensor_bytes if result.breakdown else 0
        return floor_of_case(self.target.problem, result.case, result.timing.device, moved)

    def to_json(self) -> dict[str, Any]:
        path = self.target.path
        findings = [found.to_json(path) for found in self.findings]
        findings += [_in_case(found, one, path) for one in self.cases for found in one.findings]
        return {
            "verdict": self.verdict,
            "fail_kind": self.fail_kind,
            "path": str(self.target.path),
            "sha256": self.target.sha256,
            "machine": self.machine and asdict(self.machine),
            "hosts": list(map(asdict, self.hosts)),
            "findings": findings,
            "geomean_ns": self.geomean_ns,
            "cases": [_case_json(result) | self._speed_json(result) for result in self.cases],
        }

    def _speed_json(self, result: CaseResult) -> dict[str, Any]:
        floor = self.floor(result)
        return {
            "advice": list(map(asdict, self.advice(result))),
            "kernels_ns": result.breakdown and result.breakdown.kernels_ns,
            "floor": floor
            and {"ns": floor.times_ns[0], "kind": floor.kind, "method": floor.method},
        }

    def write_assembly(self, folder: str | Path) -> list[Path]:
        """Write the assembly of each launch on each shape, and return the files."""
        files = {}
        for result in self.cases:
            shape = "x".join(map(str, shape_of(result.case).values()))
            for number, launch in enumerate(result.launches, 1):
                if launch.compiled:
                    name = f"{self.target.name}-{shape}-{number}-{launch.name}"
                    stem = re.sub(r"[^\w.-]", "_", name)[:200]
                    files[Path(folder, f"{stem}.s")] = launch.compiled.assembly
        for path, assembly in files.items():
            write_atomically(path, assembly.encode())
        return list(files)


def check(
    target: str | Path,
    *,
    cases: Iterable[str] | None = None,
    problem: str | Path | None = None,
    timeout: float | None = None,
    workspace: str | Path | None = None,
    progress: Progress | None = None,
    on: str | None = None,
    notify: Callable[[str], None] | None = None,
) -> EvaluationResult:
    """Apply the upload rules and compile every launch for the board's GPU. No kernel runs."""
    require_timeout(timeout)
    file = as_target(target, problem, workspace)
    chosen = file.problem.chosen_cases(cases)
    with opened_host(on, file.workspace, file.gpu, notify, needs_card=False) as host:
        found = evaluation.check(file, chosen, timeout, progress, host)
        remember_launches(file, found.cases)
        return _result(found, file, host)


def evaluate(
    target: str | Path,
    *,
    mode: UploadMode | None = None,
    cases: Iterable[str] | None = None,
    problem: str | Path | None = None,
    timeout: float | None = None,
    workspace: str | Path | None = None,
    progress: Progress | None = None,
    on: str | None = None,
    notify: Callable[[str], None] | None = None,
) -> EvaluationResult:
    """Check a file, run every case against the reference, time it on a GPU, and record the run.

    With a `mode`, it runs only what an upload in that mode would. `on` names a host, and `notify`
    hears how the start of that host is going.
    """
    require_timeout(timeout)
    if mode and mode not in (modes := get_args(UploadMode)):
        raise UsageError(f"there is no mode '{mode}'. {suggest(mode, modes)}")
    file = as_target(target, problem, workspace)
    chosen = file.problem.chosen_cases(cases)
    with opened_host(on, file.workspace, file.gpu, notify) as host:
        found = evaluation.evaluate(file, chosen, timeout, progress, mode, host)
        result = _result(found, file, host)
    if not found.cases and found.verdict != Verdict.FAIL and _has_no_host(found):
        return result  # It says nothing about the file.
    try:
        record_evaluation(file.workspace, file, found)
    except (OSError, UsageError) as error:
        result.not_recorded = str(error)
    return result


def as_target(
    target: str | Path, problem: str | Path | None, workspace: str | Path | None
) -> Target:
    board = None if problem is None else str(problem)
    return resolve_target(str(target), Workspace.at(workspace), board)


def _result(found: Evaluation, target: Target, host: Host) -> EvaluationResult:
    """Return the evaluation, with the user's own lines in place of rendered ones."""
    for part in (found, *found.cases):
        part.findings = list(map(target.relocated, part.findings))
    for result in found.cases:
        result.printed = target.relocated_text(result.printed)
    return EvaluationResult(**vars(found), target=target, hosts=uses_of([host]))


def _has_no_host(found: Evaluation) -> bool:
    return any(finding.code == NO_HOST.name for finding in found.findings)


def _in_case(finding: Finding, result: CaseResult, source: Path) -> dict[str, Any]:
    placed = {"message": f"{result.spec}: {finding.message}", "case": result.spec}
    return finding.to_json(source) | placed


def _case_json(result: CaseResult) -> dict[str, Any]:
    return {
        "spec": result.spec,
        "verdict": result.verdict,
        "fail_kind": fail_kind(result.findings),
        "mismatched": result.mismatched,
        "total": result.total,
        "max_error": result.max_error,
        "kernels": list(map(_launch_json, result.launches)),
        "torch_calls": result.torch_calls,
        "reused_launches": result.reused_launches,
        "timing": result.timing and _timing_json(result.timing),
    }


def _launch_json(launch: Launch) -> dict[str, Any]:
    fields = asdict(launch)
    fields["grid"] = launch.grid and list(launch.grid)
    fields["arguments"] = {name: str(value) for name, value in launch.arguments.items()}
    if launch.compiled:
        del fields["compiled"]["assembly"], fields["compiled"]["scalar_ir"]
    return fields


def _timing_json(timing: Timing) -> dict[str, Any]:
    times = ("mean_ns", "error_ns", "best_ns", "launch_ns", "gpu_ns")
    figures = ("device", "timer", *times, "is_host_bound")
    return {name: getattr(timing, name) for name in figures} | {"runs": len(timing.samples_ns)}
