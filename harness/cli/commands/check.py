from pathlib import Path
from typing import Annotated

import typer

from harness import api
from harness.api.evaluating import EvaluationResult, as_target
from harness.cli.case_display import CaseDisplay
from harness.cli.evaluation import conclude
from harness.cli.options import (
    TARGET_HELP,
    CaseOption,
    JsonOption,
    OnOption,
    ProblemOption,
    TimeoutOption,
)
from harness.cli.output import print_json, print_table, stderr, stdout, styled
from harness.findings import worst


def command(
    names: Annotated[list[str], typer.Argument(metavar="TARGET...", help=TARGET_HELP)],
    on: OnOption = None,
    specs: CaseOption = None,
    asm: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            file_okay=False,
            help="Write each kernel's PTX and SASS, or AMD assembly, here.",
        ),
    ] = None,
    timeout: TimeoutOption = None,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Apply the upload rules and compile every launch for the board's GPU. No kernel runs."""
    names = list(dict.fromkeys(names))
    for name in names[1:]:  # A slip in the last name should not cost the checks before it.
        as_target(name, problem, None).problem.chosen_cases(specs)
    results: list[EvaluationResult] = []
    for name in names:
        folder = asm
        if asm and names[1:]:  # Files in different folders may share a name.
            target = as_target(name, problem, None)
            folder = asm / f"{target.name}-{target.sha256[:8]}"
        with CaseDisplay() as display:
            found = api.check(
                name,
                cases=specs,
                problem=problem,
                timeout=timeout,
                progress=display.begin,
                on=on,
                notify=stderr.print,
                asm=folder,
            )
        if asm:
            stderr.print(f"wrote {len(found.written)} files to {folder}")
        if len(names) == 1:
            raise conclude(found, as_json, ran=False)
        if not as_json:
            conclude(found, as_json, ran=False)
            stdout.print()
        results.append(found)
    verdict = worst(result.verdict for result in results)
    if as_json:
        print_json({"verdict": verdict, "targets": [result.to_json() for result in results]})
    else:
        rows = zip(names, (styled(result.verdict) for result in results), strict=True)
        print_table(["target", "verdict"], rows)
    raise typer.Exit(verdict.exit_status)
