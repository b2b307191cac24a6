import os
import sys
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
    timeout: TimeoutOption = None,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Check a submission, run every case against the reference, and time it on a GPU."""
    if on is None and not os.environ.get("KETTLE_ON") and sys.platform == "linux":
        fork_server.start()
    # These take a good part of a second, during which the server is importing torch.
    from harness.cli.evaluation import conclude, progress_display
    from harness.evaluate.stages import UploadMode

    with progress_display() as progress:
        result = api.evaluate(
            name,
            mode=cast(UploadMode | None, mode),
            cases=specs,
            problem=problem,
            timeout=timeout,
            progress=progress,
            on=on,
            notify=stderr.print,
        )
    ending = conclude(result, as_json, ran=True)
    if result.not_recorded:
        stderr.print(f"warning: the run was not recorded: {result.not_recorded}")
    raise ending
