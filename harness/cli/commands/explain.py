from dataclasses import asdict
from typing import Annotated, Any

import typer

from harness.cases import Case, format_spec, parse_spec, shape_of
from harness.cli.options import CaseOption, JsonOption
from harness.cli.output import print_finding, print_json, print_quoted, print_table, stdout
from harness.variants import Variant, load_variant
from harness.variants.values import listing, shown
from harness.workspace import Workspace


def command(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A variant's name or YAML path.")],
    case: CaseOption = None,
    json: JsonOption = False,
) -> None:
    """Show the policy for each shape, and the line that set each value."""
    variant = load_variant(target, Workspace())
    shapes = [shape_of(variant.problem.checked_case(parse_spec(spec))) for spec in case or []]
    cases = [_describe(variant, shape) for shape in shapes or [one for one, _ in variant.rows()]]
    if json:
        print_json(
            {
                "name": variant.name,
                "problem": variant.problem.name,
                "gpu": variant.gpu,
                "local_only": variant.local_only,
                "parent": variant.parent.name if variant.parent else None,
                "notes": variant.notes,
                "env": variant.env,
                "ranges": variant.ranges,
                "cases": cases,
                "findings": [asdict(finding) for finding in variant.remarks()],
            }
        )
        return
    _print_header(variant)
    for described in cases:
        stdout.print()
        stdout.print(f"{described['spec']}  ({', '.join(described['stages']) or 'not listed'})")
        origins = described["origins"]
        print_table(
            ["knob", "value", "set by"],
            [
                [key, shown(value), origins[key] or "default"]
                for key, value in described["policy"].items()
            ],
        )
    for finding in variant.remarks():
        print_finding(finding)


def _describe(variant: Variant, shape: Case) -> dict[str, Any]:
    policy = variant.policy(shape)
    values, origins = policy.values(), policy.origins
    stages = {"test": variant.problem.tests, "benchmark": variant.problem.benchmarks}
    return {
        "spec": format_spec(shape),
        "stages": [stage for stage, cases in stages.items() if shape in map(shape_of, cases)],
        "policy": values,
        "origins": {key: str(origins[key]) if key in origins else None for key in values},
    }


def _print_header(variant: Variant) -> None:
    scope = ", local-only" if variant.local_only else ""
    parent = f", extends {variant.parent.name}" if variant.parent else ""
    stdout.print(f"{variant.name}: {variant.problem.name} on {variant.gpu}{scope}{parent}")
    if variant.notes:
        print_quoted(variant.notes)
    for name, node in variant.env_nodes.items():
        stdout.print(f"env {name}={node.value}  ({node.where})")
    for knob, values in variant.ranges.items():
        stdout.print(f"tune {knob}: {listing(values)}")
