"""Mistakes in what the user typed. They end a command with exit status 2 and no traceback."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from harness.findings import Code, Finding, Place

_LIST_LENGTH = 240


@dataclass(frozen=True)
class Location:
    path: Path
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    @property
    def place(self) -> Place:
        return Place(str(self.path), self.line)

    def finding(self, code: Code, message: str) -> Finding:
        """Return a finding whose message starts with this line."""
        return code(f"{self}: {message}", self.place)


class UsageError(Exception):
    def __init__(self, message: str, where: Location | None = None) -> None:
        super().__init__(f"{where}: {message}" if where else message)
        self.message = message
        self.where = where


class NoSuchTarget(UsageError):
    """No file has the name, though the ledger may know it."""


def cause_of(error: Exception) -> str:
    """Return an error's message. That of the system starts with its file."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    return str(error)


def shortlist(names: Sequence[str], separator: str = ", ") -> str:
    """The names, joined. A list that is too long to read ends with a count of the rest."""
    shown: list[str] = []
    for name in names:
        if shown and len(separator.join([*shown, name])) > _LIST_LENGTH:
            return f"{separator.join(shown)} and {len(names) - len(shown):,} more"
        shown.append(name)
    return separator.join(shown)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that a word may be a misspelling of."""
    folded = {name.casefold(): name for name in sorted(choices)}
    close = get_close_matches(word.casefold(), folded, n=1, cutoff=0.5)
    return folded[close[0]] if close else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest choice, or a list of them."""
    names = sorted(choices)
    if close := nearest(word, names):
        return f"Did you mean '{close}'?"
    return f"Choose from: {shortlist(names)}." if names else "There are none to choose from."
