"""What the leaderboard said about one submission, however it reached us."""

from __future__ import annotations

import re
import statistics
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Literal

from harness.cases import Case, parse_spec
from harness.errors import UsageError
from harness.files import content_hash
from harness.findings import Verdict, worst
from harness.results.ledger import (
    CaseRecord,
    Run,
    policy_of,
    problem_fields,
    score_of,
    target_fields,
)

if TYPE_CHECKING:
    from harness.problems.base import Problem
    from harness.targets import Target

BoardMode = Literal["test", "benchmark", "leaderboard"]

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


@dataclass
class Stage:
    """One of the board's runs. A ranked submission has up to six: three public, three secret."""

    mode: BoardMode
    gpu: str
    verdict: Verdict
    """The board's verdict, or `unchecked` if it gave none, which says nothing about the file."""
    secret: bool = False
    score_ns: float | None = None
    """The score that the board states, if it states one."""
    cases: list[CaseRecord] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)


@dataclass
class BoardAnswer:
    identity: str
    """A key that every copy of this answer shares, so that it is recorded once."""
    board: str | None
    file_name: str | None
    time: datetime | None
    stages: list[Stage]
    submission_id: int | None = None
    remarks: list[str] = field(default_factory=list)
    """What `import` tells the user about the file. They are not stored."""


def plain_text(text: str) -> str:
    """The text without colour codes or control characters, which a terminal would obey."""
    return _ESCAPES.sub("", text)


def read_case(spec: str) -> Case:
    case: Case = {}
    for part in plain_text(spec).split(";"):
        try:
            case |= parse_spec(part)
        except UsageError:  # Some boards have lists as values.
            key, _, value = part.partition(":")
            case[key.strip()] = value.strip()
    return case


def stage_verdict(passed: bool, cases: list[CaseRecord]) -> Verdict:
    return worst([Verdict.PASS if passed else Verdict.FAIL, *(case.verdict for case in cases)])


def geomean_ns(run: Run, problem: Problem | None) -> float | None:
    if run.verdict != Verdict.PASS or not run.cases:
        return run.score_ns if problem and problem.ranking == "geom" else None
    times = [case.mean_ns for case in run.timed_cases if case.mean_ns]
    is_whole = len(times) == len(run.cases) and (problem is None or run.score_ns is not None)
    return statistics.geometric_mean(times) if is_whole else None


def ledger_runs(
    answer: BoardAnswer, command: str, name: str, problem: Problem | None, target: Target | None
) -> list[Run]:
    """The ledger's run for each stage. With no target, the runs get `name` and no source."""
    fields = {
        "target": name,
        "problem": answer.board,
        **(problem_fields(problem) if problem else {}),
    }
    time = (answer.time or datetime.now(UTC)).astimezone(UTC)
    runs = []
    for stage in answer.stages:
        cases = [_placed(case, problem, target) for case in stage.cases]
        key = f"{answer.identity} {stage.gpu} {stage.mode} {stage.secret}"
        run = Run(
            **(target_fields(target) if target else fields),
            id=content_hash(key.encode())[:16],
            time=time.isoformat(timespec="milliseconds"),
            command=command,
            device=stage.gpu,
            mode=stage.mode,
            secret=stage.secret,
            verdict=stage.verdict,
            score_ns=_score(stage, problem),
            submission_id=answer.submission_id,
            versions=stage.versions,
            errors=stage.errors,
            cases=cases,
        )
        runs.append(run)
    return runs


def _score(stage: Stage, problem: Problem | None) -> float | None:
    if stage.verdict != Verdict.PASS:
        return None
    return stage.score_ns or (score_of(problem, stage.cases) if problem else None)


def _placed(record: CaseRecord, problem: Problem | None, target: Target | None) -> CaseRecord:
    """The record with its policy, and its keys in the problem's order, which the board loses."""
    listed = (
        next((c for c in problem.cases if c.keys() == record.case.keys()), None)
        if problem
        else None
    )
    if listed is None:
        return record
    case = {key: record.case[key] for key in listed}
    return replace(record, case=case, policy=policy_of(target, case) if target else None)
