"""The settings of a Triton launch, each with the places where its grid repeats the number."""

import ast
from collections.abc import Iterator

from harness.adopt.roles import Role, axis_of, role_of
from harness.adopt.sites import Left, Site, Source, called, name_of

_BUFFERS = "the grid and the buffer for the partial results would have to change with it"
_GRID = "the grid has the same number, in a way that adopt cannot follow"


def tied_to_grid(launch: ast.Subscript, sites: list[Site], source: Source) -> list[Site | Left]:
    """Give each tile among a launch's literal arguments its twins, or leave it if in doubt."""
    reasons = {site: _BUFFERS for site in sites if role_of(site.name) == Role.SPLIT}
    tiles = [site for site in sites if role_of(site.name) in (Role.TILE, Role.COUNT)]
    for literal in _literals_of(launch.slice, source):
        equal = [site for site in tiles if site.value == literal.value != 1]
        words = _words_of_dividend(literal, source)
        along = [site for site in equal if axis_of(site.name) in (words or ())]
        owners = equal if len(equal) == 1 else along
        if words is not None and len(owners) == 1:
            owners[0].twins.append(source.span(literal))
        else:
            reasons |= dict.fromkeys(owners or equal, _GRID)
    return [Left(one.span.line, one.name, reasons[one]) if one in reasons else one for one in sites]


def _literals_of(grid: ast.expr, source: Source) -> Iterator[ast.Constant]:
    """The constants in the grid, and in the latest assignments to the variables that it names."""
    function = source.function_of(grid)
    assignments = [
        node
        for node in (ast.walk(function) if function else ())
        if isinstance(node, ast.Assign) and node.lineno < grid.lineno
    ]
    assignments.sort(key=lambda node: node.lineno)
    latest = {name_of(target): node.value for node in assignments for target in node.targets}
    expressions = [grid]
    for expression in expressions:
        for node in ast.walk(expression):
            if isinstance(node, ast.Name) and node.id in latest:
                expressions.append(latest.pop(node.id))
            elif isinstance(node, ast.Constant) and source.literal(node):
                yield node


def _words_of_dividend(literal: ast.Constant, source: Source) -> set[str] | None:
    """The names in what the literal divides. None if it is no divisor, or another number helps."""
    match source.parents[literal]:
        case ast.Call(args=[dividend, divisor]) as call if "div" in called(call):
            pass
        case ast.BinOp(left=dividend, op=ast.FloorDiv(), right=divisor):
            pass
        case _:
            return None
    nodes = list(ast.walk(dividend))
    rounds_up = any(
        isinstance(node, ast.Constant)
        and type(node.value) is int
        and node.value + 1 == literal.value
        for node in nodes
    )
    if divisor is not literal or rounds_up:
        return None
    return {word for node in nodes for word in (name_of(node) or "").lower().split("_")}
