"""`check` and `evaluate`: the verdict on one file."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from harness.api.limits import require_timeout
from harness.api.save_folder import SaveFolder
from harness.cases import shape_of
from harness.errors import UsageError, suggest
from harness.evaluate import evaluation
from harness.evaluate.file_run import Progress
from harness.evaluate.hosts.base import NO_HOST, Host, HostUse, uses_of
from harness.evaluate.hosts.choosing import opened_host
from harness.evaluate.hosts.local import HERE
from harness.evaluate.listings import SUFFIXES, listings_of
from harness.evaluate.records import CaseResult, Evaluation, Timing
from harness.evaluate.stages import UploadMode, plan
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
    written: list[Path] = field(default_factory=list)
    """The files of `asm`, or the folders of `save`."""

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
            "number": self.target.problem.number_of(result.case),
            "advice": list(map(asdict, self.advice(result))),
            "kernels_ns": result.breakdown and result.breakdown.kernels_ns,
            "floor": floor
            and {"ns": floor.times_ns[0], "kind": floor.kind, "method": floor.method},
        }

    def write_assembly(self, folder: str | Path, host: Host = HERE) -> list[Path]:
        """Write the code of each launch on each shape, and return the files.

        After a check on another machine, pass `asm` to `check` instead.
        """
        kernels = {}
        for result in self.cases:
            shape = "x".join(map(str, shape_of(result.case).values()))
            for number, launch in enumerate(result.launches, 1):
                if launch.compiled:
                    name = f"{self.target.name}-{shape}-{number}-{launch.name}"
                    kernels[re.sub(r"[^\w.-]", "_", name)[:200]] = launch.compiled
        distinct = list(dict.fromkeys(kernels.values()))
        listings = dict(zip(distinct, host.run(listings_of, distinct), strict=True))
        files = {
            Path(folder, stem + suffix): listings[kernel][suffix]
            for stem, kernel in kernels.items()
            for suffix in SUFFIXES
            if suffix in listings[kernel]
        }
        for path, text in files.items():
            write_atomically(path, text.encode())
        return list(files)


def check(
    target: str | Path,
    *,
    cases: Iterable[str | int] | None = None,
    problem: str | Path | None = None,
    timeout: float | None = None,
    workspace: str | Path | None = None,
    progress: Progress | None = None,
    on: str | None = None,
    notify: Callable[[str], None] | None = None,
    asm: str | Path | None = None,
) -> EvaluationResult:
    """Apply the upload rules and compile every launch for the board's GPU. No kernel runs.

    `asm` is a folder for each kernel's code.
    """
    require_timeout(timeout)
    file = as_target(target, problem, workspace)
    chosen = file.problem.chosen_cases(cases)
    with opened_host(on, file.workspace, file.gpu, notify, needs_card=False) as host:
        found = evaluation.check(file, chosen, timeout, progress, host)
        remember_launches(file, found.cases)
        result = _result(found, file, host)
        if asm and result.cases:
            result.written = result.write_assembly(asm, host)
        return result


def evaluate(
    target: str | Path,
    *,
    mode: UploadMode | None = None,
    cases: Iterable[str | int] | None = None,
    problem: str | Path | None = None,
    timeout: float | None = None,
    workspace: str | Path | None = None,
    progress: Progress | None = None,
    on: str | None = None,
    notify: Callable[[str], None] | None = None,
    fail_fast: bool = False,
    save: str | Path | None = None,
    finished: Callable[[CaseResult], None] | None = None,
    converse: Callable[[str], str] | None = None,
) -> EvaluationResult:
    """Check a file, run every case against the reference, time it on a GPU, and record the run.

    With a `mode`, it runs only what an upload in that mode would. `on` names a host, and `notify`
    hears how the start of that host is going. `save` is a folder for each case's tensors, and
    `finished` is given each case as it ends. With `converse`, a `breakpoint()` stops: it is given
    the text up to the debugger's prompt, and returns the next command.
    """
    require_timeout(timeout)
    if mode and mode not in (modes := get_args(UploadMode)):
        raise UsageError(f"there is no mode '{mode}'. {suggest(mode, modes)}")
    file = as_target(target, problem, workspace)
    chosen = file.problem.chosen_cases(cases)
    planned = [case for stage in plan(file.problem, chosen, mode) for case in stage.cases]
    folder = SaveFolder(Path(save), file.problem, planned) if save else None
    debugging = evaluation.Debugging(
        fail_fast,
        finished and (lambda result: finished(_in_users_lines(result, file))),
        folder.add_piece if folder else None,
        converse and (lambda text: converse(file.relocated_text(text))),
    )
    with opened_host(on, file.workspace, file.gpu, notify) as host:
        found = evaluation.evaluate(file, chosen, timeout, progress, mode, host, debugging)
        result = _result(found, file, host)
    result.written = folder.finish(result.cases) if folder else []
    if not found.cases and found.verdict != Verdict.FAIL and _has_no_host(found):
        return result  # It says nothing about the file.
    try:
        record_evaluation(file.workspace, file, result)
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
    findings = list(map(target.relocated, found.findings))
    found = replace(
        found, findings=findings, cases=[_in_users_lines(x, target) for x in found.cases]
    )
    return EvaluationResult(**vars(found), target=target, hosts=uses_of([host]))


def _in_users_lines(result: CaseResult, target: Target) -> CaseResult:
    findings = list(map(target.relocated, result.findings))
    return replace(result, findings=findings, printed=target.relocated_text(result.printed))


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
        "tolerance_used": _finite(result.tolerance_used),
        "printed": result.printed,
        "kernels": list(map(_launch_json, result.launches)),
        "torch_calls": result.torch_calls,
        "reused_launches": result.reused_launches,
        "timing": result.timing and _timing_json(result.timing),
    }


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None


def _launch_json(launch: Launch) -> dict[str, Any]:
    fields = asdict(launch)
    fields["grid"] = launch.grid and list(launch.grid)
    fields["arguments"] = {name: str(value) for name, value in launch.arguments.items()}
    if launch.compiled:
        for name in ("assembly", "scalar_ir", "files"):
            fields["compiled"].pop(name, None)
    return fields


def _timing_json(timing: Timing) -> dict[str, Any]:
    times = ("mean_ns", "error_ns", "best_ns", "launch_ns", "gpu_ns")
    figures = ("device", "timer", *times, "is_host_bound")
    return {name: getattr(timing, name) for name in figures} | {"runs": len(timing.samples_ns)}
