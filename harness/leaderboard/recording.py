"""Put the board's answer in the ledger: one run a stage, merged with what is there already.

One submission can arrive several times, from `submit` and in saved outputs that each hold a part
of it. Each stage keeps its fullest record, and all stages share the best known source.
"""

from __future__ import annotations

import statistics
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from itertools import product
from typing import cast

from harness.cases import format_spec
from harness.errors import UsageError
from harness.files import content_hash
from harness.findings import Verdict
from harness.leaderboard.answer import MODES, BoardAnswer, BoardMode, Stage, is_same_code, read_case
from harness.problems import recorded_problem
from harness.problems.base import Problem
from harness.results.ledger import (
    CaseRecord,
    Run,
    policy_of,
    problem_fields,
    score_of,
    target_fields,
)
from harness.results.store import Ledger, revising, stored_source
from harness.targets import Target, variant_target
from harness.variants import load_variant
from harness.workspace import Workspace


@dataclass(frozen=True)
class Origin:
    """What the command knows of a submission, apart from the board's answer."""

    name: str
    """The runs' name if there is no target."""
    problem: Problem | None
    target: Target | None
    server: str | None = None
    """The host that `submit` uploaded to. An import has none."""
    time: datetime | None = None
    """When the user says that it ran. Only the server's own time counts for more."""


@dataclass
class Recorded:
    runs: list[Run]
    """The answer's stages, as the ledger now has them."""
    added: int = 0
    reassigned: int = 0
    """How many earlier runs now belong to another target."""
    updated: int = 0
    """How many other earlier runs gained times, a score or a source."""

    @property
    def written(self) -> int:
        return self.added + self.reassigned + self.updated


def record(workspace: Workspace, answer: BoardAnswer, origin: Origin) -> Recorded:
    """Store what is new in the answer. What the user should know joins `answer.remarks`."""
    with revising(workspace) as (ledger, write):
        earlier = _earlier_runs(ledger, answer)
        if not all(may_be_record_of(run, answer) for run in earlier.values()):
            # Each server counts its submissions from 1.
            answer.identity += f" {stamp(answer.time)}"
            earlier = _earlier_runs(ledger, answer)
        if not answer.submission_id:
            # Files can share a date, and a report's stages are told from another's by their time.
            taken = {entry.time for entry in ledger.entries if entry.id.decode() not in earlier}
            answer.time = _free_time(answer.time, taken)
            origin = replace(origin, time=_free_time(origin.time, taken))
        merged, source = _merged(workspace, answer, origin, earlier)
        recorded = Recorded([merged[_run_id(answer, stage)] for stage in answer.stages])
        for run in merged.values():
            if run == (old := earlier.get(run.id)):
                continue
            write(run, source)
            if old is None:
                recorded.added += 1
            elif origin.target and (run.target, run.sha256) != (old.target, old.sha256):
                recorded.reassigned += 1
            else:
                recorded.updated += 1
    return recorded


def runs_of(workspace: Workspace, answer: BoardAnswer, origin: Origin) -> list[Run]:
    """The answer's stages as runs, without a look at the ledger."""
    return list(_merged(workspace, answer, origin, {})[0].values())


def may_be_record_of(run: Run, answer: BoardAnswer) -> bool:
    """False if the run is known to be of another submission, such as another server's."""
    is_dated = _is_confirmed(run) and answer.code and answer.time
    is_same_time = not is_dated or run.time == stamp(answer.time)
    return run.submission_id == answer.submission_id and is_same_time


def _is_confirmed(run: Run) -> bool:
    return run.source_confirmed or run.command == "submit"


def stamp(time: datetime | None) -> str:
    """Return a time as the ledger stores it. None is now."""
    return (time or datetime.now(UTC)).astimezone(UTC).isoformat(timespec="milliseconds")


def _free_time(time: datetime | None, taken: set[bytes]) -> datetime | None:
    while time and stamp(time).encode() in taken:
        time += timedelta(milliseconds=1)
    return time


def _run_id(answer: BoardAnswer, stage: Stage) -> str:
    return content_hash(f"{answer.identity} {stage.gpu} {stage.mode} {stage.secret}".encode())[:16]


def _earlier_runs(ledger: Ledger, answer: BoardAnswer) -> dict[str, Run]:
    """The ledger's runs of this submission, by id, with the stages that this answer leaves out."""
    gpus = {stage.gpu for stage in answer.stages}
    ids = {
        _run_id(answer, Stage(mode, gpu, Verdict.PASS, secret)).encode()
        for mode, gpu, secret in product(MODES, gpus, (False, True))
    }
    return {run.id: run for run in ledger.load(e for e in ledger.entries if e.id in ids)}


