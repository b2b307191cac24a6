from dataclasses import asdict
from typing import Annotated, Any

import typer

from harness.cases import format_spec, parse_spec, shape_of
from harness.cli.comparisons import comparison_json, print_comparison
from harness.cli.evaluation import chosen_cases
from harness.cli.ledger_options import DeviceOption, ModeOption, mode_of, print_skipped
from harness.cli.options import TARGET_HELP, CaseOption, JsonOption, ProblemOption, TimeoutOption
from harness.cli.output import print_finding, print_json, stderr
from harness.errors import NoSuchTarget, UsageError, suggest
from harness.evaluate import live
from harness.findings import Verdict, worst
from harness.results.comparison import Side, compare_sides
from harness.results.history import Filter
from harness.results.ledger import ranked_cases, record_evaluation
from harness.results.recorded import recorded_sides
from harness.results.statistics import ENOUGH_RUNS, SpeedVerdict
from harness.results.store import scan
from harness.targets import Target, resolve_target
from harness.workspace import Workspace


def command(
    names: Annotated[
        list[str],
        typer.Argument(metavar="A B...", help=f"{TARGET_HELP} The first is the baseline."),
    ],
    from_ledger: Annotated[
        bool,
        typer.Option(
            "--ledger",
            help="Use recorded runs, which a source's hash or a run's id may also name. "
            "--device and --mode imply it, as does a machine with no GPU.",
        ),
    ] = False,
    device: DeviceOption = None,
    mode: ModeOption = None,
    runs: Annotated[
        int, typer.Option(min=ENOUGH_RUNS, max=100, help="Processes for each file, on a GPU.")
    ] = live.RUNS,
    specs: CaseOption = None,
    timeout: TimeoutOption = None,
    problem: ProblemOption = None,
    as_json: JsonOption = False,
) -> None:
    """Say whether each B is faster than A, slower, the same, or too close to tell.

    The exit status is 1 if a B is slower overall or a file fails, and 3 if nothing can be timed.
    """
    if len(names) < 2:
        raise UsageError("compare needs a baseline and at least one more target.")
    workspace = Workspace()
    if not (from_ledger or device or mode) and (targets := _targets(names, workspace, problem)):
        cases = chosen_cases(targets[0].problem, specs) or ranked_cases(targets[0].problem)
        cases = list({format_spec(shape_of(case)): case for case in cases}.values())
        machine = live.local_machine(targets[0].problem)
        if machine.kind != "cpu":
            measured = live.measure(targets, cases, machine, runs, timeout, stderr.print)
            raise _conclude_live(workspace, measured, as_json)
        stderr.print("There is no GPU here, so this comparison is from the ledger.")
    ledger = scan(workspace)
    wanted = Filter(device=device, mode=mode_of(mode))
    try:
        recorded = recorded_sides(workspace, ledger, names, wanted, problem)
    finally:
        print_skipped(ledger.skipped)
    for warning in recorded.warnings:
        stderr.print(f"warning: {warning}")
    facts = {"device": recorded.device, "mode": recorded.mode, "warnings": recorded.warnings}
    sides = _on_shapes(recorded.sides, specs) if specs else recorded.sides
    raise _conclude(sides, {**facts, "live": False}, as_json)


def _on_shapes(sides: list[Side], specs: list[str]) -> list[Side]:
    shapes = [shape_of(parse_spec(spec)) for spec in specs]
    for shape in shapes:
        if not any(run for side in sides for run in side.on([shape]).runs):
            timed = {spec for side in sides for run in side.runs for spec in run}
            spec = format_spec(shape)
            raise UsageError(f"none of these runs has a time for '{spec}'. {suggest(spec, timed)}")
    return [side.on(shapes) for side in sides]


def _targets(names: list[str], workspace: Workspace, problem: str | None) -> list[Target]:
    """Empty if a name is no file's: it may be a hash or an imported report in the ledger."""
    try:
        targets = [resolve_target(name, workspace, problem) for name in names]
    except NoSuchTarget:
        return []
    if len({target.problem.address for target in targets}) > 1:
        boards = ", ".join(f"{target.name} is for {target.problem.name}" for target in targets)
        raise UsageError(f"these files solve different problems: {boards}.")
    return targets


def _conclude_live(
    workspace: Workspace, measured: list[live.Measured], as_json: bool
) -> typer.Exit:
    verdict = worst(one.evaluation.verdict for one in measured)
    findings = []
    for one in measured:
        evaluation = one.evaluation
        # A file whose runs were cut short by another's failure has earned no verdict.
        if verdict != Verdict.FAIL or evaluation.verdict == Verdict.FAIL:
            record_evaluation(workspace, one.target, evaluation, command="compare")
        findings += [
            (f"{one.target.name} ({result.spec})", finding)
            for result in evaluation.cases
            for finding in result.findings
            if finding.severity.verdict != Verdict.PASS
        ]
    if not as_json:
        for place, finding in findings:
            print_finding(finding, place)
    facts = {
        "device": measured[0].machine.device,
        "mode": "local",
        "live": True,
        "findings": [{**asdict(finding), "place": place} for place, finding in findings],
    }
    sides = [] if verdict == Verdict.FAIL else [one.side for one in measured]
    ending = _conclude(sides, facts, as_json)
    return ending if verdict == Verdict.PASS else typer.Exit(verdict.exit_status)


def _conclude(sides: list[Side], facts: dict[str, Any], as_json: bool) -> typer.Exit:
    comparisons = [compare_sides(sides[0], other) for other in sides[1:]]
    if as_json:
        print_json({**facts, "comparisons": list(map(comparison_json, comparisons))})
    else:
        origin = "interleaved" if facts["live"] else f"from the ledger's {facts['mode']} runs"
        for comparison in comparisons:
            print_comparison(comparison, f"{origin} on {facts['device']}")
    geomeans = [comparison.geomean for comparison in comparisons]
    if any(row.outcome == SpeedVerdict.SLOWER for row in geomeans):
        return typer.Exit(1)
    return typer.Exit(0 if all(row.ratio for row in geomeans) else Verdict.UNCHECKED.exit_status)
