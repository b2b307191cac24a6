"""The sides of a comparison, taken from the ledger."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import median

from harness.cases import format_spec, shape_of
from harness.errors import NoSuchTarget, UsageError, shortlist
from harness.findings import Verdict
from harness.results.comparison import Side
from harness.results.failures import describe_failure, failed_sources
from harness.results.history import Filter, by_prefix, of_one_timer, require_one_setting
from harness.results.pools import Pools
from harness.results.recorded_comparison import RecordedSide
from harness.results.runs import Run
from harness.results.same_code import launch_digests
from harness.results.statistics import Estimate
from harness.results.store import Entry, Ledger, having, values_of
from harness.targets import resolve_target
from harness.workspace import Workspace

_SETTING = ("problem", "device", "mode", "timer")
MOST_LEARNED_FROM = 2000
"""How many of the newest runs show the noise, and join the pools of the compared files."""


@dataclass(frozen=True)
class Recorded:
    sides: list[RecordedSide]
    pools: Pools
    device: str
    mode: str
    warnings: list[str]


def recorded_sides(
    workspace: Workspace, ledger: Ledger, names: Sequence[str], wanted: Filter, problem: str | None
) -> Recorded:
    """Gather each name's passing runs, from the one device and mode that all of them have."""
    if advice := wanted.misspelling(ledger.entries):
        raise UsageError(advice)
    wanted = replace(wanted, verdict=Verdict.PASS)
    sources = [_entries_of(name, workspace, ledger, problem) for name in names]
    for name, entries in zip(names, sources, strict=True):
        if not entries:
            raise UsageError(f"the ledger has no run of {name}.")
    groups = [_by_setting(wanted.apply(entries)) for entries in sources]
    shared = set.intersection(*map(set, groups))
    if not shared:
        held = [
            f"{name} has {shortlist(list(map(_describe, group)), ' and ') or 'none'}"
            for name, group in zip(names, groups, strict=True)
        ]
        raise UsageError(
            "times are compared only on one board and device, in one mode and by one timer, and "
            f"these files share no passing, timed run: {shortlist(held, '; ')}."
        )
    examples = of_one_timer([groups[0][setting][-1] for setting in shared])
    require_one_setting(examples)
    [setting] = _by_setting(examples)
    _, device, mode, timer = setting
    runs = [list(ledger.load(group[setting])) for group in groups]
    if not all(runs):
        raise UsageError(f"the runs cannot be read: {ledger.skipped[-1]}.")
    named = list(zip(names, runs, strict=True))
    failed = failed_sources(ledger, device)
    warnings = [
        f"{name}: {describe_failure(failed[own[0].sha256])}"
        for name, own in named
        if own[0].sha256 in failed
    ]
    compared = {run.id: run for own in runs for run in own}
    newest = Filter(None, setting[0], device, runs[0][0].mode, Verdict.PASS).apply(ledger.entries)
    newest = [
        entry for entry, own in zip(newest, values_of(newest, "timer"), strict=True) if own == timer
    ]
    others = [entry for entry in newest[-MOST_LEARNED_FROM:] if entry.id.decode() not in compared]
    pools = Pools(
        [*compared.values(), *ledger.load(having(others, "device", device), samples=False)],
        partial(launch_digests, workspace),
    )
    return Recorded([side_of(name, own) for name, own in named], pools, device, mode, warnings)


def _entries_of(
    name: str, workspace: Workspace, ledger: Ledger, problem: str | None
) -> list[Entry]:
    """The runs of the one source that a name means. Refuse a name that stood for several."""
    if entries := by_prefix(ledger.entries, name):
        if len(set(values_of(entries, "sha256"))) > 1:
            raise UsageError(f"more than one source or run starts with {name}. Give more of it.")
        return entries
    named = having(ledger.entries, "target", name)
    sources = set(values_of(named, "sha256"))
    try:
        sha256 = resolve_target(name, workspace, problem).sha256
    except NoSuchTarget:
        if not named:
            raise
        if len(sources) == 1 and None not in sources:
            return named
    else:
        if entries := having(ledger.entries, "sha256", sha256):
            return entries
    # An imported report has no source, so only its own stages are known to be of one file.
    stages = set(zip(*_columns(named, *_SETTING, "secret"), strict=True))
    if sources <= {None} and len(stages) == len(named):
        return named
    raise UsageError(
        f"the ledger has no run of {name} as it is now, only of other files by that name. "
        f"`kettle history {name}` lists them: give a source's hash or a run's id instead."
    )


def _columns(entries: list[Entry], *keys: str) -> list[list[str]]:
    return [values_of(entries, key) for key in keys]


def _by_setting(entries: list[Entry]) -> dict[tuple[str, ...], list[Entry]]:
    groups: dict[tuple[str, ...], list[Entry]] = defaultdict(list)
    for entry, *setting in zip(entries, *_columns(entries, *_SETTING), strict=True):
        _, device, mode, _ = setting
        if mode != "test" and device != "CPU":
            groups[tuple(setting)].append(entry)
    return groups


def _describe(setting: tuple[str, ...]) -> str:
    *names, timer = setting
    by = f" ({timer or 'not timed as the board does'})" if names[-1] == "local" else ""
    return ", ".join(names) + by


def side_of(name: str, runs: list[Run]) -> RecordedSide:
    """The side of one source's runs."""
    side = Side(name)
    samples: dict[str, list[float]] = defaultdict(list)
    for run in runs:
        side.runs.append({})
        for record in run.timed_cases:
            assert record.mean_ns
            spec = format_spec(shape_of(record.case))
            side.runs[-1][spec] = Estimate(record.mean_ns, record.error_ns or 0)
            samples[spec] += record.samples_ns
        if run.score_ns:
            side.scores.append(Estimate(run.score_ns))
    side.medians_ns = {spec: median(values) for spec, values in samples.items() if values}
    return RecordedSide(side, runs)
