"""`compare`: whether files are faster than a baseline, on this GPU or by the ledger."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from harness.api.limits import require_count, require_timeout
from harness.cases import Case, format_spec, parse_spec, shape_of
from harness.errors import NoSuchTarget, UsageError, shortlist, suggest
from harness.evaluate import live
from harness.evaluate.evaluation import failed_before_renting
from harness.evaluate.hosts.base import Host, HostLost, HostUse, uses_of
from harness.evaluate.hosts.choosing import opened_host
from harness.evaluate.hosts.local import can_run_here
from harness.findings import Finding, Verdict, fail_kind, verdict_of, worst
from harness.results.comparison import Comparison, compare_sides, live_side
from harness.results.history import Filter
from harness.results.ledger import record_evaluation
from harness.results.recorded import recorded_sides
from harness.results.recorded_comparison import RecordedSide, compare_recorded
from harness.results.runs import RunMode
from harness.results.statistics import ENOUGH_RUNS, SpeedVerdict
from harness.results.store import scan
from harness.targets import Target, resolve_target
from harness.workspace import Workspace

MOST_RUNS = 100


@dataclass(frozen=True)
class CompareResult:
    device: str
    mode: str
    live: bool
    """Whether the files were timed just now. Otherwise the times are the ledger's."""
    comparisons: list[Comparison]
    """One for each file after the baseline. Empty if a file fails."""
    findings: list[tuple[str, Finding]] = field(default_factory=list)
    """What kept a file from passing, each after the file and case that it is about."""
    warnings: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    """Lines of the ledger that could not be read."""
    paths: dict[str, Path] = field(default_factory=dict)
    """The file of each place in `findings`."""
    hosts: list[HostUse] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        """0, or 1 if a file fails or is slower overall, or 3 if one could not be timed."""
        if status := verdict_of(finding for _, finding in self.findings).exit_status:
            return status
        geomeans = [comparison.geomean for comparison in self.comparisons]
        if any(row.outcome == SpeedVerdict.SLOWER for row in geomeans):
            return 1
        return 0 if all(row.ratio for row in geomeans) else Verdict.UNCHECKED.exit_status

    def to_json(self) -> dict[str, Any]:
        """The object that `kettle compare --json` prints."""
        findings = [
            {**finding.to_json(self.paths.get(place)), "place": place}
            for place, finding in self.findings
        ]
        return {
            "device": self.device,
            "mode": self.mode,
            "live": self.live,
            "fail_kind": fail_kind(finding for _, finding in self.findings),
            "hosts": list(map(asdict, self.hosts)),
            **({"findings": findings} if self.live else {"warnings": self.warnings}),
            "comparisons": [comparison.to_json() for comparison in self.comparisons],
        }


def compare(
    *targets: str | Path,
    cases: Sequence[str] | None = None,
    ledger: bool = False,
    device: str | None = None,
    mode: RunMode | None = None,
    runs: int = live.RUNS,
    timeout: float | None = None,
    problem: str | Path | None = None,
    workspace: str | Path | None = None,
    progress: Callable[[str], None] | None = None,
    on: str | None = None,
) -> CompareResult:
    """Say whether each later target is faster than the first, slower, the same, or too close.

    The files are timed on one GPU, here or `on` a host, in `runs` processes each. Recorded runs are
    used instead if `ledger`, `device` or `mode` is given, if there is no GPU, or if a target is a
    source's hash or a run's id. A `UsageError` then has the ledger's unreadable lines as its notes.
    """
    if len(targets) < 2:
        raise UsageError("compare needs a baseline and at least one more target.")
    if mode and mode not in get_args(RunMode):
        raise UsageError(f"there is no mode '{mode}'. {suggest(mode, get_args(RunMode))}")
    require_count("runs", runs, ENOUGH_RUNS, MOST_RUNS)
    require_timeout(timeout)
    names, folder = list(map(str, targets)), Workspace.at(workspace)
    board = str(problem) if problem else None
    say = progress or (lambda text: None)
    if on is not None and (ledger or device or mode):
        raise UsageError("--on times the files anew. Leave out --ledger, --device and --mode.")
    if not (ledger or device or mode) and (files := _files(names, folder, board, on)):
        solved = files[0].problem
        chosen = solved.chosen_cases(cases)
        by_shape = {format_spec(shape_of(case)): case for case in chosen or solved.ranked}
        with opened_host(on, folder, files[0].gpu, say) as host:
            if result := _live(files, list(by_shape.values()), host, runs, timeout, say):
                return replace(result, hosts=uses_of([host]))
        place = f"on {host.label}" if host.is_remote else "here"
        say(f"There is no GPU {place}, so this comparison is from the ledger.")
    return _from_ledger(folder, names, Filter(device=device, mode=mode), board, cases)


