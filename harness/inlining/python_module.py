"""One Python file, read so that it can share a file with others."""

import ast
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, dropwhile
from pathlib import Path

from harness.errors import Location, UsageError
from harness.inlining.lines import Line, text_of
from harness.inlining.python_names import Use, uses_in
from harness.parsing import parse_quietly

Edit = tuple[int, int, str]
"""The start and the end of a part of the text, and what takes its place. That is one line."""

_GONE = "\0gone\0"


class Module:
    def __init__(self, path: Path, lines: Sequence[Line]) -> None:
        self.path = path
        self.lines = list(lines)
        self.tree = self._parse()
        # The board runs a submission as a script once, which would start each file's self-test.
        if dropped := {n for node in self.tree.body if _is_self_test(node) for n in lines_in(node)}:
            self.lines = [line for n, line in enumerate(lines, 1) if n not in dropped]
            self.tree = self._parse()
        self.text = text_of(self.lines)
        self.uses = uses_in(self.tree)
        self.bindings: dict[str, list[Use]] = defaultdict(list)
        """For each top-level name, all that gives it a value."""
        for use in self.uses:
            if use.is_global and use.binds:
                self.bindings[use.name].append(use)
        self.bindings = dict(self.bindings)
        self.free = {use.name for use in self.uses if use.is_global} - self.bindings.keys()
        """The names that it reads and never sets, such as built-in ones."""
        self.local = {use.name for use in self.uses if not use.is_global}

    def _parse(self) -> ast.Module:
        try:
            return parse_quietly(text_of(self.lines))
        except SyntaxError as error:
            where = self.where(error.lineno or 1)
            raise UsageError(f"SyntaxError: {error.msg}.", where) from None
        except (RecursionError, MemoryError):
            raise UsageError("this is nested too deeply to parse.", self.where(1)) from None

    def where(self, number: int) -> Location:
        return self.lines[min(number, len(self.lines)) - 1].where

    def imports(self) -> Iterator[ast.Import | ast.ImportFrom]:
        """Yield its import statements, nested ones too, from top to bottom."""
        found = (x for x in ast.walk(self.tree) if isinstance(x, ast.Import | ast.ImportFrom))
        return iter(sorted(found, key=self.span))

    def span(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        """Return where a node starts and ends in `text`."""
        assert node.end_lineno and node.end_col_offset is not None
        start = self._offset(node.lineno, node.col_offset)
        return start, self._offset(node.end_lineno, node.end_col_offset)

    def _offset(self, number: int, byte: int) -> int:
        before = self.lines[number - 1].text.encode()[:byte].decode()
        return self._line_starts[number - 1] + len(before)

    @cached_property
    def _line_starts(self) -> list[int]:
        return list(accumulate((len(line.text) + 1 for line in self.lines), initial=0))

    def edited(self, edits: Iterable[Edit]) -> list[Line | None]:
        """Return the lines with the edits made, and None for each line that an edit took away."""
        pieces, position = [], 0
        for start, end, replacement in sorted(set(edits)):
            if start >= position:  # Else it lies within the edit before.
                lost = f"\n{_GONE}" * self.text.count("\n", start, end)
                pieces += [self.text[position:start], replacement or _GONE, lost]
                position = end
        result: list[Line | None] = []
        texts = ("".join(pieces) + self.text[position:]).split("\n")
        for line, text in zip(self.lines, texts, strict=False):
            rest = text.replace(_GONE, "")
            is_left = rest == text or rest.partition("#")[0].strip()
            result.append(Line(rest, line.where) if is_left else None)
        return result


def lines_in(node: ast.stmt | ast.expr) -> range:
    decorators = getattr(node, "decorator_list", ())
    first = min([node.lineno, *(decorator.lineno for decorator in decorators)])
    return range(first, (node.end_lineno or node.lineno) + 1)


def _is_self_test(node: ast.stmt) -> bool:
    tests = ("__name__ == '__main__'", "'__main__' == __name__")
    return isinstance(node, ast.If) and not node.orelse and ast.unparse(node.test) in tests


def split_future_imports(text: str) -> tuple[list[int], list[int]]:
    """Return the numbers of the lines with `__future__` imports, and of the other lines to keep.

    Python wants those imports above all other code. `#!POPCORN` lines are in neither list, since
    the server reads only a file's first ones.
    """
    lines = text.split("\n")
    body: list[ast.stmt] = []
    if "#!POPCORN" in text or "__future__" in text:
        with suppress(SyntaxError):  # The caller reports that, with its line.
            body = parse_quietly(text).body
    future = [
        number
        for node in body
        if isinstance(node, ast.ImportFrom) and node.module == "__future__"
        for number in lines_in(node)
    ]
    nodes = (inner for node in body for inner in ast.walk(node))
    texts = (node for node in nodes if isinstance(node, ast.Constant | ast.JoinedStr))
    quoted = {number for node in texts for number in lines_in(node)[1:]}
    kept = [
        number
        for number, line in enumerate(lines, 1)
        if number not in future and (number in quoted or not line.startswith("#!POPCORN"))
    ]
    return future, list(dropwhile(lambda number: not lines[number - 1], kept))
