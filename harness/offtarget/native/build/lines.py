"""From a line of C++ back to the line of the Python file that holds it."""

import re
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path

from harness.findings import Place
from harness.offtarget.callers import running_place
from harness.offtarget.native.build.units import Unit

Line = tuple[str, int]
"""A file of a unit, and a line's number in it."""

# What an f-string, an escape or the string's own quotes change about a line.
_SPELLING = re.compile(r"""^.*=\s*[rf]*("{3}|'{3})|[\s\\"']|(?<=\{)\{|(?<=\})\}""")


def place_of(unit: Unit, line: Line | None) -> Place:
    """Return the Python line that holds a line of C++, or else the one that is running."""
    return place_in_file(unit, line) or running_place() or Place(*line or (unit.name, 1))


def place_in_file(unit: Unit, line: Line | None) -> Place | None:
    """Return the Python line that holds a line of C++, if the file has that source as it is."""
    running = running_place()
    if not (line and running and Path(running.file).exists()):
        return None
    python = Path(running.file).read_text("utf-8", errors="replace")
    number = _python_lines(unit.files[line[0]], python).get(line[1])
    return Place(running.file, number) if number else None


def place_of_call() -> Place | None:
    """Return the submission's line that is running."""
    return running_place()


def text_of(unit: Unit, line: Line) -> str:
    return "".join(unit.files[line[0]].split("\n")[line[1] - 1 : line[1]]).strip()


@lru_cache(16)
def _python_lines(source: str, python: str) -> dict[int, int]:
    """Align the two texts. A changed line counts if it stands where one of the file's does."""
    ours, theirs = ([_SPELLING.sub("", x) for x in text.split("\n")] for text in (source, python))
    numbers: dict[int, int] = {}
    for tag, start, end, at, until in SequenceMatcher(None, ours, theirs, False).get_opcodes():
        if tag == "equal" or end - start == until - at:
            numbers |= {start + step + 1: at + step + 1 for step in range(end - start)}
    for index, line in enumerate(ours):
        if index + 1 not in numbers and len(line) > 8:
            holders = [number for number, other in enumerate(theirs, 1) if line in other]
            numbers |= {index + 1: holders[0]} if len(holders) == 1 else {}
    return numbers
