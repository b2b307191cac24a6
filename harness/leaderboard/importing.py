"""Record a saved popcorn-cli output in the ledger, once."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING

from harness.cases import format_spec, shape_of
from harness.errors import UsageError
from harness.leaderboard.answer import BoardAnswer, ledger_runs, plain_text
from harness.leaderboard.saved_output import read_saved_output
from harness.problems import built_in_problems
from harness.problems.base import Problem
from harness.results import ledger
from harness.results.ledger import Run
from harness.workspace import Workspace

if TYPE_CHECKING:
    from harness.targets import Target


@dataclass(frozen=True)
class Imported:
    problem: Problem | None
    """The report's board, or None if Kettle knows only its name."""
    runs: list[Run]
    added: int
    reassigned: int
    """Runs of an earlier import that now belong to the target."""
    remarks: list[str]


def import_report(
    path: Path, workspace: Workspace, problem: Problem | None = None, target: Target | None = None
) -> Imported:
    answer = read_saved_output(path)
    if not answer.stages:
        return Imported(problem, [], 0, 0, answer.remarks)
    problem = _problem_of(answer, path, target.problem if target else problem)
    if target and (gpu := answer.stages[0].gpu) != target.gpu:
        raise UsageError(f"{path} ran on {gpu}, but {target.name} is written for {target.gpu}.")
    answer.time = answer.time or datetime.fromtimestamp(path.stat().st_mtime, UTC)
    runs = ledger_runs(answer, "import", _name(answer, path), problem, target)
    added = ledger.append_new(workspace, runs, target.source if target else None)
    reassigned = _reassign(workspace, runs, target) if target else 0
    return Imported(problem, runs, len(added), reassigned, answer.remarks)


def _name(answer: BoardAnswer, path: Path) -> str:
    """A name for the runs: the uploaded file's, or the report's if that is just `submission`."""
    stem = PureWindowsPath(plain_text(answer.file_name or "")).stem
    return path.stem if stem in ("", "submission") else stem


def _problem_of(answer: BoardAnswer, path: Path, given: Problem | None) -> Problem | None:
    if given and answer.board and answer.board != given.name:
        raise UsageError(f"{path} is a report from {answer.board}, not from {given.name}.")
    cases = [record.case for stage in answer.stages for record in stage.cases]
    problem = given or built_in_problems().get(answer.board or "")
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
        for problem in built_in_problems().values()
        if all(set(shape) == set(problem.shape_keys) for shape in shapes)
        and any(shape_of(case) in shapes for case in problem.cases)
    ]
    if len(fitting) != 1:
        raise UsageError(f"{path} does not name its board, nor do its cases tell. Add --problem.")
    return fitting[0]


def _reassign(workspace: Workspace, runs: list[Run], target: Target) -> int:
    """Move runs of an earlier import to the target. Of two lines with one id, the later counts."""
    by_id = {run.id: run for run in runs}
    earlier, _ = ledger.read(
        workspace,
        lambda run: run.id in by_id and run.command == "import" and run.sha256 != target.sha256,
    )
    for run in earlier:
        ledger.append(workspace, replace(by_id[run.id], time=run.time), target.source)
    return len(earlier)
