"""A submission as the server's JSON describes it. popcorn-cli prints a part of the same."""

import math
from dataclasses import replace
from datetime import datetime
from itertools import count, takewhile
from typing import Any, cast

from pydantic import AliasChoices, BaseModel, Field, FiniteFloat

from harness.findings import Verdict
from harness.leaderboard.answer import (
    MODES,
    BoardAnswer,
    BoardMode,
    Stage,
    plain_text,
    read_case,
    stage_verdict,
)
from harness.results.ledger import CaseRecord


class Job(BaseModel):
    status: str | None = None
    error: str | None = None
    last_heartbeat: datetime | None = None
    """Set when the job is queued, and every 15 s while it runs."""

    @property
    def has_ended(self) -> bool:
        return self.status in ("succeeded", "failed", "timed_out", "hacked")


class BoardRun(BaseModel):
    mode: str
    secret: bool = False
    runner: str
    passed: bool
    score: FiniteFloat | None = Field(None, ge=0, le=1e9)
    """The ranked score, in seconds."""
    start_time: datetime | None = None
    result: dict[str, Any] | None = None
    """The evaluator's `key: value` lines. Only public test and benchmark runs have them."""


class Listed(BaseModel):
    id: int
    submission_time: datetime


class Owner(BaseModel, coerce_numbers_to_str=True):
    user_id: str


class Submission(BaseModel):
    id: int = Field(validation_alias=AliasChoices("id", "submission_id"))
    board: str = Field(validation_alias=AliasChoices("leaderboard_name", "leaderboard"))
    file_name: str | None = None
    submission_time: datetime | None = None
    done: bool
    code: str | None = None
    job: Job | None = None
    runs: list[BoardRun]


def answer_of(
    submission: Submission, mode: BoardMode | None = None, gpu: str | None = None
) -> BoardAnswer:
    """The submission's stages. `mode` and `gpu` are the upload's, which the server leaves out."""
    stages = [_stage(run) for run in submission.runs if run.mode in MODES]
    if any(stage.secret or stage.mode == "leaderboard" for stage in stages):
        mode = "leaderboard"
    gpu = stages[0].gpu if stages else gpu
    if submission.job and submission.job.status == "hacked":  # That can follow runs that passed.
        error = _hacked(submission.job)
        stages = [replace(x, verdict=Verdict.FAIL, errors=[error, *x.errors]) for x in stages]
    # popcorn-cli leaves out the job, and then only an empty list shows that something is missing.
    if mode and gpu and (submission.job or not stages):
        stages += missing_stages(stages, mode, gpu, submission.job or Job())
    stages.sort(key=lambda stage: (stage.secret, MODES.index(stage.mode)))
    starts = [run.start_time for run in submission.runs if run.start_time]
    return BoardAnswer(
        identity=f"{submission.board} {submission.id}",
        board=plain_text(submission.board),
        file_name=submission.file_name,
        time=submission.submission_time or next(iter(starts), None),
        stages=stages,
        submission_id=submission.id,
        code=submission.code and submission.code.encode(errors="replace").decode(),
    )


def missing_stages(stages: list[Stage], mode: BoardMode, gpu: str, job: Job) -> list[Stage]:
    """A stand-in for each result that the mode calls for and no failed stage accounts for."""
    if any(stage.verdict == Verdict.FAIL for stage in stages):
        return []
    reason = plain_text(job.error or "it gives no reason")
    if job.status == "hacked":
        return [Stage(mode, gpu, Verdict.FAIL, errors=[_hacked(job)])]
    present = {stage.secret for stage in stages if stage.mode == mode}
    error = f"the board gave no result (job {plain_text(job.status or 'ended')}): {reason}"
    return [
        Stage(mode, gpu, Verdict.UNCHECKED, secret, errors=[error])
        for secret in ((False, True) if mode == "leaderboard" else (False,))
        if secret not in present
    ]


def _hacked(job: Job) -> str:
    return f"marked as hacked: {plain_text(job.error or 'it gives no reason')}"


def _stage(run: BoardRun) -> Stage:
    result = run.result or {}
    prefix = "test" if run.mode == "test" else "benchmark"
    rows = takewhile(lambda row: f"{row}.spec" in result, (f"{prefix}.{n}" for n in count()))
    cases = [_case(result, row, run.passed) for row in rows]
    verdict = stage_verdict(run.passed, cases)
    is_explained = verdict == Verdict.PASS or any(case.errors for case in cases)
    return Stage(
        mode=cast(BoardMode, run.mode),
        gpu=plain_text(run.runner),
        verdict=verdict,
        secret=run.secret,
        score_ns=run.score * 1e9 if run.score else None,
        cases=cases,
        is_whole=str(result.get(f"{prefix}-count", len(cases))) == str(len(cases)),
        errors=[] if is_explained else ["the stage failed; the server does not say why"],
    )


def _case(result: dict[str, Any], row: str, stage_passed: bool) -> CaseRecord:
    case = read_case(str(result[f"{row}.spec"]))
    status = result.get(f"{row}.status")
    mean, error, best, worst = (
        _nanoseconds(result.get(f"{row}.{key}")) for key in ("mean", "err", "best", "worst")
    )
    if status == "pass" or (status is None and (mean or stage_passed)):
        return CaseRecord(
            case=case,
            verdict=Verdict.PASS,
            mean_ns=mean,
            error_ns=error,
            best_ns=best,
            worst_ns=worst,
        )
    # The evaluator writes a case's spec before it runs the case.
    reason = str(result.get(f"{row}.error") or "the stage stopped during this case")
    return CaseRecord(
        case=case, verdict=Verdict.FAIL, errors=[plain_text(reason.replace("\\n", "\n"))]
    )


def _nanoseconds(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError):
        return None
    return number if 0 <= number < math.inf else None
