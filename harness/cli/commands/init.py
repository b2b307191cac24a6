import shlex
from pathlib import Path
from typing import Annotated

import typer

from harness import api
from harness.cli.options import JsonOption
from harness.cli.output import print_json, stdout


def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or an existing folder.")],
    as_json: JsonOption = False,
) -> None:
    """Make a workspace with AGENTS.md, starter variants and an example. It overwrites nothing."""
    result = api.init(folder)
    if as_json:
        print_json(result.to_json())
        return
    for path, is_new in result.files.items():
        stdout.print(f"wrote {path}" if is_new else f"kept  {path}, which was already there")
    stdout.print(f"Next: cd {shlex.quote(str(folder))} && kettle eval v68")
    stdout.print("For another board, run there: kettle boards add && kettle new BOARD")
