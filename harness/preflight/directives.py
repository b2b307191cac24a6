"""`#!POPCORN key value` lines, read as the leaderboard's server reads them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path

from harness.errors import Location, suggest
from harness.findings import Code, Finding, Severity

DIRECTIVE_REFUSED = Code(
    "directive-refused",
    Severity.ERROR,
    "A `#!POPCORN` line has an unknown key, a repeated key, no value, or another board's name.",
    "Keep one `#!POPCORN leaderboard NAME` line and at most one `#!POPCORN gpu NAME` line.",
)
DIRECTIVE_UNREAD = Code(
    "directive-unread",
    Severity.WARNING,
    "A line looks like a `#!POPCORN` directive, but the server will not read it.",
    "Make the directives the first lines of the file, and save it without a byte order mark.",
)

_BOM = "\ufeff"
_MARKERS = ("#!POPCORN", "//!POPCORN")
_LOOKALIKE = re.compile(r"\ufeff?\s*(?:#|//)\s*(?:!\s*popcorn|popcorn\s+(?:leaderboard|gpu))", re.I)
_GPU_LINE = re.compile(r"\s*(?:#|//)\s*!\s*popcorn\s+gpus?\s(.*)", re.I)


@dataclass(frozen=True)
class _Directive:
    line: int
    key: str
    values: list[str]


def read_directives(text: str) -> dict[str, str]:
    """The first value of `leaderboard` and of `gpu` (also spelt `gpus`), where the file has them.

    It never raises: `check_directives` reports the lines that the server would refuse or miss.
    """
    found: dict[str, str] = {}
    for directive in _directives(text.splitlines()):
        if directive.key in ("leaderboard", "gpu") and directive.values:
            found.setdefault(directive.key, directive.values[0])
    return found


def named_gpus(text: str) -> Iterator[tuple[int, str]]:
    """Each GPU that a directive names, with its line, even where the server would not read it.

    popcorn-cli reads the whole file, and an upload's address overrides the server's own reading.
    """
    for number, line in enumerate(text.splitlines(), 1):
        if found := _GPU_LINE.match(line):
            yield from ((number, name) for name in found[1].partition("#")[0].split())


def check_directives(text: str, file_name: str, board: str) -> Iterator[Finding]:
    lines = text.splitlines()
    read = list(_directives(lines))
    seen: set[str] = set()
    for directive in read:
        if reason := _why_refused(directive, seen, board):
            yield Location(Path(file_name), directive.line).finding(DIRECTIVE_REFUSED, reason)
        seen.add(directive.key)
    numbers_read = {directive.line for directive in read}
    header_length = len(_header(lines))
    for number, line in enumerate(lines, 1):
        if number not in numbers_read and _LOOKALIKE.match(line):
            reason = _why_unread(lines, number, header_length)
            yield Location(Path(file_name), number).finding(
                DIRECTIVE_UNREAD, f"the server will not read this directive: {reason}"
            )


def _header(lines: list[str]) -> list[str]:
    return list(takewhile(lambda line: line.startswith(("#", "//")), lines))


def _directives(lines: list[str]) -> Iterator[_Directive]:
    for number, line in enumerate(_header(lines), 1):
        marker, *words = line.split()
        if marker in _MARKERS:
            key = words[0].lower() if words else ""
            yield _Directive(number, "gpu" if key == "gpus" else key, words[1:])


def _why_refused(directive: _Directive, seen: set[str], board: str) -> str | None:
    key, values = directive.key, directive.values
    if key and key not in ("leaderboard", "gpu"):
        return f"the server refuses the directive {key!r}. {suggest(key, ('leaderboard', 'gpu'))}"
    if not values:
        return f"the directive has no value. Write it as in `#!POPCORN leaderboard {board}`."
    if key in seen:
        return f"the server refuses a second '{key}' directive. Remove one."
    if key == "leaderboard" and values[0] != board:
        return (
            f"the directive names {values[0]!r}, so an upload to '{board}' is refused. "
            f"Write `#!POPCORN leaderboard {board}`."
        )
    return None


def _why_unread(lines: list[str], number: int, header_length: int) -> str:
    if lines[0].startswith(_BOM):
        return "the file starts with a byte order mark. Save it as UTF-8 without one."
    if number > header_length + 1:
        ender = "code or a docstring" if lines[header_length].strip() else "a blank line"
        return f"{ender} on line {header_length + 1} ends the opening comments. Move it to the top."
    return "its line must start with exactly `#!POPCORN` and a space."
