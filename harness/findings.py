"""What a check found, and the verdict that follows from it."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import Any

_LEADING_PLACE = re.compile(r"([^:\n]+\.(?:ya?ml|j2)|[^:\s]+\.py):(\d+)\b")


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


@dataclass(frozen=True)
class Finding:
    code: str
    severity: Severity
    message: str
    """It names a line as `FILE:LINE`, and the line that is at fault comes first."""

    def to_json(self, source: Path | None = None) -> dict[str, Any]:
        """The fields, with the `file` and `line` to open. `source` is the file that was checked."""
        file, line = None, None
        if leading := _LEADING_PLACE.match(self.message):
            file, line = leading[1], int(leading[2])
        if source:
            # Messages call it by its path or by its bare name.
            names = f"{re.escape(str(source))}|{re.escape(source.name)}"
            if own := re.search(rf"(?<![\w./-])(?:{names}):(\d+)", self.message):
                file, line = str(source), int(own[1])
        return asdict(self) | {"file": file, "line": line}


@dataclass(frozen=True)
class Code:
    """One kind of finding. Call it with a message to get a `Finding`.

    Declare each at module level with literal arguments: docs/findings.md is generated from them.
    """

    name: str
    severity: Severity
    meaning: str
    remedy: str

    def __call__(self, message: str) -> Finding:
        return Finding(self.name, self.severity, message)


def worst(verdicts: Iterable[Verdict]) -> Verdict:
    return max(verdicts, key=list(Verdict).index, default=Verdict.PASS)


def verdict_of(findings: Iterable[Finding]) -> Verdict:
    return worst(finding.severity.verdict for finding in findings)
