"""Lay a table out for a width, without ever breaking a word.

A table that is too wide gives way in steps: headers take two lines, a case's keys become headers,
a column that is the same in every row is said once, and the widest ones get lines of their own.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from rich.text import Text

_GAP = "  "
_INDENT = "  "
_NUMBER = re.compile(r"-|[\d.,/×]*")
_FIELD = re.compile(r"(\w+): ([^;:]+)")
_WORD = re.compile(r"\w+: \S+;|(?<=; )\w+: \S+|\S+")


@dataclass(eq=False)
class _Column:
    header: list[str]
    cells: list[Text]

    @property
    def title(self) -> str:
        return " ".join(self.header)

    @cached_property
    def cell_width(self) -> int:
        return max((line.cell_len for cell in self.cells for line in cell.split()), default=0)

    @property
    def width(self) -> int:
        return max(self.cell_width, *map(len, self.header))

    @cached_property
    def is_numeric(self) -> bool:
        return all(_NUMBER.fullmatch(cell.plain) for cell in self.cells)


def table_lines(
    headers: Sequence[str], rows: Sequence[Sequence[Text]], width: int, groups: Sequence[str] = ()
) -> list[Text]:
    """Return a table's lines. A row whose first cell is empty continues the one above.

    `groups` has a title for each row, which is shown wherever it changes.
    """
    first, *others = (
        _Column([header], [row[index] if index < len(row) else Text() for row in rows])
        for index, header in enumerate(headers)
    )
    names = [first]
    if _width_of([first, *others]) > width:
        for column in others:
            column.header = _in_two_lines(column)
    if _width_of([first, *others]) > width:
        names = _by_key(first, width // 2)
    said_once = _constant_columns(first, others, excess=_width_of(names + others) - width)
    others = [column for column in others if column not in said_once]
    heading, below = None, []
    while others and _width_of(names + others) > width:
        widest = max(others, key=lambda column: column.width)
        if not heading and _width_of(names) > widest.width:
            heading, names = first, [_Column(first.header, [Text()] * len(rows))]
        else:
            others.remove(widest)
            below.append(widest)

    grid = names + others
    lines = [*_header_lines(grid), Text("─" * min(width, _width_of(grid)))]
    for index in range(len(rows)):
        if groups and (index == 0 or groups[index] != groups[index - 1]):
            lines += wrapped(Text(groups[index], style="bold"), width, _INDENT)
        if heading and heading.cells[index]:
            lines += wrapped(heading.cells[index], width, _INDENT)
        lines += _grid_lines(grid, [column.cells[index] for column in grid])
        for column in below:
            if column.cells[index].plain not in ("", "-"):
                entry = Text.assemble(f"{_INDENT}{column.title}: ", column.cells[index])
                lines += wrapped(entry, width, _INDENT * 2)
    for column in said_once:
        entry = Text.assemble(f"{column.title} in every row: ", column.cells[0])
        lines += wrapped(entry, width, _INDENT)
    return lines


def wrapped(text: Text, width: int, indent: str = "") -> list[Text]:
    """Break text into lines at its spaces. A `key: value` of a case stays together."""
    lines: list[Text] = []
    for paragraph in text.split(allow_blank=True):
        start = end = 0
        margin = indent if lines else ""
        for word in _WORD.finditer(paragraph.plain):
            if end > start and len(margin) + word.end() - start > width:
                lines.append(Text(margin) + paragraph[start:end])
                start, margin = word.start(), indent
            end = word.end()
        lines.append(Text(margin) + paragraph[start:end])
    return lines


def _width_of(grid: list[_Column]) -> int:
    return sum(column.width + len(_GAP) for column in grid) - len(_GAP)


def _in_two_lines(column: _Column) -> list[str]:
    words = column.title.split()
    splits = [[" ".join(words[:at]), " ".join(words[at:])] for at in range(1, len(words))]
    if len(column.title) <= column.cell_width or not splits:
        return column.header
    return min(splits, key=lambda pair: max(map(len, pair)))


def _by_key(column: _Column, most_width: int) -> list[_Column]:
    """Return a column for each key, if this one holds cases and that is narrow enough."""
    cases = [_as_case(cell.plain) for cell in column.cells]
    if not (keys := list(dict.fromkeys(key for case in cases for key in case))):
        return [column]
    # Any other text, such as "geomean", stands under the first key.
    pairs = zip(cases, column.cells, strict=True)
    cases = [case or {keys[0]: cell.plain} for case, cell in pairs]
    split = [_Column([key], [Text(case.get(key, "")) for case in cases]) for key in keys]
    return split if _width_of(split) <= most_width else [column]


def _as_case(text: str) -> dict[str, str]:
    """The keys and values of a text that is one case. For any other text it is empty."""
    fields = [_FIELD.fullmatch(field) for field in text.split("; ")]
    case = {field[1]: field[2] for field in fields if field}
    return case if len(case) == len(fields) else {}


def _constant_columns(first: _Column, others: list[_Column], excess: int) -> list[_Column]:
    """Choose columns that are the same in every row, widest first, to save `excess` characters."""
    chosen = []
    for column in sorted(others, key=lambda one: -one.width):
        pairs = zip(first.cells, column.cells, strict=True)
        values = [cell.plain for name, cell in pairs if name or cell]
        is_constant = len(values) > 1 and len(set(values)) == 1 and values[0]
        if excess > 0 and is_constant and not column.is_numeric:
            chosen.append(column)
            excess -= column.width + len(_GAP)
    # A narrow one is worth its line only if the rest then fits.
    return chosen if excess <= 0 else [column for column in chosen if column.width > 12]


def _header_lines(grid: list[_Column]) -> Iterator[Text]:
    height = max(len(column.header) for column in grid)
    padded = ["\n" * (height - len(column.header)) + "\n".join(column.header) for column in grid]
    return _grid_lines(grid, [Text(header, style="bold") for header in padded])


def _grid_lines(grid: list[_Column], cells: list[Text]) -> Iterator[Text]:
    split_cells = [cell.split(allow_blank=True) for cell in cells]
    for number in range(max(map(len, split_cells))):
        parts = [cell[number] if number < len(cell) else Text() for cell in split_cells]
        for column, part in zip(grid, parts, strict=True):
            padding = column.width - part.cell_len
            (part.pad_left if column.is_numeric else part.pad_right)(padding)
        line = Text(_GAP).join(parts)
        line.rstrip()
        yield line
