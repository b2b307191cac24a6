"""`import_reports` and `import_history`: record uploads that Kettle did not make."""

from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from harness.errors import UsageError, cause_of
from harness.leaderboard.answer import run_as_json
from harness.leaderboard.client import Client
from harness.leaderboard.importing import Imported, import_report
from harness.leaderboard.own_history import FetchedHistory, fetch_history
from harness.problems import find_problem
from harness.targets import resolve_target
from harness.workspace import Workspace


@dataclass(frozen=True)
class ReportImport:
    read: dict[Path, Imported]
    refused: dict[Path, str]
    """Why each other file was not recorded."""
    is_of_one_file: bool

    @property
    def exit_status(self) -> int:
        return 2 if self.refused else 0

    def to_json(self) -> dict[str, Any]:
        if self.is_of_one_file:
            return _json(*self.read.values())
        return {
            "reports": [{"file": str(file), **_json(one)} for file, one in self.read.items()],
            "refused": [{"file": str(file), "error": why} for file, why in self.refused.items()],
        }


class HistoryImport(FetchedHistory):
    @property
    def exit_status(self) -> int:
        return 3 if self.obstacle else 0

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def import_reports(
    *files: str | Path,
    target: str | Path | None = None,
    problem: str | Path | None = None,
    time: str | datetime | None = None,
    workspace: str | Path | None = None,
) -> ReportImport:
    """Record saved outputs of popcorn-cli. Of several files, one that is refused stops no other."""
    if not files:
        raise UsageError("name a saved report, or add --from-server.")
    home, when = Workspace.at(workspace), None if time is None else _in_utc(str(time))
    name = str(problem) if problem else None
    board = find_problem(name, workspace=home) if name else None
    earner = resolve_target(str(target), home, name) if target else None
    read, refused = {}, {}
    for path in dict.fromkeys(map(Path, files)):
        try:
            read[path] = import_report(path, home, board, earner, when)
        except (UsageError, OSError) as error:
            if len(files) == 1:
                raise
            refused[path] = cause_of(error)
    return ReportImport(read, refused, len(files) == 1)


def import_history(
    *,
    problem: str | Path | None = None,
    workspace: str | Path | None = None,
    progress: Callable[[str], None] | None = None,
) -> HistoryImport:
    """Fetch the user's past submissions to every board, or to one, with their code."""
    home, board = Workspace.at(workspace), str(problem) if problem else None
    with suppress(UsageError):  # The server has boards that no checkout has.
        board = board and find_problem(board, workspace=home).name
    with closing(Client()) as client:
        fetched = fetch_history(client, home, board, progress or (lambda text: None))
    return HistoryImport(**vars(fetched))


def _in_utc(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip())
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        raise UsageError(
            f"cannot read the time '{text}'. Write it as 2026-03-20 or \"2026-03-20 16:29\"."
        ) from None


def _json(imported: Imported) -> dict[str, Any]:
    recorded = imported.recorded
    return {
        "problem": recorded.runs[0].problem if recorded.runs else None,
        "added": recorded.added,
        "reassigned": recorded.reassigned,
        "updated": recorded.updated,
        "remarks": imported.remarks,
        "runs": [run_as_json(run, imported.problem) for run in recorded.runs],
    }