def _merged(
    workspace: Workspace, answer: BoardAnswer, origin: Origin, earlier: dict[str, Run]
) -> tuple[dict[str, Run], bytes | None]:
    """Every stage of the submission by its id, and the source to store with them."""
    first = next(iter(earlier.values()), None)
    problem = origin.problem or _problem_of(first)
    base, target = _file_of(workspace, answer, origin, first)
    if problem:
        base = replace(base, **problem_fields(problem, workspace))
    stages = {
        key: _stage_of(run, problem, keeps_policies=run.sha256 == base.sha256)
        for key, run in earlier.items()
    }
    for stage in answer.stages:
        key = _run_id(answer, stage)
        stages[key] = max(stage, stages.get(key, stage), key=_richness)
    merged = {
        key: replace(
            base,
            id=key,
            device=stage.gpu,
            mode=stage.mode,
            secret=stage.secret,
            verdict=stage.verdict,
            score_ns=_score(stage, problem),
            versions=stage.versions,
            errors=stage.errors,
            stderr=stage.stderr,
            cases=[_placed(case, problem, target) for case in stage.cases],
        )
        for key, stage in stages.items()
    }
    if target:
        return merged, target.source
    code = (answer.code or "").encode()
    return merged, code if content_hash(code) == base.sha256 else None


def _file_of(
    workspace: Workspace, answer: BoardAnswer, origin: Origin, first: Run | None
) -> tuple[Run, Target | None]:
    """A run with the fields that all stages share, and the target that gives their policies."""
    untied = Run(
        command="import",
        time=stamp(answer.time),
        target=origin.name,
        problem=answer.board or "",
        device="",
        mode="test",
        verdict=Verdict.UNCHECKED,
        submission_id=answer.submission_id,
    )
    base, target = first or untied, _believed_target(answer, origin, first)
    if answer.code:
        if not target and not (first and _has_code(workspace, first, answer.code)):
            if first and first.sha256:
                answer.remarks.append(f"its code is not that of {first.target}, so its runs moved")
            base = replace(untied, sha256=content_hash(answer.code.encode()))
        base = replace(base, time=untied.time if answer.time else base.time, source_confirmed=True)
    if origin.time and not _is_confirmed(base):
        base = replace(base, time=stamp(origin.time))
    if origin.server:
        base = replace(base, command="submit", server=origin.server)
    if target:
        base = replace(base, parent=None, notes="", env={}, renderer=None)
        return replace(base, **target_fields(target)), target
    return base, _unchanged_variant(workspace, base) if base.gpu else None


def _believed_target(answer: BoardAnswer, origin: Origin, first: Run | None) -> Target | None:
    """The command's target, unless the ledger knows better."""
    target = origin.target
    if not (target and first) or origin.server:
        return target
    if target.sha256 == first.sha256:
        # A variant's rendered file would take the variant's policies away.
        return target if target.variant or not first.gpu else None
    if _is_confirmed(first) and not answer.code:
        answer.remarks.append(
            f"the server showed submission {answer.submission_id} with other code than that of "
            f"{target.name}, so its runs stay with the source {str(first.sha256)[:8]}"
        )
        return None
    return target


def _has_code(workspace: Workspace, run: Run, code: str) -> bool:
    with suppress(OSError, UsageError):
        return bool(run.sha256 and is_same_code(code, stored_source(workspace, run.sha256)))
    return False


def _unchanged_variant(workspace: Workspace, run: Run) -> Target | None:
    """The variant that the run is tied to, if it still renders to the run's source."""
    with suppress(OSError, UsageError):
        target = variant_target(load_variant(run.target, workspace), workspace)
        return target if target.sha256 == run.sha256 else None
    return None


def _problem_of(run: Run | None) -> Problem | None:
    with suppress(UsageError):
        if run and run.problem_address:
            return recorded_problem(run.problem, run.problem_address, Workspace())
    return None


def _stage_of(run: Run, problem: Problem | None, keeps_policies: bool) -> Stage:
    return Stage(
        mode=cast(BoardMode, run.mode),
        gpu=run.device,
        verdict=run.verdict,
        secret=run.secret,
        # The problem's own rule replaces a score that was computed without it.
        score_ns=None if problem and run.timed_cases else run.score_ns,
        cases=[
            # Kettle 0.1.0 stored the board's lists and booleans as text.
            replace(
                record,
                case=read_case(format_spec(record.case)),
                policy=record.policy if keeps_policies else None,
            )
            for record in run.cases
        ],
        is_whole=run.score_ns is not None,
        errors=run.errors,
        stderr=run.stderr,
        versions=run.versions,
    )


def _richness(stage: Stage) -> tuple[int, ...]:
    return (
        sum(case.mean_ns is not None for case in stage.cases),
        len(stage.cases),
        any(case.policy for case in stage.cases),
        stage.verdict != Verdict.UNCHECKED,
        stage.score_ns is not None and not stage.cases,
        sum(map(len, stage.errors)),
    )


def _score(stage: Stage, problem: Problem | None) -> float | None:
    if stage.verdict != Verdict.PASS:
        return None
    if stage.score_ns:
        return stage.score_ns
    if problem:
        return score_of(problem, stage.cases)
    # A board that ranks by its last case runs no other, and the rest rank by geomean.
    times = [case.mean_ns for case in stage.cases if case.mean_ns]
    is_whole = stage.is_whole and times and len(times) == len(stage.cases)
    return statistics.geometric_mean(times) if is_whole else None


def _placed(record: CaseRecord, problem: Problem | None, target: Target | None) -> CaseRecord:
    """The record with its policy, and its keys in the problem's order, which the board loses."""
    cases = problem.cases if problem else []
    listed = next((case for case in cases if case.keys() == record.case.keys()), None)
    if listed is None:
        return record
    case = {key: record.case[key] for key in listed}
    return replace(record, case=case, policy=policy_of(target, case) if target else record.policy)
