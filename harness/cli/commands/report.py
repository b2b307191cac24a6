from pathlib import Path
from typing import Annotated

import typer

from harness.api.reading import report
from harness.cli.ledger_options import print_skipped
from harness.cli.options import JsonOption
from harness.cli.output import print_json, stdout
from harness.results.store import collector_paused


def command(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Instead of results/report.html.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write the ledger as one HTML page."""
    with collector_paused():
        result = report(out=out)
    print_skipped(result.skipped)
    if as_json:
        print_json(result.to_json())
    else:
        stdout.print(str(result.path))
