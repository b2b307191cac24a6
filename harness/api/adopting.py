"""`adopt`: turn a hand-written file into a template and a variant that give the same code."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

from harness.adopt.adoption import Proof, adopt_file
from harness.adopt.knobs import Knob
from harness.adopt.sites import Left
from harness.api.limits import require_timeout
from harness.errors import UsageError
from harness.evaluate.hosts.choosing import opened_host
from harness.targets import resolve_target
from harness.workspace import Workspace


@dataclass(frozen=True)
class AdoptedKnob:
    name: str
    lines: list[int]
    """Where the file has it."""
    per_shape: bool
    values: list[Any]
    """The author's."""
    range: list[Any]
    formula: str | None

    @classmethod
    def of(cls, knob: Knob) -> Self:
        return cls(knob.name, knob.lines, bool(knob.values), knob.used, knob.range, knob.formula)


@dataclass(frozen=True)
class AdoptResult:
    variant: Path
    proof: Proof
    """What the rendered file shares with the original: `text`, or else `syntax`, its tree."""
    files: list[Path] = field(default_factory=list)
    """What was written. Empty, like all that follows, if the variant was there already."""
    knobs: list[AdoptedKnob] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)
    """Knobs with a range that the variant's `tune` keeps out of the search."""
    left: list[Left] = field(default_factory=list)
    obstacle: str | None = None
    """Why the file's calls could not be followed on every shape, so that more knobs are shared."""
    stuck: dict[str, str] = field(default_factory=dict)
    """Those of `held` that cannot change alone, each with how another value failed."""
    untried: list[str] = field(default_factory=list)
    """Knobs in the search for which there was no time, or no way, to try another value."""
    exit_status = 0

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"variant": str(self.variant), "files": list(map(str, self.files))}


def adopt(
    file: str | Path,
    *,
    name: str | None = None,
    problem: str | Path | None = None,
    timeout: float | None = None,
    workspace: str | Path | None = None,
    on: str | None = None,
    notify: Callable[[str], None] | None = None,
) -> AdoptResult:
    """Write a template and a variant that give the same code as a file, with its settings as knobs.

    If the file has settings inside functions, it is called on each listed shape, as by `check`.
    Each knob that is to be searched is then tried with another value.
    """
    require_timeout(timeout)
    if Path(file).suffix.lower() != ".py":
        raise UsageError(f"adopt takes a .py file, which {file} is not.")
    board = None if problem is None else str(problem)
    target = resolve_target(str(file), Workspace.at(workspace), board)
    with opened_host(on, target.workspace, target.gpu, notify, needs_card=False) as host:
        adoption = adopt_file(target, name, timeout, host, notify or (lambda text: None))
    if not (plan := adoption.plan):
        return AdoptResult(adoption.variant.path, adoption.proof)
    return AdoptResult(
        adoption.variant.path,
        adoption.proof,
        adoption.files,
        list(map(AdoptedKnob.of, plan.knobs)),
        plan.constraints,
        plan.held,
        plan.left,
        plan.obstacle,
        adoption.tried.stuck,
        adoption.tried.untried,
    )
