"""Record runs and read them back."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from harness.cases import Case, shape_of
from harness.findings import Finding, Verdict
from harness.results.runs import CaseRecord, Run, StoredPolicy, Summary
from harness.results.same_code import remember_launches, renderer_of
from harness.results.store import append, scan
from harness.workspace import Workspace

if TYPE_CHECKING:
    from harness.evaluate.records import CaseResult, Evaluation
    from harness.problems.base import Problem
    from harness.targets import Target
    from harness.variants import Variant

__all__ = [
    "CaseRecord",
    "Run",
    "StoredPolicy",
    "Summary",
    "append",
    "policy_of",
    "problem_fields",
    "read",
    "record_evaluation",
    "score_of",
    "target_fields",
    "template_hash",
]


def read(
    workspace: Workspace, keep: Callable[[Summary], bool] = lambda summary: True
) -> tuple[list[Run], list[str]]:
    """The runs that `keep` accepts, oldest first, and a message for each unreadable line."""
    ledger = scan(workspace)
    kept = [entry for summary, entry in ledger.summaries(ledger.entries) if keep(summary)]
    return list(ledger.load(kept)), ledger.skipped


def problem_fields(problem: Problem, workspace: Workspace | None = None) -> dict[str, Any]:
    """The fields of a `Run` that name its problem.

    A folder is stored from the workspace, so that a clone finds it and no home folder shows.
    """
    root = (workspace or Workspace()).root.resolve()
    folder = None if problem.address == problem.name else os.path.relpath(problem.address, root)
    return {"problem": problem.name, "problem_address": folder}


def target_fields(target: Target) -> dict[str, Any]:
    """The fields of a `Run` that describe the file."""
    fields = problem_fields(target.problem, target.workspace)
    fields |= {"target": target.name, "sha256": target.sha256, "gpu": target.gpu}
    if variant := target.variant:
        parent = variant.parent.name if variant.parent else None
        fields |= {"parent": parent, "notes": variant.notes or "", "env": dict(variant.env)}
        fields["renderer"] = renderer_of(target)
    return fields


def policy_of(target: Target, case: Case) -> StoredPolicy | None:
    if target.variant is None:
        return None
    policy = target.variant.policy(shape_of(case))
    return StoredPolicy(
        backend=policy.backend.name,
        knobs=policy.knobs.model_dump(mode="json"),
        template=template_hash(target.variant),
    )


def template_hash(variant: Variant) -> str | None:
    """A hash of the variant's own template, with the formulas of its derived knobs."""
    return variant.template.digest if variant.template else None


def score_of(problem: Problem, cases: Sequence[CaseRecord]) -> float | None:
    """The board's score, if every ranked shape has a time."""
    times = []
    for ranked in problem.ranked:
        found = [c.mean_ns for c in cases if c.mean_ns and shape_of(c.case) == shape_of(ranked)]
        if not found:
            return None
        times.append(found[-1])
    return problem.score(times) if times else None


def record_evaluation(
    workspace: Workspace, target: Target, evaluation: Evaluation, command: str = "eval"
) -> Run:
    machine = evaluation.machine
    cases = [_case_record(target, result) for result in evaluation.cases]
    run = Run(
        **target_fields(target),
        command=command,
        device=machine.device if machine else "unknown",
        versions=machine.versions if machine else {},
        mode="local",
        timer=next((result.timing.timer for result in evaluation.cases if result.timing), None),
        verdict=evaluation.verdict,
        score_ns=score_of(target.problem, cases) if evaluation.verdict == Verdict.PASS else None,
        errors=_errors(evaluation.findings),
        cases=cases,
    )
    # A file that was refused for its size earned nothing, and would bloat the user's repository.
    append(workspace, run, target.source if evaluation.cases else None)
    remember_launches(target, evaluation.cases)
    return run


def _case_record(target: Target, result: CaseResult) -> CaseRecord:
    times: dict[str, Any] = {}
    if timing := result.timing:
        times = {
            "mean_ns": timing.mean_ns,
            "error_ns": timing.error_ns,
            "gpu_ns": timing.gpu_ns,
            "best_ns": timing.best_ns,
            "worst_ns": max(timing.samples_ns),
            "samples_ns": [round(sample, 1) for sample in timing.samples_ns],
        }
    return CaseRecord(
        case=result.case,
        verdict=result.verdict,
        policy=policy_of(target, result.case),
        errors=_errors(result.findings),
        **times,
    )


def _errors(findings: Iterable[Finding]) -> list[str]:
    return [
        f"[{finding.code}] {finding.message}"
        for finding in findings
        if finding.severity.verdict != Verdict.PASS
    ]
