"""The ledger's files: one line a run in results/runs/, one file a source in results/sources/."""

import gc
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from filelock import FileLock
from pydantic_core import from_json

from harness.errors import UsageError
from harness.files import content_hash, write_atomically
from harness.results import lines
from harness.results.runs import Run, Summary
from harness.workspace import Workspace

_HEAD = re.compile(
    rb'(\{"format":%d,"id":"([^"]*)","time":"([^"]*)",.*),"skip":(\d{1,12}),' % lines.FORMAT
)
_BLOCK = 512
_GIT_FILES = {
    # A union merge keeps both branches' lines, and a source's line ends are part of its hash.
    ".gitattributes": b"runs/*.jsonl merge=union -text\nsources/* -text\n",
    ".gitignore": b"*.lock\n*.tmp\nsearches/\n",
}


class Entry(NamedTuple):
    """Where a run is, and its summary as stored. Parsing 100,000 of them would take a second."""

    time: bytes
    id: bytes
    head: bytes
    path: Path
    line: int
    offset: int
    size: int


@dataclass
class Ledger:
    entries: list[Entry] = field(default_factory=list)
    """One entry a run, oldest first."""
    skipped: list[str] = field(default_factory=list)
    """One message for each line that could not be read."""
    _damaged: set[bytes] = field(default_factory=set)

    def summaries(self, entries: list[Entry]) -> Iterator[tuple[Summary, Entry]]:
        for entry in entries:
            try:
                yield lines.parse_head(entry.head), entry
            except ValueError:
                self._skip(entry, lines.DAMAGED)

    def load(self, entries: Iterable[Entry], samples: bool = True) -> Iterator[Run]:
        """The whole runs, one at a time. One whose details are damaged joins `skipped`.

        `samples=False` leaves out the raw samples, and reads several times as fast.
        """
        for path, neighbours in groupby(entries, attrgetter("path")):
            with path.open("rb") as file:
                for entry in neighbours:
                    line = _read_at(file, entry.offset, entry.size)
                    try:
                        yield lines.parse(line) if samples else lines.parse_lean(line)
                    except ValueError as error:
                        self._skip(entry, str(error))

    def _skip(self, entry: Entry, reason: str) -> None:
        if entry.id not in self._damaged:
            self._damaged.add(entry.id)
            self.skipped.append(f"{entry.path}:{entry.line}: {reason}")


_scans: dict[Path, tuple[tuple[int, ...], Ledger]] = {}


def having(entries: list[Entry], key: str, value: object, prefix: bool = False) -> list[Entry]:
    """The entries whose summary has this value. Quotes in strings are escaped, so `in` will do."""
    member = lines.members({key: value})
    member = member[:-1] if prefix else member
    return [entry for entry in entries if member in entry.head]


def values_of(entries: list[Entry], key: str) -> list[Any]:
    """One field of each summary."""
    value = re.compile(rb'"%s":("(?:[^"\\]+|\\.)*+"|[^,]*)' % key.encode())
    texts = [found[1] if (found := value.search(entry.head)) else b"null" for entry in entries]
    parsed = {text: _value(text) for text in set(texts)}
    return [parsed[text] for text in texts]


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector, whose passes over a large ledger would double its time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def scan(workspace: Workspace) -> Ledger:
    """The summary of every run."""
    ledger = Ledger()
    for path in sorted((workspace.results / "runs").glob("*.jsonl")):
        part = _scanned(path)
        ledger.entries += part.entries
        ledger.skipped += part.skipped
    # A merge can bring a run in twice and in either order, perhaps once with less in it.
    distinct: dict[bytes, Entry] = {}
    for entry in ledger.entries:
        if entry.id not in distinct or _richness(entry) >= _richness(distinct[entry.id]):
            distinct[entry.id] = entry
    ledger.entries = sorted(distinct.values(), key=attrgetter("time"))
    return ledger


