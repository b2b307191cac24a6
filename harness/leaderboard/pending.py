"""Uploads whose result is not yet in the ledger. They let a command resume, not upload again."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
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
    """The note for one source, mode, server and identity. It is written before the file is sent.

    A full disk must not hold an upload back, so a note that cannot be written lives in memory.
    """

    def __init__(self, workspace: Workspace, account: str, *key: str) -> None:
        name = f"{account}-{content_hash(repr(key).encode())[:16]}.json"
        self.path = workspace.results / "uploads" / name
        self._account = account
        self._unsaved: Pending | None = None

    @property
    def is_saved(self) -> bool:
        return self._unsaved is None

    @contextmanager
    def locked(self) -> Iterator[None]:
        with ExitStack() as stack:
            with suppress(OSError):
                write_atomically(self.path.with_name(".gitignore"), b"*\n")
                stack.enter_context(FileLock(self.path.with_suffix(".lock")))
            yield

    def read(self) -> Pending | None:
        return self._unsaved or _read(self.path)

    def write(self, pending: Pending) -> None:
        self._unsaved = pending
        with suppress(OSError):
            write_atomically(self.path, pending.model_dump_json().encode())
            self._unsaved = None

    def remove(self) -> None:
        self._unsaved = None
        with suppress(OSError):
            self.path.unlink()

    def claimed_ids(self) -> set[int]:
        """The submissions that this account's unfinished uploads know to be theirs."""
        notes = map(_read, self.path.parent.glob(f"{self._account}-*.json"))
        return {note.submission_id for note in notes if note and note.submission_id}


def _read(path: Path) -> Pending | None:
    try:
        return Pending.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        raise UsageError(
            f"{path}, the note of an unfinished upload, is damaged. "
            "See `popcorn-cli submissions list` for that upload, then delete the note."
        ) from None
