"""The boards that a workspace knows, with what this machine can check of each."""

import re
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from typing import Any

from harness.errors import UsageError
from harness.evaluate.records import Machine
from harness.evaluate.session import Session
from harness.gpus import GPUS
from harness.problems import known_problems
from harness.problems.base import Problem
from harness.problems.folder import FolderProblem
from harness.problems.reference_source import ReferenceSource
from harness.workspace import Workspace


@dataclass(frozen=True)
class Board:
    name: str
    gpus: tuple[str, ...]
    deadline: str
    is_open: bool
    checks: str
    """`results`, `results, times` on one of the board's own GPUs, or only `upload rules`."""
    limits: list[str]


@dataclass(frozen=True)
class Listing:
    machine: Machine
    boards: list[Board]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def list_boards(workspace: Workspace) -> Listing:
    problems = sorted(known_problems(workspace), key=lambda problem: problem.name)
    with Session(problems[0], problems[0].gpus[0]) as session:
        machine = session.machine
    return Listing(machine, [_board(problem, machine) for problem in problems])


def is_open(problem: Problem) -> bool:
    """Whether the deadline, which is in UTC, is still ahead. True if there is none."""
    for form in ("%Y-%m-%d %H:%M", "%Y-%m-%d"):
        with suppress(ValueError):
            deadline = datetime.strptime(problem.deadline[:16], form)
            return deadline.replace(tzinfo=UTC) > datetime.now(UTC)
    return True


def _board(problem: Problem, machine: Machine) -> Board:
    # The letter of a model such as the MI300X is not part of the board's name for it.
    cards = [rf"\b{re.escape(GPUS[gpu].name)}X?\b" for gpu in problem.gpus if gpu in GPUS]
    has_its_gpu = any(re.search(card, machine.device) for card in cards)
    checks = "results, times" if has_its_gpu else "results"
    if problem.rules.unsupported or _missing_packages(problem):
        checks = "upload rules"
    limits = limits_here(problem)
    return Board(problem.name, problem.gpus, problem.deadline, is_open(problem), checks, limits)


def limits_here(problem: Problem) -> list[str]:
    missing = _missing_packages(problem)
    return problem.limits + [f"its reference needs {name}, which is not here" for name in missing]


def _missing_packages(problem: Problem) -> list[str]:
    if not isinstance(problem, FolderProblem):
        return []
    try:
        packages = ReferenceSource(problem.files["reference.py"]).imported_packages()
    except UsageError:
        return []  # Evaluating a file on this board names the fault.
    others = (name for name in sorted(packages) if f"{name}.py" not in problem.files)
    return [name for name in others if not find_spec(name)]
