"""Failures that still count against a source, whatever else it passed."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from harness.cases import format_spec
from harness.findings import Verdict
from harness.results.runs import CaseRecord, Run
from harness.results.store import Ledger, having, values_of

FAULTS = (Verdict.FAIL, Verdict.ALTERS_REFERENCE)
"""The verdicts that blame the file."""


class _Failure(NamedTuple):
    run: Run
    """The run less its cases, which would fill memory in a large ledger."""
    case: CaseRecord | None


class Failures:
    """One source's failures that no later pass has overturned. Add its runs oldest first.

    A local case is overturned by a pass of that case on the same device. Any other failure is
    overturned by a run that passes as a whole, on the same device and in the same mode.
    """

    def __init__(self) -> None:
        self._open: list[_Failure] = []

    def __bool__(self) -> bool:
        return bool(self._open)

    def add(self, run: Run) -> None:
        if self._open:
            self._open = [failure for failure in self._open if not _settles(run, failure)]
        if run.verdict in FAULTS:
            failed = [case for case in run.cases if case.verdict in FAULTS]
            caseless = replace(run, cases=[])
            cases = failed[::-1] if run.mode == "local" else failed[:1]
            self._open += [_Failure(caseless, case) for case in cases] or [_Failure(caseless, None)]

    @property
    def latest(self) -> Run | None:
        """The run of the newest failure, with no case but the one that failed."""
        if not self._open:
            return None
        run, case = self._open[-1]
        return replace(run, cases=[case] if case else [])


def standing_failure(runs: Iterable[Run]) -> Run | None:
    """The latest failure among one source's runs that no later pass has overturned."""
    failures = Failures()
    for run in runs:
        failures.add(run)
    return failures.latest


def describe_failure(run: Run) -> str:
    place = f"on {run.device}" if run.mode == "local" else f"in the board's {run.mode} stage"
    causes = run.errors + [
        f"{format_spec(case.case)}: {error}"
        for case in run.cases
        if case.verdict in FAULTS
        for error in case.errors
    ]
    cause = ": " + causes[0].partition("\n")[0] if causes else ""
    return f"this source got `{run.verdict}` {place} on {run.time[:10]}{cause}"


def failed_sources(ledger: Ledger, device: str) -> dict[str | None, Run]:
    """Each source's standing failure on the device, in any mode, by the source's hash."""
    entries = having(ledger.entries, "device", device)
    bad = {entry.id for verdict in FAULTS for entry in having(entries, "verdict", verdict)}
    suspects, telling = set(), []
    for entry, sha256 in zip(entries, values_of(entries, "sha256"), strict=True):
        if sha256 and entry.id in bad:
            suspects.add(sha256)
        if sha256 in suspects:  # What a source did before its first failure changes nothing.
            telling.append(entry)
    by_source: dict[str | None, Failures] = defaultdict(Failures)
    for run in ledger.load(telling, samples=False):
        by_source[run.sha256].add(run)
    return {key: latest for key, failures in by_source.items() if (latest := failures.latest)}


def _settles(later: Run, failure: _Failure) -> bool:
    """Whether the later run overturns the failure, or repeats it and so takes its place."""
    run, failed = failure
    if (later.device, later.mode, later.secret) != (run.device, run.mode, run.secret):
        return False
    if failed and run.mode == "local":
        return any(
            again.case == failed.case and again.verdict != Verdict.UNCHECKED
            for again in later.cases
        )
    if later.verdict in FAULTS:
        return run.mode != "local" or not any(case.verdict in FAULTS for case in later.cases)
    return later.verdict == Verdict.PASS
