"""Which source is the fastest on each shape, for code that no variant's policy can select."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError
from harness.results.failures import describe_failure, failed_sources
from harness.results.history import require_one_setting
from harness.results.runs import Run
from harness.results.same_code import launch_digests, launch_key
from harness.results.statistics import Contest, Ratio, SpeedVerdict, Tally
from harness.results.store import Entry, Ledger
from harness.workspace import Workspace

Setting = tuple[str, str, str]
"""A board, a device and a mode."""


@dataclass(frozen=True, slots=True)
class File:
    name: str
    sha256: str | None
    run_id: str
    """Of its latest run."""
    gpu: str | None

    @property
    def handle(self) -> str:
        """What `history`, `compare` and `diff` take for this file, whatever else has its name."""
        return (self.sha256 or self.run_id)[:8]


@dataclass(frozen=True)
class ShapeWinner:
    spec: str
    file: File
    times: Tally
    gain: Ratio | None = None
    """Its time over that of the file or policy that it beat."""
    too_close: tuple[str, Ratio] | None = None
    """A file that had a lower time, but within noise."""


class FileTimes:
    """Tallies of runs by setting, shape and source."""

    def __init__(self, workspace: Workspace, ledger: Ledger) -> None:
        self._workspace, self._ledger = workspace, ledger
        self.settings: dict[Setting, Entry] = {}
        self.address: str | None = None
        """The problem's folder, if a run gives one."""
        self.passed_over: list[str] = []
        self._times: dict[Setting, dict[str, dict[str, Tally]]] = defaultdict(dict)
        self._pruned: set[Setting] = set()
        self._files: dict[str, File] = {}
        self._shapes: dict[str, Case] = {}
        self._known_cases: list[Case] = []
        self._known_specs: list[str] = []

    def add(self, run: Run, entry: Entry) -> None:
        if not (timed := run.timed_cases):
            return
        setting, source = (run.problem, run.device, run.mode), run.sha256 or run.id
        self.settings[setting] = entry
        self.address = run.problem_address or self.address
        gpu = run.gpu if run.mode == "local" else run.device
        self._files[source] = File(run.target, run.sha256, run.id, gpu)
        # Most runs time the same cases as the run before.
        if (cases := [record.case for record in timed]) != self._known_cases:
            self._known_cases, self._known_specs = cases, [format_spec(shape_of(c)) for c in cases]
            self._shapes |= zip(self._known_specs, cases, strict=True)
        for spec, record in zip(self._known_specs, timed, strict=True):
            by_source = self._times[setting].setdefault(spec, {})
            if source not in by_source:
                by_source[source] = Tally()
            by_source[source].add(record.mean_ns or 0, record.error_ns or 0)

    def only_setting(self) -> Setting:
        require_one_setting(list(self.settings.values()))
        return next(iter(self.settings))

    def winners(self, setting: Setting) -> tuple[File, list[ShapeWinner]]:
        """The fastest file as a whole, and on each shape that file or one that beat it."""
        if not (by_shape := self._standing(setting)):
            raise UsageError(f"no recorded file can be used. {self.passed_over[-1]}")
        leader, winners = _leader(by_shape), []
        for spec, by_source in by_shape.items():
            holder = leader if leader in by_source else _by_time(by_source)[0]
            held = ShapeWinner(spec, self._files[holder], by_source[holder])
            contest = Contest(list(by_source.values()))
            if won := self._challenger(spec, by_source, held.times, contest):
                winners.append(won)
                continue
            close = self._close_rival(setting, spec, by_source, holder)
            near = close and (self._files[close].name, contest.ratio(held.times, by_source[close]))
            winners.append(ShapeWinner(spec, held.file, held.times, too_close=near or None))
        return self._files[leader], winners

    def beating(self, setting: Setting, policies: Mapping[str, Tally]) -> list[ShapeWinner]:
        """Return the files that beat these policies' times beyond noise, or that have no rival."""
        found = []
        for spec, by_source in self._standing(setting).items():
            if held := policies.get(spec):
                contest = Contest([held, *by_source.values()])
                found.append(self._challenger(spec, by_source, held, contest))
            else:
                fastest = _by_time(by_source)[0]
                found.append(ShapeWinner(spec, self._files[fastest], by_source[fastest]))
        return list(filter(None, found))

    def lower_than(self, setting: Setting, spec: str, held: Tally) -> tuple[str, Ratio] | None:
        """Return the file with the lowest time on a shape, if that is below `held`."""
        by_source = self._standing(setting).get(spec, {})
        for source in _by_time(by_source)[:1]:
            if (times := by_source[source]).mean_log < held.mean_log:
                ratio = Contest([held, *by_source.values()]).ratio(held, times)
                return self._files[source].name, ratio
        return None

    def _challenger(
        self, spec: str, by_source: dict[str, Tally], held: Tally, contest: Contest
    ) -> ShapeWinner | None:
        for source in _by_time(by_source):
            times = by_source[source]
            if times.mean_log >= held.mean_log:
                break
            if (ratio := contest.ratio(held, times)).outcome == SpeedVerdict.FASTER:
                return ShapeWinner(spec, self._files[source], times, ratio)
        return None

    def _close_rival(
        self, setting: Setting, spec: str, by_source: dict[str, Tally], holder: str
    ) -> str | None:
        """The source with the lowest time below the holder's, but for those with its launches."""
        key = launch_key(setting[0], setting[1], self._shapes[spec])
        own = launch_digests(self._workspace, holder).get(key)
        for source in _by_time(by_source):
            if by_source[source].mean_log >= by_source[holder].mean_log:
                break
            if not own or launch_digests(self._workspace, source).get(key) != own:
                return source
        return None

    def _standing(self, setting: Setting) -> dict[str, dict[str, Tally]]:
        """The tallies, less those of sources that also failed on the device."""
        by_shape = self._times[setting]
        if by_shape and setting not in self._pruned:
            self._prune(setting)
        return {spec: by_source for spec, by_source in by_shape.items() if by_source}

    def _prune(self, setting: Setting) -> None:
        self._pruned.add(setting)
        for source, failure in failed_sources(self._ledger, setting[1]).items():
            if source in self._files:
                for by_source in self._times[setting].values():
                    by_source.pop(source, None)
                self.passed_over.append(
                    f"{self._files[source].name} is passed over: {describe_failure(failure)}"
                )


def _by_time(by_source: dict[str, Tally]) -> list[str]:
    return sorted(by_source, key=lambda source: by_source[source].mean_log)


def _leader(by_shape: dict[str, dict[str, Tally]]) -> str:
    """The source with the most shapes timed, and then the nearest to each shape's best time."""
    gaps: dict[str, list[float]] = defaultdict(list)
    for by_source in by_shape.values():
        best = min(times.mean_log for times in by_source.values())
        for source, times in by_source.items():
            gaps[source].append(times.mean_log - best)
    return min(gaps, key=lambda source: (-len(gaps[source]), fmean(gaps[source])))
