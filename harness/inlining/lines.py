"""A source file as lines that carry their place."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness.errors import Location, UsageError
from harness.preflight.size import MAX_BYTES


@dataclass(frozen=True, slots=True)
class Line:
    text: str
    where: Location


def read_lines(path: Path) -> list[Line]:
    with path.open("rb") as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise too_long(Location(path, 1))
    return lines_of(content, path)


def lines_of(content: bytes, path: Path) -> list[Line]:
    """Split UTF-8 text at the line ends that editors and compilers count."""
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        where = Location(path, error.object.count(b"\n", 0, error.start) + 1)
        raise UsageError("this is not UTF-8. Save the file as UTF-8.", where) from None
    texts = re.sub(r"\r\n?", "\n", text).removesuffix("\n").split("\n")
    lines = [Line(one, Location(path, number)) for number, one in enumerate(texts, 1)]
    for line in lines:
        if "\0" in line.text:
            raise UsageError("this holds a null byte. Save the file as UTF-8 text.", line.where)
    return lines


def text_of(lines: Iterable[Line]) -> str:
    return "".join(f"{line.text}\n" for line in lines)


def tidy(path: Path) -> Path:
    """Return the path without its needless `..` parts, where that names the same file."""
    short = Path(os.path.normpath(path))
    return short if short.resolve() == path.resolve() else path


def too_long(where: Location) -> UsageError:
    return UsageError(f"this makes more than {MAX_BYTES:,} bytes, which no board takes.", where)
