from pathlib import Path
from typing import Annotated

import typer

from harness.api.importing import HistoryImport, import_history, import_reports
from harness.cli.board_runs import print_runs
from harness.cli.options import JsonOption
from harness.cli.output import Cell, microseconds, print_json, print_table, stderr, stdout, styled
from harness.errors import UsageError, shortlist
from harness.findings import Verdict
from harness.leaderboard.importing import Imported


def command(
    files: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[FILE]...", help="Saved output of popcorn-cli, text or JSON."),
    ] = None,
    from_server: Annotated[
        bool,
        typer.Option("--from-server", help="Fetch all your past submissions, with their code."),
    ] = False,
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
        typer.Option(
            help="A board's name or a problem folder, if a report does not tell. "
            "With --from-server, only that board."
        ),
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
    """Record saved leaderboard reports, or your whole history from the server."""
    if from_server:
        if files or target or time:
            raise UsageError("--from-server takes no file, --target or --time.")
        fetched = import_history(problem=problem, progress=stderr.print)
        print_json(fetched.to_json()) if as_json else _print_fetched(fetched)
        raise typer.Exit(fetched.exit_status)
    result = import_reports(*files or (), target=target, problem=problem, time=time)
    if as_json:
        print_json(result.to_json())
    elif result.is_of_one_file:
        _print_one(*next(iter(result.read.items())))
    else:
        _print_many(result.read)
    for error in result.refused.values():
        stderr.print(f"error: {error}")
    raise typer.Exit(result.exit_status)


def _print_fetched(fetched: HistoryImport) -> None:
    if fetched.listed or not fetched.obstacle:
        stdout.print(
            f"Submissions on the server: {fetched.listed}. Imported: {len(fetched.imported)}. "
            f"Already recorded: {fetched.known}."
        )
    if fetched.running:
        stdout.print(f"Still running, so left out: {shortlist(list(map(str, fetched.running)))}.")
    if fetched.obstacle:
        stderr.print(f"error: {fetched.obstacle}")
    elif fetched.imported:
        stdout.print(
            "`kettle history` lists them, and `kettle history RUN --source` gives the code."
        )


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
