import shlex
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import JsonOption
from harness.cli.output import print_json, stdout
from harness.starter import create_workspace
from harness.workspace import Workspace


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or an existing folder.")],
    as_json: JsonOption = False,
) -> None:
    """Make a workspace with a Makefile, starter variants and an example. It overwrites nothing."""
    files = create_workspace(Workspace(folder))
    if as_json:
        states = {str(path): "wrote" if is_new else "kept" for path, is_new in files.items()}
        print_json({"files": [{"path": path, "state": state} for path, state in states.items()]})
        return
    for path, is_new in files.items():
        stdout.print(f"wrote {path}" if is_new else f"kept  {path}, which was already there")
    stdout.print(f"Next: cd {shlex.quote(str(folder))} && kettle eval v68")
    stdout.print("For another board, run there: kettle boards add && kettle new BOARD")
