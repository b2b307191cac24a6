"""Check some submissions, then time them beside their problem's yardsticks."""

import contextlib
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from importlib.metadata import distributions
from pathlib import Path

from harness.cases import Case, format_spec
from harness.evaluate.codes import NOT_TIMED
from harness.evaluate.session import CallFailed, Session, measured
from harness.findings import Finding, Severity, Verdict, worst
from harness.problems.folder import FolderProblem
from harness.report.floors import floor_of, floor_of_case
from harness.starter.new_variant import reference_of
from harness.targets import Target

PEER, PEER_PACKAGE = "humming", "humming-kernels"
YARDSTICKS = {
    "amd-mxfp4-mm": {
        "baseline": ["gemm_baseline:custom_kernel"],
        "floor": ["gemm_floor:custom_kernel"],
        PEER: ["humming_gemm:custom_kernel"],
    },
    "amd-moe-mxfp4": {
        "baseline": ["moe_baseline:custom_kernel"],
        PEER: ["humming_moe:indexed", "humming_moe:grouped"],
    },
}
"""By problem and lane, functions in `yardsticks/`."""
_EMULATED = Finding(
    NOT_TIMED.name,
    Severity.UNCHECKED,
    "a stand-in did part of the work, so its time would mean nothing.",
)


@dataclass
class Lane:
    """One submission or yardstick. Its times follow the problem's ranked cases."""

    name: str
    paths: list[Path]
    """Files that do the same work, of which the fastest counts. A computed lane has none."""
    times_ns: list[float | None] = field(default_factory=list)
    verdict: Verdict = Verdict.PASS
    findings: list[Finding] = field(default_factory=list)
    is_peer: bool = False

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
    peer_note: str | None = None
    """The peer's version, or why it has no times. That changes no verdict."""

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


def line_up(session: Session, targets: Sequence[Target], with_peer: bool = True) -> Race:
    """Import the submissions and the yardsticks, which is when most of them build their code."""
    problem = session.problem
    submissions = [Lane(target.name, [session.snapshot(target.source)]) for target in targets]
    yardsticks = {
        name: Lane(name, paths, is_peer=name == PEER)
        for name, paths in _yardsticks(session).items()
    }
    peer_note = None
    if PEER in yardsticks:
        version = next((found.version for found in distributions(name=PEER_PACKAGE)), None)
        if not (with_peer and version):
            del yardsticks[PEER]
        if with_peer:
            peer_note = f"{PEER_PACKAGE} {version or 'is not installed, so it does not race'}"
    session.start("judge")
    for lane in [*submissions, *yardsticks.values()]:
        for path in lane.paths:
            with contextlib.suppress(CallFailed):  # its first check or timing raises that again
                session.load(path)
    if isinstance(problem, FolderProblem) and problem.tests and submissions:
        # Only to warm up. A board's first check can import Dynamo in both workers, for 17 s.
        session.verify(submissions[0].paths[0], problem.tests[0], calls=1)
    device = session.machine.device
    return Race(problem.name, device, problem.ranked, submissions, yardsticks, peer_note)


def run_race(
    session: Session, race: Race, rounds: int, seeds: range, progress: Callable[[str], None]
) -> None:
    """Fill in the lanes' verdicts and times."""
    for case in session.problem.cases if seeds else ():
        progress(f"checking {race.problem} on {format_spec(case)}")
        for lane in race.submissions:
            _check(session, lane, {**case, "seed": seeds.start}, calls=len(seeds))
    for case in race.cases:
        progress(f"racing {race.problem} on {format_spec(case)}")
        right = [lane for lane in race.submissions if _check(session, lane, case, calls=2)]
        times = _time(session, [*right, *race.yardsticks.values()], case, rounds)
        for lane in race.lanes:
            lane.times_ns.append(min((times[p] for p in lane.paths if p in times), default=None))
        if (peer := race.yardsticks.get(PEER)) and peer.findings:
            reason = peer.findings[0].message.partition("\n")[0]
            race.peer_note = f"{race.peer_note} failed, so it does not race: {reason}"
            del race.yardsticks[PEER]
    for lane in race.submissions:
        if lane.verdict == Verdict.FAIL:
            lane.times_ns = [None] * len(race.cases)
    if "floor" not in race.yardsticks and (floor_ns := _computed_floor(session, race)):
        race.yardsticks["floor"] = Lane("floor", [], floor_ns)


def caller_of(function: str) -> bytes:
    """Return a file whose `custom_kernel` is a yardstick's function.

    The yardstick itself is then a library, which may import packages that the board does not have.
    """
    name = f"benchmarks.yardsticks.{function}"
    return f"import pkgutil\ncustom_kernel = pkgutil.resolve_name({name!r})\n".encode()


def _yardsticks(session: Session) -> dict[str, list[Path]]:
    """Return the files to race against. A problem folder's baseline is its own reference."""
    problem = session.problem
    functions = YARDSTICKS.get(problem.name, {})
    sources = {name: list(map(caller_of, each)) for name, each in functions.items()}
    if isinstance(problem, FolderProblem) and (source := reference_of(problem).as_submission()):
        sources["baseline"] = [source.encode()]
    sources["empty"] = [caller_of("empty:custom_kernel")]
    return {name: list(map(session.snapshot, each)) for name, each in sources.items()}


def _computed_floor(session: Session, race: Race) -> list[float | None]:
    """Return the problem's own floor, or else that of moving a right submission's tensors once."""
    problem = session.problem
    if not isinstance(problem, FolderProblem):
        floor = floor_of(problem, race.device)
        return list(floor.times_ns) if floor else []
    path = next((lane.paths[0] for lane in race.submissions if lane.geomean_ns), None)
    try:
        floors = [
            floor_of_case(problem, case, race.device, session.break_down(path, case).tensor_bytes)
            for case in race.cases
            if path
        ]
    except CallFailed:  # as where the profiler is not allowed
        return []
    return [floor.times_ns[0] for floor in floors if floor]


def _check(session: Session, lane: Lane, case: Case, calls: int) -> bool:
    result = session.verify(lane.paths[0], case, calls)
    may_race = measured(result, lambda: True, _EMULATED)
    lane.note(case, result.findings)
    return bool(may_race)


def _time(session: Session, lanes: Sequence[Lane], case: Case, rounds: int) -> dict[Path, float]:
    """Return the median of each file in a race of all the lanes that can run."""
    paths = [path for lane in lanes for path in lane.paths]
    try:
        # A ranked stage would check the yardsticks' outputs, and give them new weights to prepare.
        timings = session.race(paths, case, rounds, ranked=False) if paths else []
    except CallFailed as failure:
        if len(lanes) == 1:
            lanes[0].note(case, [failure.finding])
            return {}
        # Times taken alone are not interleaved, so they only show who is at fault.
        sound = [lane for lane in lanes if _time(session, [lane], case, rounds)]
        if len(sound) == len(lanes):
            # They fail only together, so the peer, which nobody asked for, is the first to go.
            for lane in [lane for lane in lanes if lane.is_peer] or lanes:
                lane.note(case, [replace(failure.finding, severity=Severity.UNCHECKED)])
                sound.remove(lane)
        return _time(session, sound, case, rounds)
    return {
        path: statistics.median(timing.samples_ns)
        for path, timing in zip(paths, timings, strict=True)
    }
