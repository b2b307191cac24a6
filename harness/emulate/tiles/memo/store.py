"""The outcomes of launches on disk, one file each, for any number of runs at once.

A file holds no code. One that is damaged, missing or cannot be written only costs a run.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from harness import cache
from harness.emulate.tiles.memory import Watchlist
from harness.findings import Finding
from harness.trace import Suspect

_MOST_BYTES = 64 << 20


@dataclass(frozen=True)
class Outcome:
    """All that a launch did."""

    findings: list[Finding]
    suspects: list[Suspect]
    places: str | None
    """The key's `places`, if it has findings or suspects: they name lines."""
    watchlist: Watchlist
    seconds: float
    written: dict[int, Any] = field(default_factory=dict)
    """The bytes of each span that it changed."""


_HEADER = TypeAdapter(tuple[Outcome, dict[int, int]])
"""An outcome without its bytes, and their sizes."""


class Store:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def read(self, key: str) -> Outcome | None:
        if not (body := cache.read(self._folder / key)):
            return None
        start = body.index(b"\n") + 1
        outcome, sizes = _HEADER.validate_json(body[:start])
        for index, size in sizes.items():
            outcome.written[index] = memoryview(body)[start : start + size]
            start += size
        return outcome

    def write(self, key: str, outcome: Outcome) -> None:
        sizes = {index: len(contents) for index, contents in outcome.written.items()}
        if sum(sizes.values()) <= _MOST_BYTES:
            header = _HEADER.dump_json((replace(outcome, written={}), sizes))
            cache.write(self._folder / key, b"".join([header, b"\n", *outcome.written.values()]))