def _files(
    names: list[str], workspace: Workspace, problem: str | None, on: str | None
) -> list[Target]:
    """Resolve the names, or return none if one is no file's: the ledger may still know it."""
    try:
        targets = [resolve_target(name, workspace, problem) for name in names]
    except NoSuchTarget:
        if on is not None:
            raise
        return []
    if len({target.problem.address for target in targets}) > 1:
        boards = shortlist([f"{target.name} is for {target.problem.name}" for target in targets])
        raise UsageError(f"these files solve different problems: {boards}.")
    return targets


def _live(
    files: list[Target],
    cases: list[Case],
    host: Host,
    runs: int,
    timeout: float | None,
    say: Callable[[str], None],
) -> CompareResult | None:
    """Time the files on a host. Return None if it has no GPU."""
    if not host.is_remote and not can_run_here():
        return None
    for file in files:
        if failed := failed_before_renting(file, host, cases[:1], timeout):
            found = [*failed.findings, *(x for result in failed.cases for x in result.findings)]
            findings = [(file.name, file.relocated(finding)) for finding in found]
            return CompareResult(
                "unknown", "local", True, [], findings, paths={file.name: file.path}
            )
    try:
        machine = host.run(live.local_machine, files[0].problem)
    except HostLost as loss:
        return CompareResult("unknown", "local", True, [], [("", loss.finding)])
    if machine.kind == "cpu":
        return None
    measured = live.measure(files, cases, machine, host, timeout, runs, say)
    return _record_live(files[0].workspace, measured)


def _record_live(workspace: Workspace, measured: list[live.Measured]) -> CompareResult:
    verdict = worst(one.evaluation.verdict for one in measured)
    loss = measured[0].loss
    findings, paths = [("", loss)] if loss else [], {}
    for one in measured:
        evaluation = one.evaluation
        # A file whose runs were cut short by another's failure has earned no verdict.
        if evaluation.cases and (verdict != Verdict.FAIL or evaluation.verdict == Verdict.FAIL):
            record_evaluation(workspace, one.target, evaluation, command="compare")
        for result in evaluation.cases:
            paths[place := f"{one.target.name} ({result.spec})"] = one.target.path
            findings += [(place, f) for f in result.findings if f.severity.verdict != Verdict.PASS]
    sides = (
        []
        if loss or verdict == Verdict.FAIL
        else [live_side(one.target.name, one.runs) for one in measured]
    )
    comparisons = [compare_sides(sides[0], other) for other in sides[1:]]
    return CompareResult(
        measured[0].machine.device, "local", True, comparisons, findings, paths=paths
    )


def _from_ledger(
    workspace: Workspace,
    names: list[str],
    wanted: Filter,
    problem: str | None,
    specs: Sequence[str] | None,
) -> CompareResult:
    ledger = scan(workspace)
    try:
        recorded = recorded_sides(workspace, ledger, names, wanted, problem)
        sides = _on_shapes(recorded.sides, specs) if specs else recorded.sides
    except UsageError as error:
        for message in ledger.skipped:
            error.add_note(message)
        raise
    return CompareResult(
        recorded.device,
        recorded.mode,
        live=False,
        comparisons=[compare_recorded(sides[0], other, recorded.pools) for other in sides[1:]],
        warnings=recorded.warnings,
        skipped=ledger.skipped,
    )


def _on_shapes(recorded: list[RecordedSide], specs: Sequence[str]) -> list[RecordedSide]:
    sides = [one.side for one in recorded]
    shapes = [shape_of(parse_spec(spec)) for spec in ([specs] if isinstance(specs, str) else specs)]
    for shape in shapes:
        if not any(run for side in sides for run in side.on([shape]).runs):
            timed = {spec for side in sides for run in side.runs for spec in run}
            spec = format_spec(shape)
            raise UsageError(f"none of these runs has a time for '{spec}'. {suggest(spec, timed)}")
    return [replace(one, side=one.side.on(shapes)) for one in recorded]
