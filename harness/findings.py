"""What a check found, and the verdict that follows from it."""

import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from enum import StrEnum
from pathlib import Path
from typing import Any


class Verdict(StrEnum):
    """Listed from best to worst."""

    PASS = "pass"
    UNCHECKED = "unchecked"
    ALTERS_REFERENCE = "alters-reference"
    FAIL = "fail"

    @property
    def exit_status(self) -> int:
        return {"pass": 0, "fail": 1, "unchecked": 3, "alters-reference": 4}[self]


class Severity(StrEnum):
    NOTE = "note"
    WARNING = "warning"
    UNCHECKED = "unchecked"
    ALTERS_REFERENCE = "alters-reference"
    ERROR = "error"

    @property
    def verdict(self) -> Verdict:
        return {
            "error": Verdict.FAIL,
            "alters-reference": Verdict.ALTERS_REFERENCE,
            "unchecked": Verdict.UNCHECKED,
        }.get(self, Verdict.PASS)


class FailKind(StrEnum):
    WRONG = "wrong"
    """It went wrong here, with nothing stacked against it."""
    LUCK = "right-by-luck"
    """It hangs on something that a GPU does not promise, so the board may well pass it."""


@dataclass(frozen=True)
class Place:
    """A line of a source file."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    """For people only: no code decides anything by its words."""
    places: tuple[Place, ...] = ()
    """The lines that the message names. The one at fault comes first."""
    by_luck: bool = False
    """Of an error: a run on the board can go right in spite of it."""
    sought: str = ""
    """The name of a file or a module that the submission looked for in vain."""

    def relocated(self, move: Callable[[Place], Place]) -> "Finding":
        """Return the finding with each place moved, in its message too."""
        moved = {str(place): move(place) for place in self.places}
        if not moved:
            return self
        named = re.compile(rf"(?<![\w./-])(?:{'|'.join(map(re.escape, moved))})(?!\d)")
        message = named.sub(lambda found: str(moved[found[0]]), self.message)
        return replace(self, message=message, places=tuple(moved[str(x)] for x in self.places))

    def to_json(self, source: Path | None = None) -> dict[str, Any]:
        """The fields, with the `file` and `line` to open. `source` is the file that was checked."""

        def opened(place: Place) -> dict[str, Any]:
            is_source = source and place.file == source.name
            return {"file": str(source) if is_source else place.file, "line": place.line}

        places = list(map(opened, self.places))
        first = places[0] if places else {"file": None, "line": None}
        return asdict(self) | {"places": places} | first


@dataclass(frozen=True)
class Code:
    """One kind of finding. Call it with a message, and the places that it names.

    Declare each at module level with literal arguments: docs/findings.md is generated from them.
    """

    name: str
    severity: Severity
    meaning: str
    remedy: str
    by_luck: bool = False

    def __call__(self, message: str, *places: Place | None) -> Finding:
        known = tuple(place for place in places if place)
        return Finding(self.name, self.severity, message, known, self.by_luck)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=list(Verdict).index, default=Verdict.PASS)


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    return worst(finding.severity.verdict for finding in findings)


def fail_kind(findings: Iterable[Finding]) -> FailKind | None:
    """Return which kind of `fail` these findings make, or None if they make none."""
    errors = [finding for finding in findings if finding.severity is Severity.ERROR]
    if not errors:
        return None
    return FailKind.LUCK if all(error.by_luck for error in errors) else FailKind.WRONG
