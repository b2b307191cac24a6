from typing import Annotated

import typer

from harness.cases import format_spec
from harness.cli.ledger_options import DeviceOption, ModeOption, OutOption, mode_of, print_skipped
from harness.cli.options import JsonOption
from harness.cli.output import microseconds, print_json, print_table, stderr, stdout
from harness.results.history import Filter
from harness.results.store import collector_paused, scan
from harness.tuning.best import Winner, merge_best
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
    """Write a variant that takes, on each shape, a policy that beat its parent's beyond noise."""
    workspace = Workspace()
    path = wanted_path("best" if out is None else out, workspace)
    base = load_variant(extends, workspace) if extends else None
    wanted = Filter(
        problem=base.problem.name if base else problem, device=device, mode=mode_of(mode)
    )
    with collector_paused():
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
                "mean_ns": winner.times.typical_ns,
                "runs": winner.times.count,
                "ratio": winner.gain and winner.gain.value,
                "too_close": winner.too_close and winner.too_close[0],
            }
            for winner in merged.winners
        ]
        facts = {"variant": str(merged.path), "device": setting.device, "mode": setting.mode}
        print_json({**facts, "cases": cases, "warnings": merged.warnings})
        return
    print_table(
        ["shape", "from", "backend", "mean µs", "runs", "why"],
        (
            [
                format_spec(winner.shape),
                winner.latest.target,
                winner.policy.backend,
                microseconds(winner.times.typical_ns),
                str(winner.times.count),
                _why(winner),
            ]
            for winner in merged.winners
        ),
    )
    if any(winner.too_close for winner in merged.winners):
        stdout.print("More runs of both files can settle a gap that is within noise.")
    stdout.print(
        f"Wrote {merged.path} from {setting.mode} runs on {setting.device}. "
        "It has not run as a whole: evaluate it next."
    )


def _why(winner: Winner) -> str:
    if winner.gain:
        return f"{1 - winner.gain.value:.1%} less time"
    if winner.too_close:
        target, ratio = winner.too_close
        return f"{target} took {1 - ratio.value:.1%} less, within noise"
    return "nothing was faster"
