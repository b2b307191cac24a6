import shlex
from enum import StrEnum
from typing import Annotated

import typer

from harness.cli.options import JsonOption
from harness.cli.output import print_json, print_prose, print_table, stderr, stdout
from harness.problems.checkouts import GPU_MODE, add_checkout, registered_checkouts
from harness.problems.listing import Board, Listing, list_boards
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
    as_json: JsonOption = False,
) -> None:
    """List the boards and what this machine can check of each, or add a checkout's boards."""
    workspace = Workspace()
    if action:
        _add(workspace, source, as_json)
        return
    listing = list_boards(workspace)
    if as_json:
        print_json(listing.to_json())
        return
    _print_listing(listing)
    checkouts = registered_checkouts(workspace)
    for gone in (checkout for checkout in checkouts if not checkout.is_dir()):
        stderr.print(f"warning: {workspace.boards_file} lists {gone}, which is gone.")
    if not checkouts:
        stdout.print("`kettle boards add` gets GPU MODE's other boards.")


def _add(workspace: Workspace, source: str, as_json: bool) -> None:
    added = add_checkout(workspace, source)
    if as_json:
        print_json({"checkout": str(added.checkout), "boards": added.boards, "new": added.is_new})
        return
    count = f"{len(added.boards)} board{'s' if added.boards[1:] else ''}"
    if added.is_new:
        print_prose(f"Registered {count} from {added.checkout} in {workspace.boards_file}.")
    else:
        print_prose(f"{added.checkout} is registered already, with {count}.")
        if (added.checkout / ".git").exists():
            stdout.print(f"To update it: git -C {shlex.quote(str(added.checkout))} pull")
    stdout.print("Next: `kettle boards` lists them, and `kettle new BOARD` starts on one.")


def _print_listing(listing: Listing) -> None:
    notes = list(dict.fromkeys(limit for board in listing.boards for limit in board.limits))

    def row(board: Board) -> list[str]:
        marks = ",".join(str(notes.index(limit) + 1) for limit in board.limits)
        name = board.name + (f" [{marks}]" if marks else "")
        return [name, " ".join(board.gpus), board.deadline[:10] or "-", board.checks]

    # The open boards come last, where a terminal still shows them.
    for title, is_open in (("closed board", False), ("open board", True)):
        if rows := [row(board) for board in listing.boards if board.is_open == is_open]:
            print_table([title, "GPUs", "deadline", "checked here"], rows)
            stdout.print()
    for number, note in enumerate(notes, 1):
        print_prose(f"[{number}] {note}")
    if listing.machine.kind == "cpu":
        print_prose("This machine has no GPU, so nothing is timed, and large cases may not run.")
    else:
        device = listing.machine.device
        print_prose(f"Kernels are timed on this machine's {device}, which predicts no other GPU.")
