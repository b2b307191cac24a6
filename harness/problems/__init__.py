"""The boards. Each module defines `PROBLEM`, and imports torch only inside its methods."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

from harness.errors import UsageError, nearest
from harness.plugins import discover
from harness.problems.base import Problem
from harness.problems.checkouts import how_to_get_boards, registered_boards
from harness.problems.folder import FolderProblem
from harness.workspace import Workspace


@cache
def built_in_problems() -> dict[str, Problem]:
    return {problem.name: problem for problem in discover(__name__, "PROBLEM")}


def find_problem(
    name: str, relative_to: Path = Path(), workspace: Workspace | None = None
) -> Problem:
    """Return a built-in or registered board by its name, or a problem folder by its path."""
    built_in = built_in_problems()
    if name in built_in:
        return built_in[name]
    folder = relative_to / Path(name).expanduser()
    if not (folder / "task.yml").is_file():
        workspace = workspace or Workspace()
        boards = registered_boards(workspace)
        folder = boards.get(name, folder)
        if not folder.is_dir():
            close = nearest(name, [*built_in, *boards])
            guess = f"Did you mean '{close}'? " if close else ""
            advice = how_to_get_boards(workspace)
            raise UsageError(f"unknown problem '{name}': no such board or folder. {guess}{advice}")
    problem = FolderProblem(folder.resolve())
    return built_in.get(problem.name, problem)


def known_problems(workspace: Workspace) -> list[Problem]:
    """Return the built-in boards, and each registered one whose folder can be read."""
    problems = dict(built_in_problems())
    for name, folder in registered_boards(workspace).items():
        with suppress(UsageError):
            problems.setdefault(name, FolderProblem(folder))
    return list(problems.values())


def recorded_problem(name: str, address: str | None, workspace: Workspace) -> Problem:
    """Return the board of a run in the ledger: by its folder, or by name if that has moved."""
    has_folder = address and (workspace.root / address).is_dir()
    return find_problem(address if address and has_folder else name, workspace.root, workspace)


def reference_to(problem: Problem, folder: Path, workspace: Workspace) -> str:
    """Return what a variant in `folder` writes for its problem: the name if that finds it."""
    registered = registered_boards(workspace).get(problem.name)
    if problem.address in (problem.name, str(registered)):
        return problem.name
    return os.path.relpath(problem.address, folder.resolve())
