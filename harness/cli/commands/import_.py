from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from harness.cli.board_runs import print_runs, run_as_json
from harness.cli.options import JsonOption
from harness.cli.output import Cell, microseconds, print_json, print_table, stderr, stdout, styled
from harness.errors import UsageError
from harness.findings import Verdict
from harness.leaderboard.importing import Imported, import_report, import_reports
from harness.problems import find_problem
from harness.targets import resolve_target
from harness.workspace import Workspace


def command(
    files: Annotated[
        list[Path],
        typer.Argument(metavar="FILE...", help="Saved output of popcorn-cli, text or JSON."),
    ],
    target: Annotated[
        str | None,
        typer.Option(
            "--target",
            metavar="TARGET",
            help="The variant or file that earned the reports, so that tune and best can use them.",
        ),
    ] = None,
    problem: Annotated[
        str | None,
        typer.Option(help="A board's name or a problem folder, if a report does not tell."),
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help='When a text report ran, as in "2026-03-20 16:29", in UTC unless it has an '
            "offset. By default, when its file was last changed.",
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Record saved leaderboard reports."""
    workspace, when = Workspace(), None if time is None else _parsed(time)
    board = find_problem(problem) if problem else None
    earner = resolve_target(target, workspace, problem) if target else None
    if len(files) == 1:
        imported = import_report(files[0], workspace, board, earner, when)
        if as_json:
            print_json(_as_json(imported))
        else:
            _print_one(files[0], imported)
        return
    read, refused = import_reports(files, workspace, board, earner, when)
    if as_json:
        reports = [{"file": str(file), **_as_json(one)} for file, one in read.items()]
        errors = [{"file": str(file), "error": error} for file, error in refused.items()]
        print_json({"reports": reports, "refused": errors})
    else:
        _print_many(read)
    for error in refused.values():
        stderr.print(f"error: {error}")
    raise typer.Exit(2 if refused else 0)


def _parsed(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip())
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"cannot read the time '{text}'. Write it as 2026-03-20 or \"2026-03-20 16:29\"."
        ) from None


def _as_json(imported: Imported) -> dict[str, Any]:
    recorded = imported.recorded
    return {
        "problem": recorded.runs[0].problem if recorded.runs else None,
        "added": recorded.added,
        "reassigned": recorded.reassigned,
        "updated": recorded.updated,
        "remarks": imported.remarks,
        "runs": [run_as_json(run, imported.problem) for run in recorded.runs],
    }


def _print_one(file: Path, imported: Imported) -> None:
    runs = imported.recorded.runs
    print_runs(runs)
    for remark in imported.remarks:
        stdout.print(f"{file}: {remark}")
    if count := imported.recorded.written:
        noun = "run" if count == 1 else "runs"
        stdout.print(f"Recorded {count} {noun} of {runs[0].target} on {runs[0].problem}.")
    else:
        stdout.print("Already recorded; nothing added." if runs else "Nothing recorded.")


def _print_many(read: dict[Path, Imported]) -> None:
    rows: list[list[Cell]] = []
    boards = []
    for imported in read.values():
        if runs := imported.recorded.runs:
            # The run to look at: the one that failed, or else the last public one.
            failed = [run for run in runs if run.verdict != Verdict.PASS]
            shown = failed[0] if failed else max(reversed(runs), key=lambda run: not run.secret)
            score = shown.score_ns
            rows.append(
                [
                    shown.id[:8],
                    runs[0].target,
                    shown.mode,
                    styled(shown.verdict),
                    microseconds(score) if score else "-",
                    str(imported.recorded.written or "none"),
                ]
            )
            boards.append(runs[0].problem)
    if rows:
        print_table(["run", "name", "mode", "verdict", "score µs", "new runs"], rows, groups=boards)
    for file, imported in read.items():
        for remark in imported.remarks:
            stdout.print(f"{file}: {remark}")
    counts = [one.recorded.written for one in read.values() if one.recorded.written]
    stdout.print(f"Runs recorded: {sum(counts)}. Files that they came from: {len(counts)}.")
