"""The places in a file where a setting is written as a literal."""

import ast
import re
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate
from typing import Any

from harness.cases import Case
from harness.parsing import parse_quietly
from harness.variants.values import NONE, typed

Function = ast.FunctionDef | ast.AsyncFunctionDef

UNLISTED = "no test or benchmark has the shape of its row"


class Kind(StrEnum):
    TABLE = "table"
    CONSTANT = "constant"
    """At the top of the Python, or anywhere in C++. Those of one name and value move together."""
    SETTING = "setting"
    """A variable, an argument or a dict's entry."""
    AUTOTUNE = "autotune"


@dataclass(frozen=True)
class Span:
    start: int
    end: int
    line: int


@dataclass(eq=False)
class Site:
    span: Span
    value: Any
    name: str
    """The author's word for it, in lower case."""
    kind: Kind
    owner: str = ""
    """The table, kernel or function that it belongs to."""
    function: str | None = None
    """The function whose calls evaluate it, if any."""
    row: Case = field(default_factory=dict)
    """In a table, the case keys of its row."""
    dictionary: Span | None = None
    """The dict that it is an entry of."""
    twins: list[Span] = field(default_factory=list)
    """Where the grid repeats it."""
    lookups: list[Span] = field(default_factory=list)
    """Where functions read its table. Empty if anything else may read that."""

    @property
    def spans(self) -> list[Span]:
        return [self.span, *self.twins]


@dataclass(frozen=True, order=True)
class Left:
    """Something that looks like a setting and stays as it is."""

    line: int
    name: str
    reason: str


class Source:
    """A file's text with its syntax tree."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = parse_quietly(text)
        self.nodes = list(ast.walk(self.tree))
        self.parents = {child: node for node in self.nodes for child in ast.iter_child_nodes(node)}
        self._lines = text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]

    def span(self, node: ast.expr) -> Span:
        end = self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)
        return Span(self._offset(node.lineno, node.col_offset), end, node.lineno)

    def ancestors(self, node: ast.AST) -> list[ast.AST]:
        """The nodes around this one, innermost first."""
        found = []
        while node in self.parents:
            node = self.parents[node]
            found.append(node)
        return found

    def function_of(self, node: ast.AST) -> Function | None:
        """The innermost function that has the node in its body."""
        around = self.ancestors(node)
        pairs = zip([node, *around], around, strict=False)
        return next((up for one, up in pairs if isinstance(up, Function) and one in up.body), None)

    def literal(self, node: ast.AST | None) -> ast.Constant | None:
        """The constant that an expression is, if a knob can hold its value."""
        if isinstance(node, ast.Call) and called(node) == "constexpr" and len(node.args) == 1:
            node = node.args[0]
        if not isinstance(node, ast.Constant) or not _suits_a_knob(node.value):
            return None
        return None if self.in_f_string(node) else node

    def in_f_string(self, node: ast.AST) -> bool:
        """Whether it is part of one, where Python 3.11 does not know its place."""
        return any(isinstance(up, ast.JoinedStr) for up in self.ancestors(node))

    def _offset(self, line: int, byte_column: int) -> int:
        return self._starts[line - 1] + len(self._lines[line - 1].encode()[:byte_column].decode())


def _suits_a_knob(value: Any) -> bool:
    if isinstance(value, str):  # A variant would read some text as a number.
        return value.isprintable() and typed(value) == value != NONE and len(value) < 300
    return value is None or (isinstance(value, int) and value < 2**63)


def called(call: ast.Call) -> str:
    """The last name of what is called: `kernel` for `module.kernel[grid](...)`."""
    target = call.func.value if isinstance(call.func, ast.Subscript) else call.func
    return name_of(target) or ""


def name_of(node: ast.AST | None) -> str | None:
    """The last name in `x`, `a.x` or `a["x"]`, or the text of the key "x"."""
    if isinstance(node, ast.Subscript):
        node = node.slice if isinstance(node.slice, ast.Constant) else None
    if isinstance(node, ast.Constant):
        return node.value if isinstance(node.value, str) and node.value.isidentifier() else None
    return getattr(node, "id", None) or getattr(node, "attr", None)


def snake_case(name: str) -> str:
    """`kBlockM` and `_BLOCK_M` give `block_m`."""
    name = re.sub(r"^k(?=[A-Z][a-z])", "", name)
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower().strip("_")


def is_kernel(function: Function) -> bool:
    names = (name_of(x.func if isinstance(x, ast.Call) else x) for x in function.decorator_list)
    return not {"jit", "kernel"}.isdisjoint(names)
