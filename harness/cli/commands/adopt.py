import shlex
from collections import defaultdict
from typing import Annotated

import typer

from harness.api.adopting import AdoptedKnob, AdoptResult, adopt
from harness.cli.options import JsonOption, OnOption, ProblemOption, TimeoutOption
from harness.cli.output import print_json, print_prose, print_table, stderr, stdout
from harness.errors import shortlist
from harness.variants.values import listing

_PROOFS = {"text": "the file's own text", "syntax": "the file's own syntax tree"}


def command(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A hand-written .py submission.")],
    name: Annotated[
        str | None, typer.Option(help="The variant's name. By default the file's.")
    ] = None,
    problem: ProblemOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Turn a file into a template and a variant with the same code, and its settings as knobs."""
    result = adopt(file, name=name, problem=problem, timeout=timeout, on=on, notify=stderr.print)
    if as_json:
        print_json(result.to_json())
        return
    if result.files:
        _print_plan(result)
    for path in result.files:
        stdout.print(f"Wrote {path}")
    variant, state = result.variant.stem, "" if result.files else "was there already. It "
    print_prose(
        f"{variant} {state}renders to {_PROOFS[result.proof]}: the same code on every shape."
    )
    if any(knob.range and knob.name not in result.held for knob in result.knobs):
        stdout.print(f"Next: kettle tune {shlex.quote(variant)}")
    elif result.files:
        print_prose(f"No knob is searched yet. Give one a range in {result.variant} to tune it.")


def _print_plan(result: AdoptResult) -> None:
    if result.knobs:
        rows = (_row(knob, knob.name in result.stuck) for knob in result.knobs)
        print_table(["knob", "lines", "set", "in the file", "to try"], rows)
    for constraint in result.constraints:
        stdout.print(f"Constraint: {constraint}")
    places = defaultdict(list)
    for left in result.left:
        places[left.reason].append(f"{left.name} (line {left.line})")
    for reason, names in places.items():
        print_prose(f"Left, because {reason}: {shortlist(names)}.")
    for knob, failure in result.stuck.items():
        print_prose(f"{knob} is not searched, since it cannot change alone: {failure}.")
    if result.untried:
        print_prose(f"No other value could be tried of: {shortlist(result.untried)}.")
    if held := [knob for knob in result.held if knob not in result.stuck]:
        print_prose(
            f"Kept out of the search under `tune`: {shortlist(held)}. Shared and "
            "per-shape knobs together would make one search too large."
        )
    if result.obstacle:
        print_prose(
            f"The file could not be followed on every shape: {result.obstacle}. The settings "
            "that were not seen in use are shared by all shapes. `kettle check` says more."
        )


def _row(knob: AdoptedKnob, is_stuck: bool) -> list[str]:
    first, last = knob.lines[0], knob.lines[-1]
    return [
        knob.name,
        str(first) if first == last else f"{first}-{last}",
        "per shape" if knob.per_shape else "shared",
        _listing(knob.values),
        f"= {knob.formula}" if knob.formula else _listing([] if is_stuck else knob.range),
    ]


def _listing(values: list[object]) -> str:
    return listing("None" if value is None else value for value in values)
