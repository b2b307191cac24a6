"""Which line of the user's files each line of a rendered template came from.

The template is rendered a second time, with a mark at the start of each line of its text.
"""

import os
import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from jinja2.ext import Extension
from jinja2.lexer import Token, TokenStream

from harness.errors import Location

_MARK = re.compile(r"\0([0-9a-f]*):(\d+)\0", re.IGNORECASE)


def marked(text: str, where: Location) -> str:
    """Return a line with its mark. White space stays outside, where filters such as `trim` act."""
    code = text.lstrip()
    return f"{text.removesuffix(code)}{_mark(where)}{code}" if code else text


def _mark(where: Location) -> str:
    return f"\0{os.fsencode(where.path).hex()}:{where.line}\0"


class MarkLines(Extension):
    def filter_stream(self, stream: TokenStream) -> Iterable[Token]:
        path = Path(stream.filename or "")
        for token in stream:
            if token.type == "variable_begin":
                yield Token(token.lineno, "data", _mark(Location(path, token.lineno)))
            elif token.type == "data":
                lines = enumerate(token.value.split("\n"), token.lineno)
                text = "\n".join(marked(line, Location(path, number)) for number, line in lines)
                token = token._replace(value=text)
            yield token


def read_marks(text: str, root: Path) -> list[Location | None]:
    """Return the origin of each line, leaving out the empty lines at both ends."""

    @cache
    def shown(digits: str) -> Path:
        """Jinja has absolute paths. Messages name a workspace's files as the user would."""
        path, top = Path(os.fsdecode(bytes.fromhex(digits))), os.path.normpath(root.absolute())
        return root / path.relative_to(top) if path.is_relative_to(top) else path

    origins: list[Location | None] = []
    where = None
    for line in text.split("\n"):
        for path, number in _MARK.findall(line)[-1:]:
            where = Location(shown(path), int(number))
        origins.append(where)
    plain = _MARK.sub("", text)
    first = len(plain) - len(plain.lstrip("\n"))
    return origins[first : first + plain.strip("\n").count("\n") + 1]
