"""The ledger's files: one JSON line a run in results/runs/, one file a source in results/sources/.

A line is the run's summary, the length of its details (`skip`), the details, and that length again
(`end`). Listing runs jumps from one summary to the next, so raw samples cost it nothing, and
finding `end` in its place shows that the line is whole.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, fields
from datetime import UTC, datetime
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock
from pydantic import TypeAdapter
from pydantic_core import from_json

from harness.errors import UsageError
from harness.files import content_hash, write_atomically
from harness.results.runs import Run, Summary
from harness.workspace import Workspace

FORMAT = 1

_HEAD = re.compile(
    rb'(\{"format":%d,"id":"([^"]*)","time":"([^"]*)",.*),"skip":(\d{1,12}),' % FORMAT
)
_BLOCK = 512
_DAMAGED = "the line is torn or damaged"
_GIT_FILES = {
    # A union merge keeps both branches' lines, and a source's line ends are part of its hash.
    ".gitattributes": b"runs/*.jsonl merge=union -text\nsources/* -text\n",
    ".gitignore": b"*.lock\n*.tmp\nsearches/\n",
}
_SUMMED_UP = [key.name for key in fields(Summary)]
_SUMMARY = TypeAdapter(Summary).validator
_RUN = TypeAdapter(Run).validator


class Entry(NamedTuple):
    """Where a run is, and its summary as stored. Parsing 100,000 of them would take a second."""

    time: bytes
    id: bytes
    head: bytes
    path: Path
    line: int
    offset: int


@dataclass
class Ledger:
    entries: list[Entry] = field(default_factory=list)
    """One entry a run, oldest first."""
    skipped: list[str] = field(default_factory=list)
    """One message for each line that could not be read."""

    def summaries(self, entries: list[Entry]) -> Iterator[tuple[Summary, Entry]]:
        for entry in entries:
            try:
                yield _SUMMARY.validate_json(entry.head + b"}"), entry
            except ValueError:
                self.skipped.append(f"{entry.path}:{entry.line}: {_DAMAGED}")

    def load(self, entries: list[Entry]) -> Iterator[Run]:
        """The whole runs. One whose details are damaged joins `skipped`."""
        for entry in entries:
            with entry.path.open("rb") as file:
                file.seek(entry.offset)
                try:
                    yield _parse(file.readline())
                except ValueError as error:
                    self.skipped.append(f"{entry.path}:{entry.line}: {error}")


def having(entries: list[Entry], key: str, value: str, prefix: bool = False) -> list[Entry]:
    """The entries whose summary has this value. Quotes in strings are escaped, so `in` will do."""
    member = _members({key: value})
    member = member[:-1] if prefix else member
    return [entry for entry in entries if member in entry.head]


def values_of(entries: list[Entry], key: str) -> list[Any]:
    """One field of each summary."""
    value = re.compile(rb'"%s":("(?:[^"\\]+|\\.)*+"|[^,]*)' % key.encode())
    texts = [found[1] if (found := value.search(entry.head)) else b"null" for entry in entries]
    parsed = {text: _value(text) for text in set(texts)}
    return [parsed[text] for text in texts]


def scan(workspace: Workspace) -> Ledger:
    """The summary of every run."""
    ledger = Ledger()
    for path in sorted((workspace.results / "runs").glob("*.jsonl")):
        _scan_file(path, ledger)
    # A merge can bring a run in twice and in either order, perhaps once without its source.
    distinct: dict[bytes, Entry] = {}
    for entry in ledger.entries:
        if entry.id not in distinct or b'"sha256":null' not in entry.head:
            distinct[entry.id] = entry
    ledger.entries = sorted(distinct.values(), key=attrgetter("time"))
    return ledger


def append(workspace: Workspace, run: Run, source: bytes | None = None) -> None:
    """Store a run, and the source that earned it."""
    with _lock(workspace):
        _write(workspace, run, source)


def append_new(workspace: Workspace, runs: list[Run], source: bytes | None = None) -> list[Run]:
    """Store those of the runs whose ids the ledger lacks, and return them."""
    with _lock(workspace):
        known = {entry.id.decode() for entry in scan(workspace).entries}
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


def _line(run: Run) -> bytes:
    details = _members({key: value for key, value in asdict(run).items() if key not in _SUMMED_UP})
    return b'%s,"skip":%d,%s,"end":%d}' % (_head(run), len(details), details, len(details))


def _head(run: Run) -> bytes:
    return b"{" + _members({"format": FORMAT} | {key: getattr(run, key) for key in _SUMMED_UP})


def _members(values: dict[str, Any]) -> bytes:
    text = json.dumps(values, separators=(",", ":"), ensure_ascii=False, allow_nan=False)
    # A file's name or a crash's message may hold bytes that are not text.
    return text[1:-1].encode(errors="replace")


def _write(workspace: Workspace, run: Run, source: bytes | None) -> None:
    line = _line(run)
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
    with path.open("rb") as file:
        descriptor, size = file.fileno(), path.stat().st_size
        offset, number, block = 0, 0, os.pread(descriptor, _BLOCK, 0)
        while offset < size:
            number += 1
            if found := _HEAD.match(block):
                head, run_id, time, digits = found.groups()
                end = offset + found.end() + int(digits)
                end_mark = b',"end":%s}\n' % digits
                # One read has this line's end mark and the next line's summary.
                block = os.pread(descriptor, _BLOCK, end)
                if block.startswith(end_mark):
                    ledger.entries.append(Entry(time, run_id, head, path, number, offset))
                    offset, block = end + len(end_mark), block[len(end_mark) :]
                    continue
            # The line is damaged, or another tool has rewritten it.
            file.seek(offset)
            line = file.readline()
            try:
                if line.strip():
                    run = _parse(line)
                    keys = (run.time.encode(), run.id.encode(), _head(run))
                    ledger.entries.append(Entry(*keys, path, number, offset))
            except ValueError as error:
                ledger.skipped.append(f"{path}:{number}: {error}")
            offset += len(line) or size
            block = os.pread(descriptor, _BLOCK, offset)


def _value(text: bytes) -> Any:
    try:
        return from_json(text)
    except ValueError:
        return None


def _parse(line: bytes) -> Run:
    try:
        record = json.loads(line)
        version = record["format"]
        if version == FORMAT:
            return _RUN.validate_python(record)
    except (ValueError, KeyError, TypeError):
        raise ValueError(_DAMAGED) from None
    raise ValueError(f"the line has format {version}; this Kettle reads {FORMAT}. Upgrade it")
