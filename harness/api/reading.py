"""`history` and `report`: read the ledger."""

from dataclasses import asdict, dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from harness.api.limits import require_count
from harness.errors import UsageError
from harness.files import write_atomically
from harness.findings import Verdict
from harness.results.history import Filter, by_score, ranking, unscored_passes
from harness.results.runs import Run, RunMode
from harness.results.store import scan, stored_source
from harness.workspace import Workspace


@dataclass(frozen=True)
class HistoryResult:
    runs: list[Run]
    matched: int
    recorded: int
    """How many runs the ledger has in all."""
    notes: list[str]
    skipped: list[str]
    """Lines of the ledger that could not be read."""
    workspace: Workspace
    exit_status = 0

    def source(self, run: Run | None = None) -> bytes:
        """Return the submission that earned a run, by default the first."""
        if not (run := run or next(iter(self.runs), None)):
            raise UsageError("no run matches. `kettle history` lists them.")
        if run.sha256 is None:
            raise UsageError(f"run {run.id} was imported from a report, which holds no source.")
        return stored_source(self.workspace, run.sha256)

    def to_json(self) -> dict[str, Any]:
        runs = list(map(asdict, self.runs))
        return {"matched": self.matched, "runs": runs, "skipped": self.skipped}


@dataclass(frozen=True)
class ReportResult:
    path: Path
    runs: int
    skipped: list[str]
    exit_status = 0

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path)}


def history(
    target: str | None = None,
    *,
    problem: str | None = None,
    device: str | None = None,
    mode: RunMode | None = None,
    verdict: Verdict | None = None,
    since: datetime | None = None,
    limit: int = 50,
    fastest: bool = False,
    workspace: str | Path | None = None,
) -> HistoryResult:
    """List recorded runs, newest first. With `fastest`, list those that rank, by their score."""
    require_count("limit", limit)
    home, notes = Workspace.at(workspace), []
    ledger = scan(home)
    wanted = Filter(target, problem, device, mode, verdict, since)
    entries = wanted.apply(ledger.entries)[::-1]
    if not entries and (advice := wanted.misspelling(ledger.entries)):
        notes.append(advice)
    if fastest:
        entries = ranking(entries, ledger.entries)
        scored = by_score(entries)
        if count := unscored_passes(entries, scored):
            notes.append(f"passing runs that have no score, and so are not ranked: {count}.")
        entries = scored
    runs = list(ledger.load(entries[:limit]))
    return HistoryResult(runs, len(entries), len(ledger.entries), notes, ledger.skipped, home)


def report(*, out: str | Path | None = None, workspace: str | Path | None = None) -> ReportResult:
    """Write the ledger as one HTML page."""
    from harness.report.page import render_page  # `history` should not wait for matplotlib.

    home = Workspace.at(workspace)
    path = Path(out) if out else home.results / "report.html"
    if path.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--out must name an .html file, not {path}.")
    ledger = scan(home)
    page, runs = render_page(home, ledger, path)
    write_atomically(path, page.encode(errors="replace"))
    return ReportResult(path, runs, ledger.skipped)
