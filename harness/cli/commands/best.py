from typing import Annotated, Any

import typer

from harness.cases import format_spec
from harness.cli.ledger_options import DeviceOption, ModeOption, OutOption, mode_of, print_skipped
from harness.cli.options import JsonOption
from harness.cli.output import microseconds, print_json, print_prose, print_table, stderr, stdout
from harness.results.fastest_files import ShapeWinner
from harness.results.history import Filter
from harness.results.store import collector_paused, scan
from harness.tuning.best import Best, Winner, find_best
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
    """Write a variant that takes, on each shape, a policy that beat its parent's beyond noise.

    Hand-written files cannot be merged. For those it shows which one wins each shape.
    """
    workspace = Workspace()
    path = None if out is None else wanted_path(out, workspace)
    base = load_variant(extends, workspace) if extends else None
    wanted = Filter(
        problem=base.problem.name if base else problem, device=device, mode=mode_of(mode)
    )
    with collector_paused():
        ledger = scan(workspace)
        try:
            best = find_best(workspace, ledger, wanted, path, base)
        finally:
            print_skipped(ledger.skipped)
    for warning in best.warnings:
        stderr.print(f"warning: {warning}")
    if as_json:
        print_json(_as_json(best))
        return
    setting = f"{best.mode} runs on {best.device}"
    if best.winners:
        print_table(
            ["shape", "from", "backend", "mean µs", "runs", "why"],
            (
                [format_spec(one.shape), one.latest.target, one.policy.backend, *_figures(one)]
                for one in best.winners
            ),
        )
    if best.leader:
        print_prose(f"{best.leader.name} is the fastest file as a whole, by {setting}.")
    elif best.files:
        print_prose("These hand-written files are faster still, but cannot be merged:")
    if best.files:
        print_table(
            ["shape", "file", "source or run", "mean µs", "runs", "why"],
            ([one.spec, one.file.name, one.file.handle, *_figures(one)] for one in best.files),
        )
    if any(one.too_close for one in best.winners or best.files):
        stdout.print("More runs of both files can settle a gap that is within noise.")
    if best.same_as:
        print_prose(f"Wrote {best.path} from {setting}. It is the same as {best.same_as}.")
    elif best.path:
        print_prose(
            f"Wrote {best.path} from {setting}. It has not run as a whole: evaluate it next."
        )
    else:
        print_prose("Hand-written files cannot be merged, so no variant was written.")


def _as_json(best: Best) -> dict[str, Any]:
    def measures(one: Winner | ShapeWinner) -> dict[str, Any]:
        return {
            "mean_ns": one.times.typical_ns,
            "runs": one.times.count,
            "ratio": one.gain and one.gain.value,
            "too_close": one.too_close and one.too_close[0],
        }

    cases = [
        {
            "spec": format_spec(one.shape),
            "target": one.latest.target,
            "backend": one.policy.backend,
            "knobs": one.policy.knobs,
            **measures(one),
        }
        for one in best.winners
    ]
    files = [
        {
            "spec": one.spec,
            "target": one.file.name,
            "sha256": one.file.sha256,
            "run": one.file.run_id,
            **measures(one),
        }
        for one in best.files
    ]
    facts = {"variant": best.path and str(best.path), "device": best.device, "mode": best.mode}
    return {**facts, "cases": cases, "files": files, "warnings": best.warnings}


def _figures(winner: Winner | ShapeWinner) -> list[str]:
    return [microseconds(winner.times.typical_ns), str(winner.times.count), _why(winner)]


def _why(winner: Winner | ShapeWinner) -> str:
    if winner.gain:
        return f"{1 - winner.gain.value:.1%} less time"
    if winner.too_close:
        target, ratio = winner.too_close
        return f"{target} took {1 - ratio.value:.1%} less, within noise"
    return "nothing was faster"
