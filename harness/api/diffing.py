"""`diff`: whether two files would make the GPU do anything different."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from harness.api.limits import require_timeout
from harness.cases import format_spec
from harness.errors import UsageError
from harness.evaluate.difference import Difference, difference, env_changes
from harness.evaluate.evaluation import trace_side_by_side
from harness.evaluate.hosts.base import HostLost, HostUse, uses_of
from harness.evaluate.hosts.choosing import opened_host
from harness.findings import Finding, Verdict
from harness.results.recorded_targets import current_or_recorded
from harness.results.same_code import remember_launches
from harness.workspace import Workspace


@dataclass(frozen=True)
class DiffResult:
    cases: list[Difference]
    env: list[str]
    """The environment flags that differ."""
    obstacles: list[tuple[str, Finding]]
    """What kept a file from being traced in full, each with that file's name."""
    hosts: list[HostUse] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        in_doubt = not self.cases or any(case.same_code is None for case in self.cases)
        return Verdict.UNCHECKED.exit_status if in_doubt else 0

    def to_json(self) -> dict[str, Any]:
        cases = [
            {
                "spec": format_spec(one.case),
                "same_code": one.same_code,
                "policy": one.policy,
                "code": one.code,
                "figures": one.figures,
            }
            for one in self.cases
        ]
        findings = [found.to_json() | {"place": name} for name, found in self.obstacles]
        hosts = list(map(asdict, self.hosts))
        return {"cases": cases, "env": self.env, "findings": findings, "hosts": hosts}


def diff(
    first: str | Path,
    second: str | Path,
    *,
    cases: Iterable[str] | None = None,
    problem: str | Path | None = None,
    timeout: float | None = None,
    workspace: str | Path | None = None,
    on: str | None = None,
    notify: Callable[[str], None] | None = None,
) -> DiffResult:
    """Say per shape which knobs differ, and whether the code or the launches do.

    A name that only the ledger knows, a source's hash or a run's id stands for the stored source.
    """
    require_timeout(timeout)
    folder, board = Workspace.at(workspace), None if problem is None else str(problem)
    a, b = (current_or_recorded(str(name), folder, board) for name in (first, second))
    if a.problem.address != b.problem.address:
        raise UsageError(f"{a.name} is for {a.problem.name} and {b.name} for {b.problem.name}.")
    chosen = a.problem.chosen_cases(cases)
    with opened_host(on, folder, a.gpu, notify, needs_card=False) as host:
        try:
            pairs = trace_side_by_side(a, b, chosen, timeout, host)
        except HostLost as loss:
            return DiffResult([], [], [("", loss.finding)], uses_of([host]))
        uses = uses_of([host])
    for side, target in enumerate((a, b)):
        remember_launches(target, (pair[side] for pair in pairs))
    variants = (a.variant, b.variant) if a.variant and b.variant else None
    obstacles = dict.fromkeys(
        (target.name, target.relocated(finding))
        for side, target in enumerate((a, b))
        for pair in pairs
        for finding in pair[side].findings
        if finding.severity.verdict != Verdict.PASS
    )
    differences = [difference(x, y, variants) for x, y in pairs]
    return DiffResult(differences, env_changes(*pairs[-1]), list(obstacles), uses)
