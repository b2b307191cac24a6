"""Uploads whose result is not yet in the ledger. They let a command resume, not upload again."""

from __future__ import annotations

from pathlib import Path

from filelock import FileLock
from pydantic import BaseModel

from harness.errors import UsageError
from harness.files import content_hash, write_atomically
from harness.workspace import Workspace


class Pending(BaseModel):
    newest_before: int
    """The user's newest submission id just before the upload. Ids only grow."""
    sent_at: float
    submission_id: int | None = None
    """The upload's id on the server, or None until the server is known to have the file."""


class PendingFile:
    """The note for one source, mode and server. It is written before the file is sent."""

    def __init__(self, workspace: Workspace, *key: str) -> None:
        folder = workspace.results / "uploads"
        write_atomically(folder / ".gitignore", b"*\n")
        self.path = folder / f"{content_hash(repr(key).encode())[:16]}.json"
        self.lock = FileLock(self.path.with_suffix(".lock"))

    def read(self) -> Pending | None:
        return _read(self.path)

    def write(self, pending: Pending) -> None:
        write_atomically(self.path, pending.model_dump_json().encode())

    def remove(self) -> None:
        self.path.unlink(missing_ok=True)

    def claimed_ids(self) -> set[int]:
        """The submissions that the workspace's unfinished uploads know to be theirs."""
        notes = map(_read, self.path.parent.glob("*.json"))
        return {note.submission_id for note in notes if note and note.submission_id}


def _read(path: Path) -> Pending | None:
    try:
        return Pending.model_validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError:
        raise UsageError(
            f"{path}, the note of an unfinished upload, is damaged. "
            "See `popcorn-cli submissions list` for that upload, then delete the note."
        ) from None
