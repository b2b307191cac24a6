"""The boards. Each module defines `PROBLEM`, and imports torch only inside its methods."""

from functools import cache
from pathlib import Path

from harness.errors import UsageError, suggest
from harness.plugins import discover
from harness.problems.base import Problem
from harness.problems.folder import FolderProblem


@cache
def built_in_problems() -> dict[str, Problem]:
    return {problem.name: problem for problem in discover(__name__, "PROBLEM")}


def find_problem(name: str, relative_to: Path = Path()) -> Problem:
    """A built-in board by its name, or a GPU MODE problem folder by its path."""
    problems = built_in_problems()
    if name in problems:
        return problems[name]
    folder = relative_to / Path(name).expanduser()
    if folder.is_dir():
        return FolderProblem(folder.resolve())
    advice = suggest(name, problems)
    raise UsageError(f"unknown problem '{name}': no such board or folder. {advice}")
