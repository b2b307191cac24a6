"""Find the dictionaries that are keyed by a board's shapes, and the settings in their rows."""

import ast
import re
from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any

from harness.adopt.naming import Names
from harness.adopt.sites import UNLISTED, Kind, Left, Site, Source, Span, name_of, snake_case
from harness.cases import Case
from harness.variants.slots import matches

_MOST_ORDERS = 5000
_SIZE = re.compile(r"([a-z]+)(=|<=|_leq_)([0-9]{1,18})")
_OTHERWISE = ("any", "default")

Rows = Iterator[tuple[list[Case], ast.expr]]
"""A table's values, each after the listed shapes that get it."""


def table_sites(
    table: ast.Dict, source: Source, names: Names, shapes: Sequence[Case]
) -> list[Site | Left]:
    """What a dictionary's rows hold. It is empty if the keys are not these shapes."""
    rows = list(_rows_by_numbers(table, shapes)) or list(_rows_by_text(table, shapes, [*shapes[0]]))
    if not rows:
        return []
    owner = _owner(table, source)
    lookups = _lookups(owner, table, source)
    found: list[Site | Left] = []
    for reached, value in rows:
        row = _common_keys(reached)
        if not reached:
            found.append(Left(value.lineno, owner, UNLISTED))
        elif any(matches(row, shape) and shape not in reached for shape in shapes):
            found.append(Left(value.lineno, owner, "no one rule names just the shapes of its row"))
        else:
            found += [
                Site(source.span(one), one.value, name, Kind.TABLE, owner, row=row, lookups=lookups)
                for name, node in _cells(value, owner, names)
                if (one := source.literal(node))
            ]
    return found


def _common_keys(shapes: Sequence[Case]) -> Case:
    first = shapes[0] if shapes else {}
    return {key: x for key, x in first.items() if all(shape.get(key) == x for shape in shapes)}


def _rows_by_numbers(table: ast.Dict, shapes: Sequence[Case]) -> Rows:
    """The rows of a table with keys such as (4, 2880, 512)."""
    pairs = zip(map(_key, table.keys), table.values, strict=True)
    rows = {key: value for key, value in pairs if key is not None}
    order = _case_keys(list(rows), shapes)
    for key, value in rows.items() if order else ():
        fits = len(key) == len(order)
        yield [shape for shape in shapes if fits and matches(_row(key, order), shape)], value


def _rows_by_text(table: ast.Dict, shapes: Sequence[Case], keys: Sequence[str]) -> Rows:
    """The rows of nested tables with keys such as "N=2880-K=512", then "M_LEQ_32" or "any"."""
    sizes = {key.lower(): key for key in keys}
    tests = []
    for key, value in zip(table.keys, table.values, strict=True):
        text = key.value.lower() if isinstance(key, ast.Constant) and type(key.value) is str else ""
        stated = [one for one in _SIZE.findall(text) if one[0] in sizes]
        if not stated and text not in _OTHERWISE:
            return
        tests.append(([(sizes[name], sign == "=", int(n)) for name, sign, n in stated], value))
    if not any(stated for stated, _ in tests):
        return
    # The tightest bound has a shape first.
    for stated, value in sorted(tests, key=lambda test: (not test[0], [n for *_, n in test[0]])):
        reached = [shape for shape in shapes if all(_meets(shape, *one) for one in stated)]
        shapes = [shape for shape in shapes if shape not in reached]
        yield from _nested(value, reached, keys)


def _nested(value: ast.expr, shapes: list[Case], keys: Sequence[str]) -> Rows:
    match value:
        case ast.Dict(keys=[ast.Constant(value=key)], values=[only]) if key in _OTHERWISE:
            value = only
    inner = list(_rows_by_text(value, shapes, keys)) if isinstance(value, ast.Dict) else []
    yield from inner or [(shapes, value)]


def _meets(shape: Case, key: str, is_exact: bool, size: int) -> bool:
    return type(own := shape.get(key)) is int and (own == size if is_exact else own <= size)


def _key(node: ast.expr | None) -> tuple[Any, ...] | None:
    items = node.elts if isinstance(node, ast.Tuple) else [node]
    values = tuple(item.value for item in items if isinstance(item, ast.Constant))
    is_plain = len(values) == len(items) and any(type(value) is int for value in values)
    return values if is_plain else None


def _row(key: tuple[Any, ...], order: Sequence[str | None]) -> Case:
    return {name: value for name, value in zip(order, key, strict=False) if name}


def _case_keys(keys: list[tuple[Any, ...]], shapes: Sequence[Case]) -> Sequence[str | None]:
    """The case key at each place of a table's keys, or None where the author computes another."""
    keys = [key for key in keys if len(key) == len(keys[0])]
    if not keys:
        return ()
    names = list(dict.fromkeys(name for shape in shapes for name in shape))
    choices = [
        [*(name for name in names if any(shape.get(name) in column for shape in shapes)), None]
        for column in zip(*keys, strict=True)
    ]

    def fit(order: Sequence[str | None]) -> tuple[int, int]:
        named = list(filter(None, order))
        rows = [_row(key, order) for key in keys]
        listed = [row for row in rows if any(matches(row, shape) for shape in shapes)]
        is_distinct = len({tuple(row.values()) for row in listed}) == len(listed)
        is_shape = len(set(named)) == len(named) > len(order) / 2
        # One number alone is too easily one of the board's by chance.
        enough = len(listed) >= max(len(keys) / 4, 1 if len(named) > 1 else 2)
        return (len(named), len(listed)) if is_distinct and is_shape and enough else (0, 0)

    best = max(islice(product(*choices), _MOST_ORDERS), key=fit)
    return best if fit(best) > (0, 0) else ()


def _owner(table: ast.Dict, source: Source) -> str:
    for node in source.ancestors(table):
        if isinstance(node, ast.Assign | ast.AnnAssign):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            return name_of(target) or "table"
        if isinstance(node, ast.FunctionDef):
            return node.name
    return "table"


def _lookups(name: str, table: ast.Dict, source: Source) -> list[Span]:
    """Where a global table is read, if that is only in functions."""
    reads = [
        node
        for node in source.nodes
        if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
    ]
    is_global = source.parents[table] in source.tree.body
    is_plain = all(source.function_of(node) and not source.in_f_string(node) for node in reads)
    return list(map(source.span, reads)) if is_global and is_plain else []


def _cells(value: ast.expr, owner: str, names: Names) -> Iterator[tuple[str, ast.expr]]:
    """The values in a row, each with a name."""
    if isinstance(value, ast.Tuple | ast.List):
        known = names.of_items(owner, len(value.elts))
        for index, (name, item) in enumerate(zip(known, value.elts, strict=True)):
            yield from _named(name or f"column_{index}", item)
    elif isinstance(value, ast.Dict | ast.Call):
        yield from _named("", value)
    else:
        yield names.of_value(owner), value


def _named(name: str, value: ast.expr) -> Iterator[tuple[str, ast.expr]]:
    inside: list[tuple[str | None, ast.expr]]
    if isinstance(value, ast.Dict):
        inside = list(zip(map(name_of, value.keys), value.values, strict=True))
    elif isinstance(value, ast.Call):
        inside = [(name, item) for item in value.args if isinstance(item, ast.Dict)]
        inside += [(keyword.arg, keyword.value) for keyword in value.keywords]
    elif isinstance(value, ast.Tuple | ast.List):
        inside = [(f"{name}_{index}", item) for index, item in enumerate(value.elts)]
    else:
        inside = []
        yield name, value
    for key, item in inside:
        if key is not None:
            yield from _named(snake_case(key), item)
