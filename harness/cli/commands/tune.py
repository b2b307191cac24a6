import shlex
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event
from typing import Annotated

import typer

from harness.api.tuning import LARGEST_BATCH, MOST_JOBS, Effort, SearchSummary, TuneResult, tune
from harness.cli.comparisons import print_comparison
from harness.cli.hosts import print_host_uses
from harness.cli.ledger_options import OutOption, print_skipped
from harness.cli.options import (
    HOST_HELP,
    CaseOption,
    JsonOption,
    ProblemOption,
    TargetArgument,
    TimeoutOption,
)
from harness.cli.output import print_finding, print_json, print_prose, print_table, stderr, stdout
from harness.tuning.batch import SIZE
from harness.tuning.study import Status
from harness.workspace import Workspace


def command(
    name: TargetArgument,
    on: Annotated[
        list[str] | None,
        typer.Option(
            "--on",
            metavar="HOST",
            help=f"{HOST_HELP} Repeat it, or write 'HOST*8', to share the search.",
        ),
    ] = None,
    duration: Annotated[
        str | None,
        typer.Option(
            "--budget",
            metavar="TIME",
            help="Such as 90s, 5m or 1h, finals included. Unless --trials is given, 5m, "
            "or 5m for each variant of a batch.",
        ),
    ] = None,
    trials: Annotated[
        int | None, typer.Option(min=1, help="Stop when each shape's search has this many.")
    ] = None,
    batch: Annotated[
        int | None,
        typer.Option(
            min=1,
            max=LARGEST_BATCH,
            help=f"Write this many variants to upload, and time none. {SIZE} if there is no GPU.",
        ),
    ] = None,
    storage: Annotated[
        str | None,
        typer.Option(metavar="URL", help="A database that several machines share the search in."),
    ] = None,
    jobs: Annotated[int | None, typer.Option(min=1, max=MOST_JOBS, help="Compile workers.")] = None,
    seed: Annotated[int | None, typer.Option(help="Seed of the proposals.")] = None,
    out: OutOption = None,
    specs: CaseOption = None,
    problem: ProblemOption = None,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Search a variant's knobs shape by shape, and write what is faster as a new variant.

    A .py file is adopted first. Ctrl-C keeps the best so far, and the same command resumes.
    The exit status is 5 if nothing fails and nothing is written.
    """
    with _stopping_on_ctrl_c() as stop:
        result = tune(
            name,
            cases=specs,
            problem=problem,
            budget=duration,
            trials=trials,
            batch=batch,
            storage=storage,
            jobs=jobs,
            seed=seed,
            out=out,
            timeout=timeout,
            progress=stderr.print,
            stop=stop,
            on=on,
        )
    print_skipped(result.skipped)
    if as_json:
        print_json(result.to_json())
    else:
        if result.effort:
            _print_search(result, result.effort)
        elif result.searches:
            _print_batch(result)
        for finding in result.findings:
            print_finding(finding)
        if result.variants and not result.effort:
            _print_upload(result)
    print_host_uses(result.hosts)
    raise typer.Exit(result.exit_status)


@contextmanager
def _stopping_on_ctrl_c() -> Iterator[Event]:
    """An event that the first Ctrl-C sets. The second one quits."""
    stop = Event()

    def handle(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        stderr.print("Stopping with the best so far. Ctrl-C again quits; the trials are stored.")

    before = signal.signal(signal.SIGINT, handle)
    try:
        yield stop
    finally:
        signal.signal(signal.SIGINT, before)


def _print_search(result: TuneResult, effort: Effort) -> None:
    _print_trials(result.searches)
    stdout.print(
        f"{effort.candidates} candidates in {effort.search_s:.0f} s, "
        f"{effort.candidates_per_minute:.0f} a minute; {effort.elapsed_s:.0f} s with the finals."
    )
    if result.comparison:
        print_comparison(result.comparison, f"interleaved on {result.device}")
    for path in result.variants:
        stdout.print(f"Wrote {path}, which pins only what was faster beyond noise.")
    if not result.variants and not result.findings:
        stdout.print("No candidate was faster beyond noise, so no variant was written.")


def _print_batch(result: TuneResult) -> None:
    _print_trials(result.searches)
    steering = sum(search.board_results for search in result.searches)
    stdout.print(f"Leaderboard results that steered the search: {steering}.")
    for search in result.searches:
        if search.exhausted:
            stdout.print(f"{search.spec} has no candidates left.")
    for path in result.variants:
        stdout.print(f"Wrote {path}")
    if not result.variants and not all(search.exhausted for search in result.searches):
        stdout.print("The budget ended before every shape had a candidate. Nothing was written.")


def _print_upload(result: TuneResult) -> None:
    if result.findings:
        print_prose("None gave a wrong result, but what is listed above could not be checked here.")
    else:
        stdout.print("Their candidates gave the right results here.")
    folder = Workspace().variants
    names = [path.stem if path.parent == folder else str(path) for path in result.variants]
    stdout.print(f"Next: kettle submit {shlex.join(names)} --mode benchmark --wait")


def _print_trials(searches: list[SearchSummary]) -> None:
    statuses = [status for status in Status if any(status in one.trials for one in searches)]
    print_table(
        ["shape", *statuses],
        ([one.spec, *(str(one.trials[status]) for status in statuses)] for one in searches),
    )
    if fault := next((one.first_fault for one in searches if one.first_fault), None):
        stdout.print(f"The first candidate to be dropped: {fault}")
