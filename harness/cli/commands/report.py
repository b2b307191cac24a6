from pathlib import Path
from typing import Annotated

import typer

from harness.cli.ledger_options import print_skipped
from harness.cli.output import stdout
from harness.errors import UsageError
from harness.files import write_atomically
from harness.report.page import render_page
from harness.results import ledger
from harness.workspace import Workspace


def command(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Instead of results/report.html.")
    ] = None,
) -> None:
    """Write the ledger as one HTML page."""
    workspace = Workspace()
    path = out or workspace.results / "report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out must name an .html file, not {path}.")
    runs, skipped = ledger.read(workspace)
    print_skipped(skipped)
    write_atomically(path, render_page(workspace, runs, skipped).encode(errors="replace"))
    stdout.print(str(path))