def append(workspace: Workspace, run: Run, source: bytes | None = None) -> None:
    """Store a run, and the source that earned it."""
    with _lock(workspace):
        _write(workspace, run, source)


@contextmanager
def revising(workspace: Workspace) -> Iterator[tuple[Ledger, Callable[[Run, bytes | None], None]]]:
    """Give the ledger and a function that appends to it, and keep other writers out meanwhile.

    A run that is stored under an id that the ledger has takes the earlier one's place.
    """
    with _lock(workspace):
        yield scan(workspace), partial(_write, workspace)


def stored_source(workspace: Workspace, sha256: str) -> bytes:
    path = source_path(workspace, sha256)
    source = path.read_bytes()
    if content_hash(source) != sha256:
        raise UsageError(f"{path} was changed after it was stored: it no longer has that hash.")
    return source


def prepare_folder(workspace: Workspace) -> None:
    for name, content in _GIT_FILES.items():
        if not (workspace.results / name).exists():
            write_atomically(workspace.results / name, content)


def _richness(entry: Entry) -> tuple[bool, bool]:
    return b'"sha256":null' not in entry.head, b'"score_ns":null' not in entry.head


def _lock(workspace: Workspace) -> FileLock:
    prepare_folder(workspace)
    return FileLock(workspace.results / "runs.lock")


def source_path(workspace: Workspace, sha256: str) -> Path:
    return workspace.results / "sources" / f"{sha256}.py"


def _write(workspace: Workspace, run: Run, source: bytes | None) -> None:
    line = lines.line_of(run)
    lines.parse(line)  # Never store what could not be read back.
    if source is not None:
        write_atomically(source_path(workspace, content_hash(source)), source)
    path = workspace.results / "runs" / f"{datetime.now(UTC):%Y-%m-%d}.jsonl"
    path.parent.mkdir(exist_ok=True)
    with path.open("ab+") as file:
        file.seek(max(0, file.tell() - 1))
        torn = file.read(1) not in (b"", b"\n")
        file.write((b"\n" if torn else b"") + line + b"\n")
        file.flush()
        os.fsync(file.fileno())


def _scanned(path: Path) -> Ledger:
    """Return a file's entries. An import scans for each report, and changes only today's file."""
    status = path.stat()
    version = status.st_ino, status.st_size, status.st_mtime_ns
    if path not in _scans or _scans[path][0] != version:
        _scan_file(path, part := Ledger())
        _scans[path] = version, part
    return _scans[path][1]


def _scan_file(path: Path, ledger: Ledger) -> None:
    with path.open("rb", buffering=_BLOCK) as file:
        size = path.stat().st_size
        offset, number, block = 0, 0, _read_at(file, 0)
        while offset < size:
            number += 1
            if found := _HEAD.match(block):
                head, run_id, time, digits = found.groups()
                end = offset + found.end() + int(digits)
                end_mark = b',"end":%s}\n' % digits
                # One read has this line's end mark and the next line's summary.
                block = _read_at(file, end)
                if block.startswith(end_mark):
                    length = end + len(end_mark) - offset
                    ledger.entries.append(Entry(time, run_id, head, path, number, offset, length))
                    offset, block = offset + length, block[len(end_mark) :]
                    continue
            # The line is damaged, or another tool has rewritten it.
            file.seek(offset)
            line = file.readline()
            try:
                if line.strip():
                    run = lines.parse(line)
                    keys = (run.time.encode(), run.id.encode(), lines.head_of(run))
                    ledger.entries.append(Entry(*keys, path, number, offset, len(line)))
            except ValueError as error:
                ledger.skipped.append(f"{path}:{number}: {error}")
            offset += len(line) or size
            block = _read_at(file, offset)


def _read_at(file: BinaryIO, offset: int, size: int = _BLOCK) -> bytes:
    file.seek(offset)  # Windows has no `os.pread`.
    return file.read(size)


def _value(text: bytes) -> Any:
    try:
        value = from_json(text)
    except ValueError:
        return None
    return None if isinstance(value, list | dict) else value
