import shlex
from enum import StrEnum
from typing import Annotated

import typer

from harness.api.listing import AddedBoards, BoardFacts, BoardsResult, add_boards, boards
from harness.cli.options import JsonOption
from harness.cli.output import print_json, print_prose, print_table, stderr, stdout
from harness.problems.checkouts import GPU_MODE
from harness.workspace import Workspace


class Action(StrEnum):
    ADD = "add"


def command(
    action: Annotated[
        Action | None, typer.Argument(metavar="[add]", help="Register a checkout's boards.")
    ] = None,
    source: Annotated[
        str,
        typer.Argument(
            metavar="[PATH_OR_GIT_URL]",
            help="A checkout of reference-kernels. By default, GPU MODE's is cloned.",
            show_default=False,
        ),
    ] = GPU_MODE,
    offline: Annotated[
        bool, typer.Option("--offline", help="Do not ask the server for its deadlines.")
    ] = False,
    as_json: JsonOption = False,
) -> None:
    """List the boards and what this machine can check of each, or add a checkout's boards."""
    result = add_boards(source) if action else boards(offline=offline)
    if as_json:
        print_json(result.to_json())
    elif isinstance(result, AddedBoards):
        _print_added(result)
    else:
        _print_listing(result)


def _print_added(added: AddedBoards) -> None:
    count = f"{len(added.boards)} board{'s' if added.boards[1:] else ''}"
    if added.is_new:
        print_prose(f"Registered {count} from {added.checkout} in {Workspace().boards_file}.")
    else:
        print_prose(f"{added.checkout} is registered already, with {count}.")
        if (added.checkout / ".git").exists():
            stdout.print(f"To update it: git -C {shlex.quote(str(added.checkout))} pull")
    stdout.print("Next: `kettle boards` lists them, and `kettle new BOARD` starts on one.")


def _print_listing(listing: BoardsResult) -> None:
    notes = list(dict.fromkeys(limit for board in listing.boards for limit in board.limits))

    def row(board: BoardFacts) -> list[str]:
        marks = ",".join(str(notes.index(limit) + 1) for limit in board.limits)
        name = board.name + (f" [{marks}]" if marks else "")
        return [
            name,
            " ".join(board.gpus),
            board.deadline.removesuffix(" 00:00")[:16] or "-",
            board.checks,
        ]

    # The open boards come last, where a terminal still shows them.
    for title, is_open in (("closed board", False), ("open board", True)):
        if rows := [row(board) for board in listing.boards if board.is_open == is_open]:
            print_table([title, "GPUs", "deadline", "checked here"], rows)
            stdout.print()
    for number, note in enumerate(notes, 1):
        print_prose(f"[{number}] {note}")
    for warning in listing.warnings:
        stderr.print(f"warning: {warning}")
    if listing.server:
        print_prose(f"The deadlines, in UTC, and the GPUs are those that {listing.server} has now.")
    if not listing.machine:
        print_prose("This machine cannot run a submission. `--on HOST` does that on another.")
    elif listing.machine.kind == "cpu":
        print_prose("This machine has no GPU, so nothing is timed, and large cases may not run.")
    else:
        device = listing.machine.device
        print_prose(f"Kernels are timed on this machine's {device}, which predicts no other GPU.")
    if not listing.checkouts:
        stdout.print("`kettle boards add` gets GPU MODE's other boards.")
