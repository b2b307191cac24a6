"""What the leaderboard said about one submission, however it reached us."""

from __future__ import annotations

import re
import statistics
from dataclasses import asdict, dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, get_args

from harness.cases import Case, format_spec, parse_spec
from harness.errors import UsageError
from harness.findings import Verdict, worst
from harness.results.ledger import CaseRecord, Run

if TYPE_CHECKING:
    from harness.problems.base import Problem

BoardMode = Literal["test", "benchmark", "leaderboard"]
MODES: tuple[BoardMode, ...] = get_args(BoardMode)

_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]|[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_SPECIAL_SPACES = re.compile(r"[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_INVISIBLE = re.compile(r"[\xad\u200b-\u200f\u2060\ufe0e\ufe0f\ufeff]")


@dataclass
class Stage:
    """One of the board's runs. A ranked submission has up to six: three public, three secret."""

    mode: BoardMode
    gpu: str
    verdict: Verdict
    """The board's verdict, or `unchecked` if it gave none, which says nothing about the file."""
    secret: bool = False
    score_ns: float | None = None
    """The score that the board states, if it states one."""
    cases: list[CaseRecord] = field(default_factory=list)
    is_whole: bool = True
    """Whether `cases` has every case that the board counted."""
    errors: list[str] = field(default_factory=list)
    stderr: str = ""
    """What the evaluator wrote there, if it crashed."""
    versions: dict[str, str] = field(default_factory=dict)


@dataclass
class BoardAnswer:
    identity: str
    """A key that every copy of this answer shares, so that it is recorded once."""
    board: str | None
    file_name: str | None
    time: datetime | None
    stages: list[Stage]
    submission_id: int | None = None
    code: str | None = None
    """The uploaded source, exactly, if the server's own JSON gave it."""
    shown_code: str | None = None
    """The uploaded source as a terminal showed it, perhaps with other text after it."""
    remarks: list[str] = field(default_factory=list)
    """What `import` tells the user about the file. They are not stored."""


def plain_text(text: str) -> str:
    """The text without colour codes or control characters, which a terminal would obey."""
    return _ESCAPES.sub("", text)


def with_plain_spaces(text: str) -> str:
    """The text without the special spaces and invisible marks that browsers and chats put in."""
    spaced = _SPECIAL_SPACES.sub(" ", _INVISIBLE.sub("", text))
    return "\n".join(line.rstrip() for line in spaced.split("\n"))


def comparable(code: str | bytes) -> str:
    """Source code less what saving or pasting it changes: line ends and invisible characters."""
    text = code.decode(errors="replace") if isinstance(code, bytes) else code
    return with_plain_spaces(plain_text(text)).strip()


def is_same_code(code: str, source: bytes) -> bool:
    return comparable(code) == comparable(source)


def read_case(spec: str) -> Case:
    case: Case = {}
    for part in plain_text(spec).split(";"):
        try:
            case |= parse_spec(part)
        except UsageError:  # A new board may print any value.
            key, _, value = part.partition(":")
            case[key.strip()] = value.strip()
    return case


def stage_verdict(passed: bool, cases: list[CaseRecord]) -> Verdict:
    return worst([Verdict.PASS if passed else Verdict.FAIL, *(case.verdict for case in cases)])


def geomean_ns(run: Run, problem: Problem | None) -> float | None:
    if run.verdict != Verdict.PASS or not run.cases:
        return run.score_ns if problem and problem.ranking == "geom" else None
    times = [case.mean_ns for case in run.timed_cases if case.mean_ns]
    is_whole = len(times) == len(run.cases) and run.score_ns is not None
    return statistics.geometric_mean(times) if is_whole else None


def run_as_json(run: Run, problem: Problem | None) -> dict[str, Any]:
    kept = ("verdict", "mean_ns", "error_ns", "best_ns", "worst_ns", "errors")
    return {
        "mode": run.mode,
        "secret": run.secret,
        "passed": run.verdict == Verdict.PASS,
        "geomean_ns": geomean_ns(run, problem),
        "score_ns": run.score_ns,
        "device": run.device,
        "submission_id": run.submission_id,
        "errors": run.errors,
        "cases": [
            {"spec": format_spec(case.case), **{key: asdict(case)[key] for key in kept}}
            for case in run.cases
        ],
    }
