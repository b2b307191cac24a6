from pathlib import Path
from typing import Annotated

import typer

from harness.cli.ledger_options import print_skipped
from harness.cli.options import JsonOption
from harness.cli.output import print_json, stdout
from harness.errors import UsageError
from harness.files import write_atomically
from harness.report.page import render_page
from harness.results.store import collector_paused, scan
from harness.workspace import Workspace


def command(
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Instead of results/report.html.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Write the ledger as one HTML page."""
    workspace = Workspace()
    path = out or workspace.results / "report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out must name an .html file, not {path}.")
    with collector_paused():
        ledger = scan(workspace)
        page, runs = render_page(workspace, ledger, path)
    print_skipped(ledger.skipped)
    write_atomically(path, page.encode(errors="replace"))
    if as_json:
        print_json({"path": str(path), "runs": runs, "skipped": ledger.skipped})
    else:
        stdout.print(str(path))
