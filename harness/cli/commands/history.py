import sys
from datetime import datetime
from typing import Annotated

import typer

from harness.api.reading import history
from harness.cli.board_runs import print_whole_run
from harness.cli.ledger_options import DeviceOption, ModeOption, mode_of, print_skipped
from harness.cli.options import JsonOption
from harness.cli.output import microseconds, print_json, print_table, stderr, stdout, styled
from harness.errors import UsageError
from harness.findings import Verdict
from harness.results.runs import Run
from harness.results.store import collector_paused


def command(
    target: Annotated[
        str | None,
        typer.Argument(help="A name or path, or the start of a source's hash or of a run's id."),
    ] = None,
    problem: Annotated[str | None, typer.Option(help="Only runs on this board.")] = None,
    device: DeviceOption = None,
    mode: ModeOption = None,
    verdict: Annotated[Verdict | None, typer.Option(help="Only runs with this verdict.")] = None,
    since: Annotated[datetime | None, typer.Option(help="Only runs from then on, in UTC.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="List at most this many runs.")] = 50,
    fastest: Annotated[
        bool, typer.Option("--fastest", help="List the runs that rank, by their score.")
    ] = False,
    source: Annotated[
        bool, typer.Option("--source", help="Print the source of the first run instead.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List recorded runs, newest first. Show one in full, or get back its source."""
    if source and as_json:
        raise UsageError("--source prints a Python file, so it does not go with --json.")
    with collector_paused():
        result = history(
            target,
            problem=problem,
            device=device,
            mode=mode_of(mode),
            verdict=verdict,
            since=since,
            limit=1 if source else limit,
            fastest=fastest,
        )
    for note in result.notes:
        stderr.print(f"note: {note}")
    print_skipped(result.skipped)
    if source:
        sys.stdout.buffer.write(result.source())
    elif as_json:
        print_json(result.to_json())
    else:
        _print_runs(result.runs, result.matched, result.recorded)
        if target and result.matched == len(result.runs) == 1:
            print_whole_run(result.runs[0])
        elif any(run.verdict != Verdict.PASS for run in result.runs):
            stdout.print("`kettle history RUN` shows a run's errors.")


def _print_runs(runs: list[Run], matched: int, recorded: int) -> None:
    if not runs:
        stdout.print(f"None of the {recorded} runs matches." if recorded else "No runs yet.")
        return
    print_table(
        ["run", "UTC", "target", "source", "mode", "verdict", "score µs"],
        (
            [
                run.id[:8],
                run.time[11:16],
                run.target,
                (run.sha256 or "-")[:8],
                run.mode + ("*" if run.secret else ""),
                styled(run.verdict),
                microseconds(run.score_ns) if run.score_ns else "-",
            ]
            for run in runs
        ),
        groups=(f"{run.time[:10]}, {run.problem} on {run.device}" for run in runs),
    )
    if any(run.secret for run in runs):
        stdout.print("* the board's secret run")
    if matched > len(runs):
        stdout.print(f"{len(runs)} of {matched} runs. --limit lists more.")
