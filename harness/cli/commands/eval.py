import os
import sys
from pathlib import Path
from typing import Annotated, cast

import typer

from harness import api
from harness.cli.options import (
    CaseOption,
    JsonOption,
    OnOption,
    ProblemOption,
    TargetArgument,
    TimeoutOption,
)
from harness.cli.output import stderr
from harness.evaluate.process import fork_server


def command(
    name: TargetArgument,
    mode: Annotated[
        str | None,
        typer.Option(
            metavar="test|benchmark|leaderboard",
            help="Run only what an upload in this mode would. The default is all of it.",
        ),
    ] = None,
    on: OnOption = None,
    specs: CaseOption = None,
    fail_fast: Annotated[
        bool, typer.Option("--fail-fast", "-x", help="Stop at the first case that fails.")
    ] = False,
    save: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            file_okay=False,
            help="Write each case's inputs, output and reference here, and where they differ.",
        ),
    ] = None,
    timeout: TimeoutOption = None,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a submission, run every case against the reference, and time it on a GPU."""
    if on is None and not os.environ.get("KETTLE_ON") and sys.platform == "linux":
        fork_server.start()
    # These take a good part of a second, during which the server is importing torch.
    from harness.cli.case_display import CaseDisplay
    from harness.cli.evaluation import conclude
    from harness.evaluate.stages import UploadMode

    with CaseDisplay() as display:
        result = api.evaluate(
            name,
            mode=cast(UploadMode | None, mode),
            cases=specs,
            problem=problem,
            timeout=timeout,
            progress=display.begin,
            on=on,
            notify=stderr.print,
            fail_fast=fail_fast,
            save=save,
            finished=display.end,
            converse=display.converse if sys.stdin and sys.stdin.isatty() else None,
        )
    if save:
        stderr.print(f"saved {len(result.written)} of the cases in {save}")
    ending = conclude(result, as_json, ran=True)
    if result.not_recorded:
        stderr.print(f"warning: the run was not recorded: {result.not_recorded}")
    raise ending
