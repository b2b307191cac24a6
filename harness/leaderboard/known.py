"""What the ledger already knows about a source, which can make an upload a waste."""

from harness.cases import format_spec
from harness.findings import Verdict
from harness.leaderboard.outcome import BoardMode
from harness.results.ledger import Run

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


def earlier_result(runs: list[Run], mode: BoardMode, gpu: str) -> list[Run]:
    """The passing runs that an upload in this mode would only repeat."""
    passed = [r for r in runs if (r.mode, r.device, r.verdict) == (mode, gpu, Verdict.PASS)]
    for public in reversed([run for run in passed if not run.secret]):
        if mode != "leaderboard":
            return [public]
        # The stages of one submission share their time.
        if secret := [run for run in passed if run.secret and run.time == public.time]:
            return [public, secret[0]]
    return []


def _overturns(later: Run, failure: Run) -> bool:
    if later.verdict != Verdict.PASS or later.device != failure.device:
        return False
    if (later.mode, later.secret) != (failure.mode, failure.secret):
        return False
    if later.mode != "local":
        return True
    passed = [case.case for case in later.cases]
    return all(case.case in passed for case in failure.cases if case.verdict in _BAD)
