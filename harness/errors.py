"""Mistakes in what the user typed. They end a command with exit status 2 and no traceback."""

from collections.abc import Iterable
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path


@dataclass(frozen=True)
class Location:
    path: Path
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


class UsageError(Exception):
    def __init__(self, message: str, where: Location | None = None) -> None:
        super().__init__(f"{where}: {message}" if where else message)
        self.message = message
        self.where = where


class NoSuchTarget(UsageError):
    """No file has the name, though the ledger may know it."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest choice, or all of them."""
    names = sorted(choices)
    folded = {name.casefold(): name for name in names}
    if close := get_close_matches(word.casefold(), folded, n=1, cutoff=0.5):
        return f"Did you mean '{folded[close[0]]}'?"
    return f"Choose from: {', '.join(names)}." if names else "There are none to choose from."
