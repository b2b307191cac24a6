import shlex
from typing import Annotated

import typer

from harness.api.merging import BestResult, best
from harness.cases import format_spec
from harness.cli.case_display import CaseDisplay
from harness.cli.evaluation import conclude
from harness.cli.ledger_options import DeviceOption, ModeOption, OutOption, mode_of, print_skipped
from harness.cli.options import JsonOption, OnOption, TimeoutOption
from harness.cli.output import microseconds, print_json, print_prose, print_table, stderr, stdout
from harness.findings import Verdict
from harness.results.fastest_files import ShapeWinner
from harness.tuning.best import Best, Winner


def command(
    problem: Annotated[str | None, typer.Option(help="Only runs on this board.")] = None,
    device: DeviceOption = None,
    mode: ModeOption = None,
    extends: Annotated[
        str | None,
        typer.Option(metavar="TARGET", help="The parent. By default, the fastest variant."),
    ] = None,
    out: OutOption = None,
    on: OnOption = None,
    timeout: TimeoutOption = None,
    as_json: JsonOption = False,
) -> None:
    """Take on each shape what was fastest beyond noise: as a variant, or as a merged submission."""
    with CaseDisplay() as display:
        result = best(
            problem=problem,
            device=device,
            mode=mode_of(mode),
            extends=extends,
            out=out,
            timeout=timeout,
            progress=display.begin,
            on=on,
            notify=stderr.print,
        )
    print_skipped(result.skipped)
    for warning in result.warnings:
        stderr.print(f"warning: {warning}")
    if as_json:
        print_json(result.to_json())
    else:
        _print_winners(result.best)
        _print_written(result)
    raise typer.Exit(result.exit_status)


def _print_winners(found: Best) -> None:
    files = {one.spec: one for one in found.files}
    rows = {
        format_spec(one.shape): [one.latest.target, one.policy.backend, *_figures(one)]
        for one in found.winners
    }
    rows |= {x: [one.file.name, one.file.handle, *_figures(one)] for x, one in files.items()}
    print_table(
        ["shape", "from", "backend or source" if files else "backend", "mean µs", "runs", "why"],
        ([spec, *row] for spec, row in rows.items()),
    )
    kept = (one for one in found.winners if format_spec(one.shape) not in files)
    if any(one.too_close for one in kept) or any(one.too_close for one in found.files):
        stdout.print("More runs of both files can settle a gap that is within noise.")


def _print_written(result: BestResult) -> None:
    found, merged, evaluation = result.best, result.merged, result.evaluation
    setting = f"{found.mode} runs on {found.device}"
    if found.leader:
        print_prose(f"{found.leader.name} is the fastest file as a whole, by {setting}.")
    elif found.same_as:
        print_prose(f"Wrote {found.path} from {setting}. It is the same as {found.same_as}.")
    else:
        advice = "" if merged else " It has not run as a whole: evaluate it next."
        print_prose(f"Wrote {found.path} from {setting}.{advice}")
    if merged and evaluation:
        names = ", ".join(dict.fromkeys(merged.shapes.values()))
        print_prose(f"Wrote {merged.path}, which has the code of {names}. Its evaluation:")
        conclude(evaluation, as_json=False, ran=True)
        if (
            evaluation.verdict in (Verdict.PASS, Verdict.UNCHECKED)
            and not evaluation.target.local_only
        ):
            stdout.print(f"Next: kettle submit {shlex.quote(str(merged.path))} --mode benchmark")
    elif found.leader:
        print_prose(f"Nothing was written. `kettle history {found.leader.handle}` lists its runs.")


def _figures(winner: Winner | ShapeWinner) -> list[str]:
    return [microseconds(winner.times.typical_ns), str(winner.times.count), _why(winner)]


def _why(winner: Winner | ShapeWinner) -> str:
    if winner.gain:
        return f"{1 - winner.gain.value:.1%} less time"
    if winner.too_close:
        target, ratio = winner.too_close
        return f"{target} took {1 - ratio.value:.1%} less, within noise"
    return "nothing was faster"
