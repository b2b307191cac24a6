from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import JsonOption
from harness.cli.output import print_json
from harness.errors import UsageError
from harness.variants.loading import NO_WORKSPACE, Loader, variant_files
from harness.variants.submissions import prepare_submissions, write_submissions
from harness.workspace import Workspace

_DONE = {"current": "unchanged", "missing": "wrote", "stale": "replaced"}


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
    workspace = Workspace()
    loader = Loader(workspace)
    variants = [loader.load(target) for target in targets or variant_files(workspace.variants)]
    if not variants:
        raise UsageError(f"no variants in {workspace.variants}/. {NO_WORKSPACE}")
    submissions = prepare_submissions(variants, workspace, out)
    if not check:
        write_submissions(submissions)
    states = {str(one.path): one.state if check else _DONE[one.state] for one in submissions}
    if json:
        print_json({"files": [{"path": path, "state": state} for path, state in states.items()]})
    else:
        print("\n".join(f"{state:<9} {path}" for path, state in states.items()))
    if check and any(one.state != "current" for one in submissions):
        raise typer.Exit(1)
