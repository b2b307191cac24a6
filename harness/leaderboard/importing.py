"""Record a saved popcorn-cli output in the ledger."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from harness.cases import format_spec, shape_of
from harness.errors import UsageError
from harness.leaderboard.answer import BoardAnswer, comparable, is_same_code, plain_text
from harness.leaderboard.recording import Origin, Recorded, record
from harness.leaderboard.saved_output import read_saved_output
from harness.problems import known_problems
from harness.problems.base import Problem
from harness.workspace import Workspace

if TYPE_CHECKING:
    from harness.targets import Target


@dataclass(frozen=True)
class Imported:
    problem: Problem | None
    """The report's board, or None if Kettle knows only its name."""
    recorded: Recorded
    remarks: list[str]


def import_report(
    path: Path,
    workspace: Workspace,
    problem: Problem | None = None,
    target: Target | None = None,
    time: datetime | None = None,
) -> Imported:
    """Record one report. `time` is when it ran, if the report does not say."""
    answer = read_saved_output(path)
    if not answer.stages:
        return Imported(problem, Recorded([]), answer.remarks)
    problem = _problem_of(answer, path, target.problem if target else problem, workspace)
    if target:
        _require_earned(answer, path, target)
    if time and (answer.time or answer.code):
        answer.remarks.append("--time was not used: the server's own record dates it")
        time = None
    if not answer.code:  # The time beside the server's code tells one submission from another.
        answer.time = answer.time or datetime.fromtimestamp(path.stat().st_mtime, UTC)
    origin = Origin(uploaded_name(answer) or path.stem, problem, target, time=time)
    recorded = record(workspace, answer, origin)
    if any(run.timed_cases and not run.score_ns for run in recorded.runs):
        answer.remarks.append("it lacks a time for some ranked case, so it has no score")
    return Imported(problem, recorded, answer.remarks)


def _require_earned(answer: BoardAnswer, path: Path, target: Target) -> None:
    """Refuse a target that the report shows was not the uploaded file."""
    if (gpu := answer.stages[0].gpu) != target.gpu:
        raise UsageError(f"{path} ran on {gpu}, but {target.name} is written for {target.gpu}.")
    differs = answer.code and not is_same_code(answer.code, target.source)
    if answer.shown_code:
        differs = not comparable(answer.shown_code).startswith(comparable(target.source))
    if differs:
        raise UsageError(
            f"the code in {path} is not the source of {target.name}, which may have changed since "
            "the upload. Leave out --target, or name the file that was uploaded."
        )


def uploaded_name(answer: BoardAnswer) -> str | None:
    """Return the uploaded file's name for its runs, unless that is just `submission`."""
    stem = PureWindowsPath(plain_text(answer.file_name or "")).stem
    return None if stem in ("", "submission") else stem


def _problem_of(
    answer: BoardAnswer, path: Path, given: Problem | None, workspace: Workspace
) -> Problem | None:
    if given and answer.board and answer.board != given.name:
        raise UsageError(f"{path} is a report from {answer.board}, not from {given.name}.")
    cases = [row.case for stage in answer.stages for row in stage.cases]
    known = [given] if given else known_problems(workspace)
    problem = given or next((one for one in known if one.name == answer.board), None)
    if problem:
        for case in cases:
            if not set(shape_of(case)) <= set(problem.shape_keys):
                spec = format_spec(case)
                raise UsageError(f"{path} has the case '{spec}', which is not of {problem.name}.")
    if problem or answer.board:
        return problem
    # Other boards have the keys m, n and k too, so one of the shapes must also be the problem's.
    shapes = [shape_of(case) for case in cases]
    fitting = [
        problem
        for problem in known
        if all(set(shape) == set(problem.shape_keys) for shape in shapes)
        and any(shape_of(case) in shapes for case in problem.cases)
    ]
    if len(fitting) != 1:
        raise UsageError(f"{path} does not name its board, nor do its cases tell. Add --problem.")
    return fitting[0]
