"""`profile`: what Nsight Compute says of each kernel of one call."""

import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from harness.api.evaluating import as_target
from harness.api.limits import require_timeout
from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError
from harness.evaluate import profiling
from harness.evaluate.evaluation import failed_before_renting
from harness.evaluate.hosts.base import HostLost, HostUse, uses_of
from harness.evaluate.hosts.choosing import opened_host
from harness.evaluate.nsight import KernelProfile
from harness.evaluate.records import Machine
from harness.files import content_hash, write_atomically
from harness.findings import Finding, Verdict, verdict_of
from harness.targets import Target


@dataclass
class ProfileResult:
    target: Target
    case: Case
    findings: list[Finding] = field(default_factory=list)
    machine: Machine | None = None
    kernels: list[KernelProfile] = field(default_factory=list)
    """One for each launch, in their order."""
    report: Path | None = None
    """The file for Nsight Compute's own window."""
    hosts: list[HostUse] = field(default_factory=list)

    @property
    def verdict(self) -> Verdict:
        return verdict_of(self.findings)

    @property
    def exit_status(self) -> int:
        return self.verdict.exit_status

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "spec": format_spec(self.case),
            "findings": [found.to_json(self.target.path) for found in self.findings],
            "machine": self.machine and asdict(self.machine),
            "kernels": list(map(asdict, self.kernels)),
            "report": self.report and str(self.report),
            "hosts": list(map(asdict, self.hosts)),
        }


def profile(
    target: str | Path,
    *,
    case: str | int | None = None,
    kernel: str | None = None,
    problem: str | Path | None = None,
    timeout: float | None = None,
    workspace: str | Path | None = None,
    on: str | None = None,
    notify: Callable[[str], None] | None = None,
) -> ProfileResult:
    """Run one case under Nsight Compute, by default the last that the board ranks.

    `kernel` is a regular expression for the names of the kernels to profile.
    """
    require_timeout(timeout)
    try:
        re.compile(kernel or "")
    except re.error as error:
        raise UsageError(f"--kernel takes a regular expression: {error}.") from None
    file = as_target(target, problem, workspace)
    result, pieces = ProfileResult(file, _one_case(file, case)), list[bytes]()
    with opened_host(on, file.workspace, file.gpu, notify) as host:
        try:
            if failed := failed_before_renting(file, host, [result.case], timeout):
                findings = [*failed.findings, *(x for one in failed.cases for x in one.findings)]
            else:
                ran = host.run(profiling.profile, file, result.case, kernel, timeout, pieces.append)
                findings, result.machine = ran.result.findings, ran.machine
                result.kernels = ran.kernels
        except HostLost as loss:
            findings = [loss.finding]
        result.findings, result.hosts = list(map(file.relocated, findings)), uses_of([host])
    if result.kernels:
        result.report = _save(b"".join(pieces), file, result.case)
    return result


def _one_case(file: Target, spec: str | int | None) -> Case:
    problem = file.problem
    cases = problem.chosen_cases([] if spec is None else [spec]) or problem.ranked[-1:]
    if len(cases) != 1:
        numbers = ", ".join(str(problem.number_of(case)) for case in cases)
        raise UsageError(f"a profile is of one case, and that means {numbers}. Give a number.")
    return cases[0]


def _save(report: bytes, file: Target, case: Case) -> Path:
    shape = "x".join(map(str, shape_of(case).values()))
    name = re.sub(r"[^\w.-]", "_", f"{file.name}-{shape}")[:200]
    path = file.workspace.results / "profiles" / f"{name}-{content_hash(report)[:6]}.ncu-rep"
    write_atomically(path.with_name(".gitignore"), b"*\n")
    write_atomically(path, report)
    return path
