from typing import Annotated

import typer

from harness.api.comparing import MOST_RUNS, compare
from harness.cli.comparisons import print_comparison
from harness.cli.hosts import print_host_uses
from harness.cli.ledger_options import DeviceOption, ModeOption, mode_of, print_skipped
from harness.cli.options import (
    TARGET_HELP,
    CaseOption,
    JsonOption,
    OnOption,
    ProblemOption,
    TimeoutOption,
)
from harness.cli.output import print_finding, print_json, stderr
from harness.errors import UsageError
from harness.evaluate.live import RUNS
from harness.results.statistics import ENOUGH_RUNS


def command(
    names: Annotated[
        list[str],
        typer.Argument(metavar="A B...", help=f"{TARGET_HELP} The first is the baseline."),
    ],
    from_ledger: Annotated[
        bool,
        typer.Option(
            "--ledger",
            help="Use recorded runs, which a source's hash or a run's id may also name. "
            "--device and --mode imply it, as does a machine with no GPU.",
        ),
    ] = False,
    device: DeviceOption = None,
    mode: ModeOption = None,
    runs: Annotated[
        int, typer.Option(min=ENOUGH_RUNS, max=MOST_RUNS, help="Processes for each file, on a GPU.")
    ] = RUNS,
    on: OnOption = None,
    specs: CaseOption = None,
    timeout: TimeoutOption = None,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether each B is faster than A, slower, the same, or too close to tell.

    The exit status is 1 if a B is slower overall or a file fails, and 3 if nothing can be timed.
    """
    try:
        result = compare(
            *names,
            cases=specs,
            ledger=from_ledger,
            device=device,
            mode=mode_of(mode),
            runs=runs,
            timeout=timeout,
            problem=problem,
            progress=stderr.print,
            on=on,
        )
    except UsageError as error:
        print_skipped(getattr(error, "__notes__", []))
        raise
    print_skipped(result.skipped)
    for warning in result.warnings:
        stderr.print(f"warning: {warning}")
    if as_json:
        print_json(result.to_json())
    else:
        for place, finding in result.findings:
            print_finding(finding, place)
        origin = "interleaved" if result.live else f"from the ledger's {result.mode} runs"
        for comparison in result.comparisons:
            print_comparison(comparison, f"{origin} on {result.device}")
    print_host_uses(result.hosts)
    raise typer.Exit(result.exit_status)
