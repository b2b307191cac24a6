"""Consoles and the small pieces of text that several commands print."""

import json
import re
from collections.abc import Iterable
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from harness.findings import Finding

# Markup is off so that brackets in a user's text stay text.
stdout = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
stderr = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_STYLES = {
    "pass": "green",
    "fail": "red",
    "error": "red",
    "alters-reference": "magenta",
    "unchecked": "yellow",
    "warning": "yellow",
    "note": "dim",
}


def styled(word: str) -> Text:
    """A verdict or a severity in its colour."""
    return Text(word, style=_STYLES.get(word, ""))


def print_json(value: dict[str, Any]) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(headers: Iterable[str], rows: Iterable[Iterable[str | Text]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for header in headers:
        table.add_column(header, overflow="fold")
    for row in rows:
        table.add_row(*row)
    # A pipe has no width to fit, and folded cells are hard to search.
    console = stdout if stdout.is_terminal else Console(markup=False, emoji=False, width=1000)
    console.print(table)


def print_finding(finding: Finding, place: str = "") -> None:
    prefix = f"{place}: " if place else ""
    # A message may quote the submission, whose lines must not pass for lines of the report.
    message = printable(finding.message).replace("\n", "\n    | ")
    stdout.print(Text.assemble(styled(finding.severity), f" [{finding.code}] {prefix}{message}"))


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("?", text)


def microseconds(nanoseconds: float) -> str:
    return f"{nanoseconds / 1000:.2f}"
