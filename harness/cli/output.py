"""Consoles and the small pieces of text that several commands print."""

import json
import re
from collections.abc import Iterable
from typing import Any

from rich.console import Console
from rich.text import Text

from harness.cli.tables import table_lines, wrapped
from harness.findings import Finding

Cell = str | Text | list[str]
"""A table's cell. A list has one line an item."""

# Control characters but for tab, Unicode's line breaks and direction overrides, and stray bytes.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_STYLES = {
    "pass": "green",
    "fail": "red",
    "error": "red",
    "alters-reference": "magenta",
    "unchecked": "yellow",
    "warning": "yellow",
    "note": "dim",
}


class _LineConsole(Console):
    """Prints each text as one line, so that a name can neither steer the terminal nor add a line.

    Control characters and line breaks are shown as escapes, and brackets are not markup.
    """

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def print(self, *objects: Any, **options: Any) -> None:
        shown = (_escaped(one) if isinstance(one, str | Text) else one for one in objects)
        super().print(*shown, **options)


stdout = _LineConsole(soft_wrap=True)
stderr = _LineConsole(soft_wrap=True, stderr=True)


def styled(word: str) -> Text:
    """A verdict or a severity in its colour."""
    return Text(word, style=_STYLES.get(word, ""))


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(
    headers: Iterable[str], rows: Iterable[Iterable[Cell]], groups: Iterable[str] = ()
) -> None:
    cells = [[Text.assemble(_escaped(cell)) for cell in row] for row in rows]
    headers, groups = list(map(printable, headers)), list(map(printable, groups))
    for line in table_lines(headers, cells, stdout.width, groups):
        stdout.print(line)


def print_prose(text: str | Text, indent: str = "    ") -> None:
    """Print sentences. A terminal would cut a word at its edge; a pipe keeps them on one line."""
    text = Text.assemble(_escaped(text))
    for line in wrapped(text, stdout.width, indent) if stdout.is_terminal else [text]:
        stdout.print(line)


def print_finding(finding: Finding, place: str = "") -> None:
    prefix = f"{place}: " if place else ""
    # A message may quote the submission, whose lines must not pass for lines of the report.
    first, *rest = finding.message.split("\n")
    message = printable(f" [{finding.code}] {prefix}{first}")
    print_prose(Text.assemble(styled(finding.severity), message))
    for line in rest:
        stdout.print(f"    | {line}")


def print_quoted(text: str, console: Console = stdout) -> None:
    """Print somebody else's lines, behind a bar so that they cannot pass for Kettle's own."""
    for line in text.split("\n"):
        console.print(f"  | {line}")


def printable(text: str) -> str:
    """The text with each control character and line break written as its escape, such as `\\n`."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def _escaped(cell: Cell) -> str | Text:
    if isinstance(cell, list):
        return "\n".join(map(printable, cell))
    if isinstance(cell, str):
        return printable(cell)
    pieces = cell.render(stdout)
    return Text.assemble(*((printable(piece.text), piece.style or "") for piece in pieces))


def microseconds(nanoseconds: float) -> str:
    return f"{nanoseconds / 1000:.2f}"
