"""`boards` and `add_boards`: the boards that a workspace knows, and what can be checked of each."""

import re
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from harness.errors import UsageError, shortlist
from harness.evaluate.hosts.local import can_run_here
from harness.evaluate.live import local_machine
from harness.evaluate.records import Machine
from harness.gpus import GPUS
from harness.leaderboard.answer import comparable, plain_text
from harness.leaderboard.client import Client, ServerError
from harness.leaderboard.public import LiveBoard
from harness.problems import known_problems
from harness.problems.base import Problem
from harness.problems.checkouts import GPU_MODE, add_checkout, registered_checkouts
from harness.problems.folder import FolderProblem
from harness.starter.reference_source import ReferenceSource
from harness.workspace import Workspace

_PATIENCE_S = 5


@dataclass(frozen=True)
class BoardFacts:
    name: str
    gpus: tuple[str, ...]
    deadline: str
    """In UTC."""
    is_open: bool
    checks: str
    """`results`, `results, times` on one of the board's own GPUs, `upload rules`, or `nothing`."""
    limits: list[str]


@dataclass(frozen=True)
class BoardsResult:
    machine: Machine | None
    """None where no submission can run, as without torch."""
    boards: list[BoardFacts]
    server: str | None
    """The host that the deadlines and GPUs are from, or None if they are the checkouts'."""
    checkouts: list[Path]
    warnings: list[str]
    exit_status = 0

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"checkouts": list(map(str, self.checkouts))}


@dataclass(frozen=True)
class AddedBoards:
    checkout: Path
    boards: list[str]
    is_new: bool
    exit_status = 0

    def to_json(self) -> dict[str, Any]:
        return {"checkout": str(self.checkout), "boards": self.boards, "new": self.is_new}


def boards(*, offline: bool = False, workspace: str | Path | None = None) -> BoardsResult:
    """List the boards, with the server's deadlines unless `offline`. No identity is sent."""
    home = Workspace.at(workspace)
    problems = {problem.name: problem for problem in known_problems(home)}
    checkouts = registered_checkouts(home)
    warnings = [
        f"{home.boards_file} lists {x}, which is gone." for x in checkouts if not x.is_dir()
    ]
    server, live = None, {}
    try:
        if not offline:
            with closing(Client(anonymous=True, timeout=_PATIENCE_S)) as client:
                server, live = client.host, {board.name: board for board in client.boards()}
    except (ServerError, UsageError) as error:
        warnings.append(f"the deadlines are the checkouts', not the server's: {error}")
    machine = local_machine(next(iter(problems.values()))) if can_run_here() else None
    listed = [_board(one, machine, live.get(name), server) for name, one in problems.items()]
    listed += _new_boards([board for name, board in live.items() if name not in problems])
    return BoardsResult(machine, sorted(listed, key=lambda x: x.name), server, checkouts, warnings)


def add_boards(
    source: str | Path = GPU_MODE, *, workspace: str | Path | None = None
) -> AddedBoards:
    """Register the boards of a checkout of reference-kernels. A git URL is cloned first."""
    added = add_checkout(Workspace.at(workspace), str(source))
    return AddedBoards(added.checkout, added.boards, added.is_new)


def is_open(deadline: str) -> bool:
    """Whether a deadline, which is in UTC, is still ahead. True if there is none."""
    for form in ("%Y-%m-%d %H:%M", "%Y-%m-%d"):
        with suppress(ValueError):
            return datetime.strptime(deadline[:16], form).replace(tzinfo=UTC) > datetime.now(UTC)
    return True


def _board(
    problem: Problem, machine: Machine | None, live: LiveBoard | None, server: str | None
) -> BoardFacts:
    gpus, deadline = _gpus_and_deadline(live) if live else (problem.gpus, problem.deadline)
    # The letter of a model such as the MI300X is not part of the board's name for it.
    cards = [rf"\b{re.escape(GPUS[gpu].name)}X?\b" for gpu in gpus if gpu in GPUS]
    has_its_gpu = machine and any(re.search(card, machine.device) for card in cards)
    checks = "results, times" if has_its_gpu else "results"
    if not machine or problem.rules.unsupported or _missing_packages(problem):
        checks = "upload rules"
    limits = limits_here(problem)
    if server and not live:
        limits.append("the server does not have this board")
    if live and (changed := _changed_files(problem, live)):
        limits.append(f"the server has another {shortlist(changed)} than your checkout")
    return BoardFacts(problem.name, gpus, deadline, is_open(deadline), checks, limits)


def _new_boards(live: list[LiveBoard]) -> Iterator[BoardFacts]:
    """Yield the open ones of the boards that only the server has."""
    for board in live:
        gpus, deadline = _gpus_and_deadline(board)
        if is_open(deadline):
            limit = "no checkout here has this board: `git pull` in one, or `kettle boards add`"
            yield BoardFacts(plain_text(board.name), gpus, deadline, True, "nothing", [limit])


def _gpus_and_deadline(live: LiveBoard) -> tuple[tuple[str, ...], str]:
    return tuple(map(plain_text, live.gpus)), f"{live.deadline:%Y-%m-%d %H:%M}"


def _changed_files(problem: Problem, live: LiveBoard) -> list[str]:
    own = problem.files if isinstance(problem, FolderProblem) else {}
    return [
        name
        for name, path in own.items()
        if name in live.files and comparable(live.files[name]) != comparable(path.read_bytes())
    ]


def limits_here(problem: Problem) -> list[str]:
    missing = _missing_packages(problem)
    return problem.limits + [f"its reference needs {name}, which is not here" for name in missing]


def _missing_packages(problem: Problem) -> list[str]:
    if not isinstance(problem, FolderProblem) or not can_run_here():
        return []
    try:
        packages = ReferenceSource(problem.files["reference.py"]).imported_packages()
    except UsageError:
        return []  # Evaluating a file on this board names the fault.
    others = (name for name in sorted(packages) if f"{name}.py" not in problem.files)
    return [name for name in others if not find_spec(name)]
