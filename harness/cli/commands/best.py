from typing import Annotated

import typer

from harness.cases import format_spec
from harness.cli.ledger_options import DeviceOption, ModeOption, OutOption, mode_of, print_skipped
from harness.cli.options import JsonOption
from harness.cli.output import microseconds, print_json, print_table, stderr, stdout
from harness.results.history import Filter
from harness.results.store import scan
from harness.tuning.best import merge_best
from harness.tuning.naming import wanted_path
from harness.variants import load_variant
from harness.workspace import Workspace


def command(
    problem: Annotated[str | None, typer.Option(help="Only runs on this board.")] = None,
    device: DeviceOption = None,
    mode: ModeOption = None,
    extends: Annotated[
        str | None,
        typer.Option(metavar="TARGET", help="The parent. By default, the fastest variant."),
    ] = None,
    out: OutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Merge each shape's fastest passing policy on one device into a new variant."""
    workspace = Workspace()
    path = wanted_path("best" if out is None else out, workspace)
    base = load_variant(extends, workspace) if extends else None
    wanted = Filter(
        problem=base.problem.name if base else problem, device=device, mode=mode_of(mode)
    )
    ledger = scan(workspace)
    try:
        merged = merge_best(workspace, ledger, wanted, path, base)
    finally:
        print_skipped(ledger.skipped)
    for warning in merged.warnings:
        stderr.print(f"warning: {warning}")
    setting = merged.winners[0].latest
    if as_json:
        cases = [
            {
                "spec": format_spec(winner.shape),
                "target": winner.latest.target,
                "backend": winner.policy.backend,
                "knobs": winner.policy.knobs,
                "mean_ns": winner.time_ns,
                "runs": len(winner.times_ns),
            }
            for winner in merged.winners
        ]
        facts = {"variant": str(merged.path), "device": setting.device, "mode": setting.mode}
        print_json({**facts, "cases": cases, "warnings": merged.warnings})
        return
    print_table(
        ["shape", "from", "backend", "mean µs", "runs"],
        (
            [
                format_spec(winner.shape),
                winner.latest.target,
                winner.policy.backend,
                microseconds(winner.time_ns),
                str(len(winner.times_ns)),
            ]
            for winner in merged.winners
        ),
    )
    stdout.print(
        f"Wrote {merged.path} from {setting.mode} runs on {setting.device}. "
        "It has not run as a whole: evaluate it next."
    )
