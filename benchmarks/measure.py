"""Check some submissions, then time them beside their problem's yardsticks."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.cases import Case, format_spec
from harness.evaluate.codes import NOT_TIMED
from harness.evaluate.session import CallFailed, Session, measured
from harness.findings import Finding, Severity, Verdict, worst
from harness.problems.folder import FolderProblem
from harness.report.floors import floor_of, floor_of_case
from harness.starter.new_variant import reference_of
from harness.targets import Target

_FOLDER = Path(__file__).parent / "yardsticks"
YARDSTICKS = {
    "amd-mxfp4-mm": {
        "baseline": _FOLDER / "gemm_baseline.py",
        "floor": _FOLDER / "gemm_floor.py",
    },
    "amd-moe-mxfp4": {"baseline": _FOLDER / "moe_baseline.py"},
}
_EMULATED = Finding(
    NOT_TIMED.name,
    Severity.UNCHECKED,
    "a stand-in did part of the work, so its time would mean nothing.",
)


@dataclass
class Lane:
    """One submission or yardstick. Its times follow the problem's ranked cases."""

    name: str
    path: Path | None
    times_ns: list[float | None] = field(default_factory=list)
    verdict: Verdict = Verdict.PASS
    findings: list[Finding] = field(default_factory=list)

    @property
    def geomean_ns(self) -> float | None:
        times = [time for time in self.times_ns if time]
        is_whole = self.verdict == Verdict.PASS and times == self.times_ns
        return statistics.geometric_mean(times) if is_whole else None

    def note(self, case: Case, findings: Sequence[Finding]) -> None:
        for finding in findings:
            if finding.severity.verdict != Verdict.PASS:
                message = f"{format_spec(case)}: {finding.message}"
                self.findings.append(Finding(finding.code, finding.severity, message))
                self.verdict = worst([self.verdict, finding.severity.verdict])


@dataclass
class Race:
    problem: str
    device: str
    cases: list[Case]
    submissions: list[Lane]
    yardsticks: dict[str, Lane]

    @property
    def lanes(self) -> list[Lane]:
        return [*self.submissions, *self.yardsticks.values()]

    @property
    def verdict(self) -> Verdict:
        """A yardstick that did not run is a gap in the race, not a fault of any submission."""
        has_gaps = any(None in lane.times_ns for lane in self.yardsticks.values())
        gaps = [Verdict.UNCHECKED] if has_gaps else []
        return worst([*gaps, *(lane.verdict for lane in self.submissions)])

    def ratio(self, lane: Lane, yardstick: str) -> float | None:
        other = self.yardsticks[yardstick].geomean_ns if yardstick in self.yardsticks else None
        return lane.geomean_ns / other if lane.geomean_ns and other else None


def run_race(
    session: Session,
    targets: Sequence[Target],
    rounds: int,
    seeds: range,
    progress: Callable[[str], None],
) -> Race:
    problem = session.problem
    race = Race(
        problem.name,
        session.machine.device,
        problem.ranked,
        [Lane(target.name, session.snapshot(target.source)) for target in targets],
        {name: Lane(name, path) for name, path in _yardsticks(session).items()},
    )
    for case in problem.cases if seeds else ():
        progress(f"checking {format_spec(case)}")
        for lane in race.submissions:
            _check(session, lane, {**case, "seed": seeds.start}, calls=len(seeds))
    for case in race.cases:
        progress(f"racing {format_spec(case)}")
        right = [lane for lane in race.submissions if _check(session, lane, case, calls=2)]
        times = _time(session, [*right, *race.yardsticks.values()], case, rounds)
        for lane in race.lanes:
            lane.times_ns.append(times.get(lane.path))
    for lane in race.submissions:
        if lane.verdict == Verdict.FAIL:
            lane.times_ns = [None] * len(race.cases)
    if "floor" not in race.yardsticks and (floor_ns := _computed_floor(session, race)):
        race.yardsticks["floor"] = Lane("floor", None, floor_ns)
    return race


def _yardsticks(session: Session) -> dict[str, Path]:
    """Return the files to race against. A problem folder's baseline is its own reference."""
    problem = session.problem
    files = dict(YARDSTICKS.get(problem.name, {}))
    if isinstance(problem, FolderProblem) and (source := reference_of(problem).as_submission()):
        files["baseline"] = session.snapshot(source.encode())
    return files | {"empty": _FOLDER / "empty.py"}


def _computed_floor(session: Session, race: Race) -> list[float | None]:
    """Return the problem's own floor, or else that of moving a right submission's tensors once."""
    problem = session.problem
    if not isinstance(problem, FolderProblem):
        floor = floor_of(problem, race.device)
        return list(floor.times_ns) if floor else []
    path = next((lane.path for lane in race.submissions if lane.geomean_ns), None)
    floors = [
        floor_of_case(problem, case, race.device, session.break_down(path, case).tensor_bytes)
        for case in race.cases
        if path
    ]
    return [floor.times_ns[0] for floor in floors if floor]


def _check(session: Session, lane: Lane, case: Case, calls: int) -> bool:
    assert lane.path
    result = session.verify(lane.path, case, calls)
    may_race = measured(result, lambda: True, _EMULATED)
    lane.note(case, result.findings)
    return bool(may_race)


def _time(
    session: Session, lanes: Sequence[Lane], case: Case, rounds: int
) -> dict[Path | None, float]:
    paths = [lane.path for lane in lanes if lane.path]
    try:
        timings = session.race(paths, case, rounds)
    except CallFailed as failure:
        if len(lanes) == 1:
            lanes[0].note(case, [failure.finding])
            return {}
        # Find the culprit by timing each alone. Those times are not interleaved, so none is kept.
        for lane in lanes:
            _time(session, [lane], case, rounds)
        return {}
    return {
        path: statistics.median(timing.samples_ns)
        for path, timing in zip(paths, timings, strict=True)
    }
