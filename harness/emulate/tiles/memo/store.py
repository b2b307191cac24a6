"""The outcomes of launches on disk, one file each, for any number of runs at once.

A file holds no code. One that is damaged, missing or cannot be written only costs a run.
"""

import os
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from harness.emulate.tiles.memory import Habits
from harness.files import content_hash, write_atomically
from harness.findings import Finding
from harness.trace import Suspect

MOST_BYTES = 512 << 20
_LEAST_ENTRY_BYTES = 64 << 10
"""What a small file counts for, which bounds their number."""
_CHECKSUM_BYTES = 64


@dataclass(frozen=True)
class Outcome:
    """All that a launch did."""

    findings: list[Finding]
    suspects: list[Suspect]
    places: str | None
    """The key's `places`, if it has findings or suspects: they name lines."""
    habits: Habits
    seconds: float
    written: dict[int, Any] = field(default_factory=dict)
    """The bytes of each span that it changed."""


_HEADER = TypeAdapter(tuple[Outcome, dict[int, int]])
"""An outcome without its bytes, and their sizes."""


class Store:
    def __init__(self, folder: Path, most_bytes: int = MOST_BYTES) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._most_unswept = most_bytes // 8
        self._unswept = self._most_unswept

    def read(self, key: str) -> Outcome | None:
        try:
            stored = (self._folder / key).read_bytes()
        except OSError:
            return None
        checksum, body = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != _checksum(key, body):
            return None
        with suppress(OSError):
            os.utime(self._folder / key)
        start = body.index(b"\n") + 1
        outcome, sizes = _HEADER.validate_json(body[:start])
        for index, size in sizes.items():
            outcome.written[index] = memoryview(body)[start : start + size]
            start += size
        return outcome

    def write(self, key: str, outcome: Outcome) -> None:
        sizes = {index: len(contents) for index, contents in outcome.written.items()}
        if sum(sizes.values()) > self._most_unswept:
            return
        header = _HEADER.dump_json((replace(outcome, written={}), sizes))
        body = b"".join([header, b"\n", *outcome.written.values()])
        with suppress(OSError):
            write_atomically(self._folder / key, _checksum(key, body) + body)
            self._unswept += max(len(body), _LEAST_ENTRY_BYTES)
            if self._unswept > self._most_unswept:
                self._sweep()

    def _sweep(self) -> None:
        """Delete the files that were used longest ago, until the rest fit."""
        files = []
        for file in self._folder.iterdir():
            with suppress(FileNotFoundError):  # another run may be sweeping too
                files.append((file.stat().st_mtime_ns, file.stat().st_size, file))
        self._unswept, room = 0, self._most_bytes
        for _, size, file in sorted(files, reverse=True):
            room -= max(size, _LEAST_ENTRY_BYTES)
            if room < 0:
                file.unlink(missing_ok=True)


def _checksum(key: str, body: bytes) -> bytes:
    return content_hash(f"{key} {content_hash(body)}".encode()).encode()
