"""A Triton function as the walker needs it: parsed once, and cut into pieces that may repeat."""

import ast
from dataclasses import dataclass
from itertools import groupby
from typing import Any, NamedTuple

from triton.runtime.jit import JITFunction

from harness.emulate.tiles import lines
from harness.findings import Place


class Run(ast.AST):
    """Statements in a row with no loop among them."""

    _fields = ("body",)

    def __init__(self, body: list[ast.stmt]) -> None:
        self.body = body


@dataclass(eq=False)
class Source:
    function: JITFunction
    globals: dict[str, Any]
    barrier_lines: set[Place]

    def __post_init__(self) -> None:
        definition = self.function.parse().body[0]
        first = lines.definition_of(self.function)
        self.text: str = self.function.src
        self.body: list[ast.stmt] = definition.body
        self.file, self.lines_before = first.file, first.line - 1
        self.places = [
            Place(self.file, self.lines_before + n) for n in range(definition.end_lineno + 1)
        ]
        """By the line's number within the function."""
        self.is_own = lines.is_own(self.function)
        """False for Triton's and Kettle's helpers, whose lines would not help the author."""
        statements = (node for node in ast.walk(definition) if isinstance(node, ast.stmt))
        self.barriers = {x for x in statements if self.lines_of(x) & self.barrier_lines}
        """The statements at which the compiled code has all warps meet."""

    def lines_of(self, statement: ast.stmt) -> set[Place]:
        """Return a statement's lines, without those of its body."""
        body = getattr(statement, "body", None)
        end = body[0].lineno - 1 if body else statement.end_lineno or 0
        return set(self.places[statement.lineno : max(statement.lineno, end) + 1])


class Site(NamedTuple):
    """The place that is running."""

    where: Place
    """The innermost line of the submission."""
    source: Source
    statement: ast.stmt
    result_is_used: bool = True


def pieces_of(statements: list[ast.stmt]) -> list[Any]:
    """Return the statements, with those between loops gathered into runs."""
    pieces: list[Any] = []
    for loops, group in groupby(statements, has_loop):
        members = list(group)
        pieces += members if loops else [Run(members)]
    return pieces


def has_loop(node: ast.AST) -> bool:
    return any(isinstance(part, ast.For | ast.While) for part in ast.walk(node))


def names_read_by(node: ast.AST) -> list[str]:
    """Return the names whose old values matter, as does that of one which a branch may not set."""
    parts = list(ast.walk(node))
    names = [part for part in parts if isinstance(part, ast.Name) and type(part.ctx) is ast.Load]
    names += [x.target for x in parts if type(x) is ast.AugAssign and type(x.target) is ast.Name]
    branches = (part for part in parts if type(part) is ast.If)
    names += [x for branch in branches for x in ast.walk(branch) if type(x) is ast.Name]
    return sorted({name.id for name in names})
