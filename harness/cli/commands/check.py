import re
from pathlib import Path
from typing import Annotated

import typer

from harness.cases import shape_of
from harness.cli.evaluation import announce, chosen_cases, conclude, progress_display
from harness.cli.options import CaseOption, JsonOption, ProblemOption, TargetArgument, TimeoutOption
from harness.cli.output import stderr
from harness.evaluate.evaluation import check
from harness.evaluate.records import Evaluation
from harness.files import write_atomically
from harness.targets import resolve_target
from harness.workspace import Workspace


def command(
    name: TargetArgument,
    specs: CaseOption = None,
    asm: Annotated[
        Path | None,
        typer.Option(metavar="DIR", file_okay=False, help="Write each kernel's assembly here."),
    ] = None,
    timeout: TimeoutOption = None,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Apply the upload rules and compile every launch for the board's GPU. No kernel runs."""
    target = resolve_target(name, Workspace(), problem)
    cases = chosen_cases(target.problem, specs)
    announce(target, as_json)
    with progress_display() as progress:
        evaluation = check(target, cases, timeout, progress)
    if asm:
        stderr.print(f"wrote {_write_assembly(evaluation, asm, target.name)} files to {asm}")
    raise conclude(target, evaluation, as_json, ran=False)


def _write_assembly(evaluation: Evaluation, folder: Path, name: str) -> int:
    files = {}
    for result in evaluation.cases:
        shape = "x".join(map(str, shape_of(result.case).values()))
        for number, launch in enumerate(result.launches, 1):
            if launch.compiled:
                stem = re.sub(r"[^\w.-]", "_", f"{name}-{shape}-{number}-{launch.name}")
                files[folder / f"{stem[:200]}.s"] = launch.compiled.assembly
    for path, assembly in files.items():
        write_atomically(path, assembly.encode())
    return len(files)
