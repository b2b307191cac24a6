import shlex
from typing import Annotated

import typer

from harness.api.starting import NewResult, new
from harness.cli.options import JsonOption, OnOption
from harness.cli.output import print_json, print_prose, stderr, stdout


def command(
    board: Annotated[
        str, typer.Argument(metavar="BOARD", help="A name from `kettle boards`, or a folder.")
    ],
    gpu: Annotated[
        str | None, typer.Option(metavar="G", help="The GPU. By default, the board's first.")
    ] = None,
    name: Annotated[
        str | None, typer.Option(metavar="N", help="The variant's name. By default, the board's.")
    ] = None,
    lang: Annotated[
        str | None,
        typer.Option(
            metavar="cuda", help="Start from a .cu file. Any other language takes --from-board."
        ),
    ] = None,
    from_board: Annotated[
        bool, typer.Option("--from-board", help="Start from the board's own template.")
    ] = False,
    on: OnOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write a variant and its code to start a board from, and say what the board asks for."""
    result = new(
        board, gpu=gpu, name=name, lang=lang, from_board=from_board, on=on, notify=stderr.print
    )
    if as_json:
        print_json(result.to_json())
    else:
        _print(result)


def _print(result: NewResult) -> None:
    variant, problem = result.variant, result.variant.problem
    others = [gpu for gpu in problem.gpus if gpu != variant.gpu]
    choice = f" (--gpu also takes {', '.join(others)})" if others else ""
    print_prose(f"{problem.name}, for the GPU {variant.gpu}{choice}")
    for line in problem.description.strip().splitlines():
        print_prose(f"  | {line}", indent="  | ")
    stdout.print()
    for line in result.briefing.facts():
        print_prose(line)
    for note in result.notes:
        print_prose(f"Note: {note}.")
    stdout.print()
    for path in result.files:
        stdout.print(f"wrote {path}")
    print_prose(f"It starts from {result.origin}. Your changes go in {result.editable}.")
    stdout.print(f"Next: kettle eval {shlex.quote(variant.name)} --mode test")
