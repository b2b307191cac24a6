"""Arguments that several commands share."""

from typing import Annotated

import typer

TARGET_HELP = "A variant's name, a YAML path or a .py path."

TargetArgument = Annotated[str, typer.Argument(metavar="TARGET", help=TARGET_HELP)]
ProblemOption = Annotated[
    str | None,
    typer.Option(
        "--problem",
        help="A board's name or a problem folder, for a .py file with no #!POPCORN line.",
    ),
]
CaseOption = Annotated[
    list[str] | None,
    typer.Option(
        "--case",
        metavar="SPEC",
        help='A listed case by its number or some of its keys, or any case: "m: 4; n: 64; k: 512".',
    ),
]
TimeoutOption = Annotated[
    float | None,
    typer.Option(
        "--timeout", metavar="S", min=0.001, max=86400, help="Seconds that one call may take."
    ),
]
HOST_HELP = (
    "Run there: modal, modal:B200, ssh://user@box, 'exec:srun --gpus 1', local, or a name from "
    "hosts.yaml. The default is $KETTLE_ON, or else this machine."
)
OnOption = Annotated[str | None, typer.Option("--on", metavar="HOST", help=HOST_HELP)]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object instead.")]
