"""The ledger's files: one JSON line a run in results/runs/, one file a source in results/sources/.

A line is the run's summary, then its details, then an end mark. Listing runs parses only the
summaries, which are a twentieth of the bytes, and the end mark shows that the line is whole.
"""

import json
import mmap
import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from pydantic import TypeAdapter

from harness.errors import UsageError
from harness.files import content_hash, write_atomically
from harness.results.runs import Run, Summary
from harness.workspace import Workspace

FORMAT = 1

_START = re.compile(rb'\{"format": ?1,')
_FIRST_DETAIL = b'"gpu":'
_END = re.compile(rb'"end": ?true\}\r?$')
_GIT_FILES = {
    # A union merge keeps both branches' lines, and a source's line ends are part of its hash.
    ".gitattributes": b"runs/*.jsonl merge=union -text\nsources/* -text\n",
    ".gitignore": b"*.lock\n*.tmp\nsearches/\n",
}
_SUMMARY = TypeAdapter(Summary).validator
_RUN = TypeAdapter(Run).validator


class Entry(NamedTuple):
    summary: Summary
    path: Path
    line: int
    offset: int


@dataclass
class Ledger:
    entries: list[Entry] = field(default_factory=list)
    """Oldest first."""
    skipped: list[str] = field(default_factory=list)
    """One message for each line that could not be read."""

    def load(self, entries: list[Entry]) -> Iterator[Run]:
        """The whole runs. One whose details are damaged joins `skipped`."""
        for entry in entries:
            with entry.path.open("rb") as file:
                file.seek(entry.offset)
                try:
                    yield _parse(file.readline())
                except ValueError as error:
                    self.skipped.append(f"{entry.path}:{entry.line}: {error}")


def scan(workspace: Workspace) -> Ledger:
    """The summary of every run."""
    ledger = Ledger()
    for path in sorted((workspace.results / "runs").glob("*.jsonl")):
        if path.stat().st_size:
            _scan_file(path, ledger)
    # A merge can bring the same line in twice.
    distinct = {entry.summary.id: entry for entry in ledger.entries}
    ledger.entries = sorted(distinct.values(), key=lambda entry: entry.summary.time)
    return ledger


def append(workspace: Workspace, run: Run, source: bytes | None = None) -> None:
    """Store a run, and the source that earned it."""
    with _lock(workspace):
        _write(workspace, run, source)


def append_new(workspace: Workspace, runs: list[Run], source: bytes | None = None) -> list[Run]:
    """Store those of the runs whose ids the ledger lacks, and return them."""
    with _lock(workspace):
        known = {entry.summary.id for entry in scan(workspace).entries}
        new = list({run.id: run for run in runs if run.id not in known}.values())
        for run in new:
            _write(workspace, run, source)
    return new


def stored_source(workspace: Workspace, sha256: str) -> bytes:
    path = _source_path(workspace, sha256)
    source = path.read_bytes()
    if content_hash(source) != sha256:
        raise UsageError(f"{path} was changed after it was stored: it no longer has that hash.")
    return source


def prepare_folder(workspace: Workspace) -> None:
    for name, content in _GIT_FILES.items():
        if not (workspace.results / name).exists():
            write_atomically(workspace.results / name, content)


def _lock(workspace: Workspace) -> FileLock:
    prepare_folder(workspace)
    return FileLock(workspace.results / "runs.lock")


def _source_path(workspace: Workspace, sha256: str) -> Path:
    return workspace.results / "sources" / f"{sha256}.py"


def _write(workspace: Workspace, run: Run, source: bytes | None) -> None:
    record = {"format": FORMAT, **asdict(run), "end": True}
    text = json.dumps(record, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    # A file's name or a crash's message may hold bytes that are not text.
    line = text.encode(errors="replace")
    _parse(line)  # Never store what could not be read back.
    if source is not None:
        write_atomically(_source_path(workspace, content_hash(source)), source)
    path = workspace.results / "runs" / f"{datetime.now(UTC):%Y-%m-%d}.jsonl"
    path.parent.mkdir(exist_ok=True)
    with path.open("ab+") as file:
        size = file.tell()
        torn = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
        file.write((b"\n" if torn else b"") + line + b"\n")
        file.flush()
        os.fsync(file.fileno())


def _scan_file(path: Path, ledger: Ledger) -> None:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        start, number, size = 0, 0, len(data)
        while start < size:
            number += 1
            end = data.find(b"\n", start)
            end = size if end < 0 else end
            try:
                if summary := _summary(data, start, end):
                    ledger.entries.append(Entry(summary, path, number, start))
            except ValueError as error:
                ledger.skipped.append(f"{path}:{number}: {error}")
            start = end + 1


def _summary(data: mmap.mmap, start: int, end: int) -> Summary | None:
    details = data.find(_FIRST_DETAIL, start, end)
    if details > 0 and _START.match(data, start) and _END.search(data, end - 13, end):
        try:
            return _SUMMARY.validate_json(data[start:details].rstrip(b", ") + b"}")
        except ValueError:
            pass  # Another tool may have put the keys in its own order.
    line = data[start:end]
    return _parse(line) if line.strip() else None


def _parse(line: bytes) -> Run:
    try:
        record = json.loads(line)
        version = record["format"]
        if version == FORMAT:
            return _RUN.validate_python(record)
    except (ValueError, KeyError, TypeError):
        raise ValueError("the line is torn or damaged") from None
    raise ValueError(f"the line has format {version}; this Kettle reads {FORMAT}. Upgrade it")
