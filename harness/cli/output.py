"""Consoles and the small pieces of text that several commands print."""

import json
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
    stdout.print(
        Text.assemble(styled(finding.severity), f" [{finding.code}] {prefix}{finding.message}")
    )


def microseconds(nanoseconds: float) -> str:
    return f"{nanoseconds / 1000:.2f}"
