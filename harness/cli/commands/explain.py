from collections import defaultdict
from typing import Annotated, Any

import typer

from harness.api.explaining import constraints_of, explain, formulas_of
from harness.cli.options import CaseOption, JsonOption
from harness.cli.output import print_finding, print_json, print_quoted, print_table, stdout
from harness.results.ledger import template_hash
from harness.variants import Variant
from harness.variants.values import listing, shown


def command(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A variant's name or YAML path.")],
    case: CaseOption = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Show every knob, not only what differs from the parent.")
    ] = False,
    json: JsonOption = False,
) -> None:
    """Show how each shape's policy differs from the parent's, and the line that set each value."""
    result = explain(target, cases=case)
    if json:
        print_json(result.to_json())
        return
    variant, cases = result.variant, result.cases
    parent = None if everything else variant.parent
    _print_header(variant, parent)
    if parent:
        _print_changes(cases, parent.name)
    else:
        _print_policies(cases)
    for finding in variant.remarks():
        print_finding(finding)


def _title(described: dict[str, Any]) -> str:
    return f"{described['spec']}  ({', '.join(described['stages']) or 'not listed'})"


def _print_policies(cases: list[dict[str, Any]]) -> None:
    for described in cases:
        stdout.print()
        stdout.print(_title(described))
        origins = described["origins"]
        print_table(
            ["knob", "value", "set by"],
            [
                [key, shown(value), origins[key] or "default"]
                for key, value in described["policy"].items()
            ],
        )


def _print_changes(cases: list[dict[str, Any]], parent: str) -> None:
    """One table for all the shapes that have the same changes."""
    titles: dict[tuple[tuple[str, ...], ...], list[str]] = defaultdict(list)
    for described in cases:
        values, origins = described["policy"], described["origins"]
        changed = described["changed"]
        changes = tuple(
            (
                key,
                shown(values[key]),
                shown(changed[key]) if key in changed else "",
                where or "default",
            )
            for key, where in origins.items()
            if key in changed or (where and "backend" in changed)
        )
        titles[changes].append(_title(described))
    unchanged = titles.pop((), [])
    for rows, shapes in titles.items():
        stdout.print()
        for title in ["every shape"] if len(shapes) == len(cases) > 1 else shapes:
            stdout.print(title)
        print_table(["knob", "value", f"in {parent}", "set by"], rows)
    stdout.print()
    same = f"Shapes with the policy of {parent}: {len(unchanged)} of {len(cases)}. "
    stdout.print(f"{same if unchanged else ''}--all shows every knob.")


def _print_header(variant: Variant, against: Variant | None) -> None:
    scope = ", local-only" if variant.local_only else ""
    parent = f", extends {variant.parent.name}" if variant.parent else ""
    stdout.print(f"{variant.name}: {variant.problem.name} on {variant.gpu}{scope}{parent}")
    if variant.notes:
        print_quoted(variant.notes)
    if against and against.gpu != variant.gpu:
        stdout.print(f"{against.name} is for the {against.gpu}")
    if against and variant.template and template_hash(variant) != template_hash(against):
        stdout.print(f"template {variant.template.path}, which is not that of {against.name}")
    inherited = against.env if against else {}
    for name, node in variant.env_nodes.items():
        if variant.env[name] != inherited.get(name):
            stdout.print(f"env {name}={node.value}  ({node.where})")
    for name in sorted(inherited.keys() - variant.env.keys()):
        stdout.print(f"env {name} is unset")
    for knob, values in variant.ranges.items():
        if not against or values != against.ranges.get(knob):
            stdout.print(f"tune {knob}: {listing(values)}")
    for knob, text in formulas_of(variant).items():
        if not against or text != formulas_of(against).get(knob):
            stdout.print(f"derived {knob} = {text}")
    own, parents = constraints_of(variant), constraints_of(against) if against else []
    for text in dict.fromkeys(own + parents):
        if (text in own) != (text in parents):
            stdout.print(f"constraint {text}{'' if text in own else '  (lifted)'}")
