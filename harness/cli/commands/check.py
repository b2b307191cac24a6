from pathlib import Path
from typing import Annotated

import typer

from harness import api
from harness.cli.evaluation import conclude, progress_display
from harness.cli.options import CaseOption, JsonOption, ProblemOption, TargetArgument, TimeoutOption
from harness.cli.output import stderr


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
    with progress_display() as progress:
        result = api.check(name, cases=specs, problem=problem, timeout=timeout, progress=progress)
    if asm:
        stderr.print(f"wrote {len(result.write_assembly(asm))} files to {asm}")
    raise conclude(result, as_json, ran=False)
