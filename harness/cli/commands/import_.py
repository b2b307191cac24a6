from pathlib import Path
from typing import Annotated

import typer

from harness.cli.board_runs import print_runs, run_as_json
from harness.cli.options import JsonOption
from harness.cli.output import print_json, stdout
from harness.leaderboard.importing import import_report
from harness.problems import find_problem
from harness.targets import resolve_target
from harness.workspace import Workspace


def command(
    file: Annotated[Path, typer.Argument(help="Saved output of popcorn-cli, text or JSON.")],
    target: Annotated[
        str | None,
        typer.Option(
            "--target",
            metavar="TARGET",
            help="The variant or file that earned the report, so that tune and best can use it.",
        ),
    ] = None,
    problem: Annotated[
        str | None,
        typer.Option(help="A board's name or a problem folder, if the report does not tell."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Record a saved leaderboard report."""
    workspace = Workspace()
    imported = import_report(
        file,
        workspace,
        find_problem(problem) if problem else None,
        resolve_target(target, workspace, problem) if target else None,
    )
    recorded, runs = imported.recorded, imported.recorded.runs
    if as_json:
        print_json(
            {
                "problem": runs[0].problem if runs else None,
                "added": recorded.added,
                "reassigned": recorded.reassigned,
                "updated": recorded.updated,
                "remarks": imported.remarks,
                "runs": [run_as_json(run, imported.problem) for run in runs],
            }
        )
        return
    print_runs(runs)
    for remark in imported.remarks:
        stdout.print(f"{file}: {remark}")
    if count := recorded.added + recorded.reassigned + recorded.updated:
        noun = "run" if count == 1 else "runs"
        stdout.print(f"Recorded {count} {noun} of {runs[0].target} on {runs[0].problem}.")
    else:
        stdout.print("Already recorded; nothing added." if runs else "Nothing recorded.")
