import shlex
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.output import stdout
from harness.starter import create_workspace
from harness.workspace import Workspace


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or an existing folder.")],
) -> None:
    """Make a workspace with a Makefile and the starter variants. It overwrites nothing."""
    files = create_workspace(Workspace(folder))
    for path, is_new in files.items():
        stdout.print(f"wrote {path}" if is_new else f"kept  {path}, which was already there")
    stdout.print(f"Next: cd {shlex.quote(str(folder))} && kettle eval v68")
