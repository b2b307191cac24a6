"""What a board asks for, and the AGENTS.md that tells a coding agent so."""

from dataclasses import dataclass
from pathlib import Path

from harness.cases import format_spec, shape_of
from harness.files import write_atomically
from harness.forms import Form
from harness.problems.base import BuiltInProblem, Problem
from harness.problems.folder import FolderProblem
from harness.starter.reference_source import ReferenceSource
from harness.workspace import Workspace

AGENTS = Path(__file__).with_name("AGENTS.md")

_SCORES = {
    "geom": "the geometric mean of the times of",
    "mean": "the mean of the times of",
    "last": "the time of",
}


@dataclass(frozen=True)
class Briefing:
    problem: Problem
    forms: tuple[Form, Form] | str
    """Of the first case's inputs and output, or else why they are not known."""

    @property
    def outline(self) -> list[str]:
        if isinstance(self.forms, str):
            return [self.forms]
        return [f"data: {self.forms[0]}", f"output: {self.forms[1]}"]

    @property
    def tolerance(self) -> str:
        if isinstance(problem := self.problem, FolderProblem):
            return ReferenceSource(problem.files["reference.py"]).tolerance()
        assert isinstance(problem, BuiltInProblem)
        return f"rtol {problem.tolerance:g}, atol {problem.tolerance:g}"

    def facts(self) -> list[str]:
        """Return the lines that say the inputs, the tolerance and the score."""
        problem = self.problem
        leaves = () if isinstance(self.forms, str) else self.forms[0].leaves("data")
        unstated = any(form.kind == "tensor" and not form.strides for _, form in leaves)
        return [
            f"In its first case, {format_spec(shape_of(problem.cases[0]))}:",
            *(f"  {line}" for line in self.outline),
            *["  A tensor is contiguous unless its strides are given."] * unstated,
            f"Tolerance: {self.tolerance}",
            f"The score is {_SCORES[problem.ranking]}:",
            *(f"  {format_spec(case)}" for case in problem.ranked),
        ]

    def rules(self) -> list[str]:
        """Return what this board's evaluator does that a kernel must allow for."""
        rules, timer = self.problem.rules, self.problem.rules.timer
        particular = {
            "The board's check reads the very inputs that you got, so leave them unchanged.": (
                not rules.clones_inputs
            ),
            f"Up to {rules.batch} calls run before any is checked, so each needs its own output.": (
                rules.batch > 1
            ),
            "Calls are captured in a CUDA graph, so none may wait for the GPU.": (
                rules.captures_graph
            ),
            "Only cuBLAS's own order of summation meets the tolerance.": rules.needs_cublas_bits,
        }
        return [
            f"Timer: {timer.clock}. Cache flush before each sample: {timer.flush}.",
            f"The tests must end within {self.problem.stage_timeouts[0]} s, compiling included.",
            *(rule for rule, applies in particular.items() if applies),
        ]


def brief_agents(workspace: Workspace, briefing: Briefing) -> Path | None:
    """Add the board to AGENTS.md, and return that if it changed. A user's own is left alone."""
    path, general = workspace.root / AGENTS.name, AGENTS.read_bytes()
    present = path.read_bytes() if path.exists() else general
    lines, heading = present.splitlines(), f"## The board {briefing.problem.name}"
    if lines[:1] != general.splitlines()[:1] or heading.encode() in lines:
        return None
    quoted = [*briefing.problem.description.strip().splitlines(), "", *briefing.facts()]
    section = [
        *("", heading, ""),
        *(f"    {line}".rstrip() for line in quoted),
        "",
        *(f"- {rule}" for rule in briefing.rules()),
    ]
    added = "".join(f"{line}\n" for line in section).encode(errors="replace")
    write_atomically(path.resolve(), present + added)
    return path
