"""What the commands that read the ledger share."""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, cast

import typer

from harness.cli.output import stderr
from harness.results.runs import RunMode

_SHOWN = 5


class ModeChoice(StrEnum):
    LOCAL = "local"
    TEST = "test"
    BENCHMARK = "benchmark"
    LEADERBOARD = "leaderboard"


DeviceOption = Annotated[
    str | None,
    typer.Option("--device", help="Only runs on this device. A part of its name will do."),
]
ModeOption = Annotated[ModeChoice | None, typer.Option("--mode", help="Only runs in this mode.")]
OutOption = Annotated[
    str | None,
    typer.Option(
        "--out", metavar="NAME", help="The new variant's name or path. A taken one gets a number."
    ),
]


def mode_of(choice: ModeChoice | None) -> RunMode | None:
    return cast(RunMode, choice.value) if choice else None


def print_skipped(messages: Sequence[str]) -> None:
    for message in messages[:_SHOWN]:
        stderr.print(f"warning: skipped {message}.")
    if len(messages) > _SHOWN:
        stderr.print(f"warning: skipped {len(messages) - _SHOWN} more lines.")
