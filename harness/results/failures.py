"""Failures that still count against a source, whatever else it passed."""

from collections import defaultdict

from harness.cases import format_spec
from harness.findings import Verdict
from harness.results.runs import Run
from harness.results.store import Ledger, having, values_of

_BAD = (Verdict.FAIL, Verdict.ALTERS_REFERENCE)


def standing_failure(runs: list[Run]) -> Run | None:
    """The latest failure that no later pass of the same cases, device and mode has overturned."""
    for index, run in reversed(list(enumerate(runs))):
        if run.verdict in _BAD and not any(_overturns(later, run) for later in runs[index + 1 :]):
            return run
    return None


def describe_failure(run: Run) -> str:
    place = f"on {run.device}" if run.mode == "local" else f"in the board's {run.mode} stage"
    causes = run.errors + [
        f"{format_spec(case.case)}: {error}"
        for case in run.cases
        if case.verdict in _BAD
        for error in case.errors
    ]
    cause = ": " + causes[0].partition("\n")[0] if causes else ""
    return f"this source got `{run.verdict}` {place} on {run.time[:10]}{cause}"


def failed_sources(ledger: Ledger, device: str) -> dict[str | None, Run]:
    """Each source's standing failure on the device, in any mode, by the source's hash."""
    entries = having(ledger.entries, "device", device)
    bad = [entry for verdict in _BAD for entry in having(entries, "verdict", verdict)]
    suspects = set(values_of(bad, "sha256")) - {None}
    hashes = zip(entries, values_of(entries, "sha256"), strict=True)
    histories = defaultdict(list)
    for run in ledger.load([entry for entry, sha256 in hashes if sha256 in suspects]):
        histories[run.sha256].append(run)
    return {key: failure for key, runs in histories.items() if (failure := standing_failure(runs))}


def _overturns(later: Run, failure: Run) -> bool:
    if later.verdict != Verdict.PASS or later.device != failure.device:
        return False
    if (later.mode, later.secret) != (failure.mode, failure.secret):
        return False
    if later.mode != "local":
        return True
    passed = [case.case for case in later.cases]
    return all(case.case in passed for case in failure.cases if case.verdict in _BAD)
