"""The scores to beat, as `kettle rank` last saw them. No other user's name or id is stored."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import TypeAdapter

from harness.files import content_hash, write_atomically
from harness.workspace import Workspace


@dataclass(frozen=True)
class Rival:
    place: int
    score_ns: float


@dataclass(frozen=True)
class Rivals:
    board: str
    gpu: str
    time: datetime
    scores: list[Rival]
    """Those of the first place, and of the next one above the user's."""


_STORED = TypeAdapter(Rivals)


def save_rivals(workspace: Workspace, rivals: Rivals) -> None:
    path = _path(workspace, rivals.board, rivals.gpu)
    write_atomically(path.with_name(".gitignore"), b"*\n")
    write_atomically(path, _STORED.dump_json(rivals))


def saved_rivals(workspace: Workspace, board: str, gpu: str) -> Rivals | None:
    try:
        return _STORED.validate_json(_path(workspace, board, gpu).read_bytes())
    except (OSError, ValueError):  # The next `kettle rank` writes it anew.
        return None


def _path(workspace: Workspace, board: str, gpu: str) -> Path:
    name = content_hash(f"{board} {gpu}".encode(errors="replace"))[:16]
    return workspace.results / "standings" / f"{name}.json"
