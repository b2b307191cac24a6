"""From a line of C++ back to the line of the Python file that holds it."""

import re
import sys
from difflib import SequenceMatcher
from functools import lru_cache
from pathlib import Path
from types import FrameType

from harness.offtarget.callers import is_submissions
from harness.offtarget.native.build.units import Unit

Line = tuple[str, int]
"""A file of a unit, and a line's number in it."""

# What an f-string, an escape or the string's own quotes change about a line.
_SPELLING = re.compile(r"""^.*=\s*[rf]*("{3}|'{3})|[\s\\"']|(?<=\{)\{|(?<=\})\}""")


def place_of(unit: Unit, line: Line | None) -> str:
    """Return `file.py:12`. For source that is not in the file as it is, name its own line too."""
    frame = _submission_frame()
    if not frame:
        return f"{line[0]}:{line[1]}" if line else unit.name
    path = frame.f_code.co_filename
    if not line:
        return f"{path}:{frame.f_lineno}"
    python = Path(path).read_text("utf-8", errors="replace")
    if number := _python_lines(unit.files[line[0]], python).get(line[1]):
        return f"{path}:{number}"
    return f"{path}:{frame.f_lineno} (line {line[1]} of {line[0]})"


def place_of_call() -> str:
    """Return the submission's line that is running."""
    frame = _submission_frame()
    return f"{frame.f_code.co_filename}:{frame.f_lineno}" if frame else "submission"


def text_of(unit: Unit, line: Line) -> str:
    return "".join(unit.files[line[0]].split("\n")[line[1] - 1 : line[1]]).strip()


def _submission_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and not (is_submissions(frame) and Path(frame.f_code.co_filename).exists()):
        frame = frame.f_back
    return frame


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
