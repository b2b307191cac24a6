from pathlib import Path
from typing import Annotated

import typer

from harness import api
from harness.cli.options import JsonOption
from harness.cli.output import print_json, stdout


def command(
    targets: Annotated[
        list[str] | None,
        typer.Argument(metavar="[TARGET]...", help="Names or YAML paths. Default: all variants."),
    ] = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write here instead of submissions/.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Write nothing; exit 1 unless every file is current.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Write each variant's submission file."""
    result = api.render(*targets or (), out=out, check=check)
    if json:
        print_json(result.to_json())
    else:
        for path, state in result.files.items():
            stdout.print(f"{state:<9} {path}")
    raise typer.Exit(result.exit_status)
