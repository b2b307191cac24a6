import shlex
from typing import Annotated, Any

import typer

from harness.cases import format_spec, shape_of
from harness.cli.options import JsonOption
from harness.cli.output import print_json, print_prose, stdout
from harness.evaluate.outline import describe
from harness.problems import find_problem
from harness.problems.base import BuiltInProblem, Problem
from harness.problems.folder import FolderProblem
from harness.problems.listing import is_open, limits_here
from harness.starter.new_variant import NewVariant, create_variant, reference_of
from harness.workspace import Workspace

_SCORES = {
    "geom": "the geometric mean of the times of",
    "mean": "the mean of the times of",
    "last": "the time of",
}


def command(
    board: Annotated[
        str, typer.Argument(metavar="BOARD", help="A name from `kettle boards`, or a folder.")
    ],
    gpu: Annotated[
        str | None, typer.Option(metavar="G", help="The GPU. By default, the board's first.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="N", help="The variant's name. By default, the board's.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write a variant and a template to start a board from, and say what the board asks for."""
    workspace = Workspace()
    problem = find_problem(board, workspace=workspace)
    new = create_variant(problem, workspace, name, gpu)
    facts = {
        "variant": new.variant.name,
        "problem": problem.name,
        "gpu": new.variant.gpu,
        "files": list(map(str, new.files)),
        "description": problem.description,
        "outline": describe(problem),
        "tolerance": _tolerance(problem),
        "ranking": problem.ranking,
        "ranked_cases": list(map(format_spec, problem.ranked)),
        "limits": limits_here(problem),
    }
    if as_json:
        print_json(facts)
    else:
        _print(new, facts)


def _tolerance(problem: Problem) -> str:
    if isinstance(problem, FolderProblem):
        return reference_of(problem).tolerance()
    assert isinstance(problem, BuiltInProblem)
    return f"rtol {problem.tolerance:g}, atol {problem.tolerance:g}"


def _print(new: NewVariant, facts: dict[str, Any]) -> None:
    variant, problem = new.variant, new.variant.problem
    others = [gpu for gpu in problem.gpus if gpu != variant.gpu]
    choice = f" (--gpu also takes {', '.join(others)})" if others else ""
    print_prose(f"{problem.name}, for the GPU {variant.gpu}{choice}")
    for line in problem.description.strip().splitlines():
        print_prose(f"  | {line}", indent="  | ")
    stdout.print()
    stdout.print(f"In its first case, {format_spec(shape_of(problem.cases[0]))}:")
    for line in facts["outline"].splitlines():
        print_prose(f"  {line}")
    print_prose(f"Tolerance: {facts['tolerance']}")
    stdout.print(f"The score is {_SCORES[problem.ranking]}:")
    for spec in facts["ranked_cases"]:
        print_prose(f"  {spec}")
    notes = limits_here(problem)
    if variant.local_only:
        notes.append(f"the board has no {variant.gpu}, so this variant cannot be uploaded")
    if not is_open(problem):
        notes.append(f"the board closed on {problem.deadline[:10]}")
    for note in notes:
        print_prose(f"Note: {note}.")
    stdout.print()
    for path in new.files:
        stdout.print(f"wrote {path}")
    start = "Kettle's starter" if new.is_tuned else "the board's reference"
    editable = variant.template.path if variant.template else variant.path
    print_prose(f"It starts from {start}. Your changes go in {editable}.")
    stdout.print(f"Next: kettle eval {shlex.quote(variant.name)} --mode test")
