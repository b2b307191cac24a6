"""`init` and `new`: a workspace, and a first variant for a board."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from harness.api.listing import is_open, limits_here
from harness.cases import format_spec
from harness.errors import UsageError
from harness.evaluate.board_forms import forms_of
from harness.evaluate.hosts.choosing import opened_host
from harness.evaluate.hosts.settings import LOCAL
from harness.forms import Form
from harness.problems import find_problem
from harness.starter import create_workspace
from harness.starter.briefing import Briefing, brief_agents
from harness.starter.new_variant import create_variant
from harness.variants import Variant
from harness.workspace import Workspace


@dataclass(frozen=True)
class InitResult:
    files: dict[Path, bool]
    """Each starter file, and whether it was written. One that was there is kept."""
    exit_status = 0

    def to_json(self) -> dict[str, Any]:
        states = {str(path): "wrote" if is_new else "kept" for path, is_new in self.files.items()}
        return {"files": [{"path": path, "state": state} for path, state in states.items()]}


@dataclass(frozen=True)
class NewResult:
    variant: Variant
    files: list[Path]
    origin: str
    """What it starts from, in words."""
    editable: Path
    """Where the user's changes go."""
    briefing: Briefing
    exit_status = 0

    @property
    def notes(self) -> list[str]:
        variant, problem = self.variant, self.variant.problem
        notes = limits_here(problem)
        if variant.local_only:
            notes.append(f"the board has no {variant.gpu}, so this variant cannot be uploaded")
        if not is_open(problem.deadline):
            notes.append(f"the board closed on {problem.deadline[:10]}")
        return notes

    def to_json(self) -> dict[str, Any]:
        problem = self.variant.problem
        return {
            "variant": self.variant.name,
            "problem": problem.name,
            "gpu": self.variant.gpu,
            "files": list(map(str, self.files)),
            "editable": str(self.editable),
            "description": problem.description,
            "outline": "\n".join(self.briefing.outline),
            "tolerance": self.briefing.tolerance,
            "ranking": problem.ranking,
            "ranked_cases": list(map(format_spec, problem.ranked)),
            "limits": limits_here(problem),
        }


def init(folder: str | Path) -> InitResult:
    """Make a workspace with AGENTS.md, starter variants and an example. It overwrites nothing."""
    return InitResult(create_workspace(Workspace(Path(folder))))


def new(
    board: str | Path,
    *,
    gpu: str | None = None,
    name: str | None = None,
    lang: str | None = None,
    from_board: bool = False,
    workspace: str | Path | None = None,
    on: str | None = None,
    notify: Callable[[str], None] | None = None,
) -> NewResult:
    """Write a variant and its code to start a board from, and say what the board asks for."""
    home = Workspace.at(workspace)
    problem = find_problem(str(board), workspace=home)

    @cache
    def forms() -> tuple[Form, Form]:
        # Only a start in CUDA needs them, so nothing else is worth a default host's cost.
        where = on or (None if lang else LOCAL)
        with opened_host(where, home, gpu or problem.gpus[0], notify, needs_card=False) as host:
            return forms_of(problem, problem.cases[:1], host)[0]

    made = create_variant(problem, home, name, gpu, lang, from_board, forms)
    try:
        briefing = Briefing(problem, forms())
    except UsageError as error:
        briefing = Briefing(problem, error.message)
    files = [*filter(None, [brief_agents(home, briefing)]), *made.files]
    return NewResult(made.variant, files, made.origin, made.editable, briefing)
