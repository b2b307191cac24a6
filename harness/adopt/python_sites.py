"""Find the settings in a file's Python."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence

from harness.adopt.launches import tied_to_grid
from harness.adopt.naming import Names
from harness.adopt.roles import role_of
from harness.adopt.sites import (
    Function,
    Kind,
    Left,
    Site,
    Source,
    called,
    is_kernel,
    name_of,
    snake_case,
)
from harness.adopt.tables import table_sites
from harness.cases import Case

Found = Iterator[Site | Left]


def python_sites(source: Source, shapes: Sequence[Case]) -> list[Site | Left]:
    found = list(_Finder(source, shapes).all())
    # One grid may serve two launches, and then neither can change its tile alone.
    uses = Counter(span for one in found if isinstance(one, Site) for span in one.spans)
    return [
        Left(one.span.line, one.name, "another launch has the same grid")
        if isinstance(one, Site) and any(uses[span] > 1 for span in one.spans)
        else one
        for one in found
    ]


class _Finder:
    def __init__(self, source: Source, shapes: Sequence[Case]) -> None:
        self._source, self._shapes = source, shapes
        self._names = Names(source)
        self._in_tables: set[ast.AST] = set()
        self._columns: set[str] = set()

    def all(self) -> Found:
        for node in self._source.nodes:  # Outer nodes come first.
            if isinstance(node, ast.Dict) and node not in self._in_tables:
                yield from self._table(node)
        for node in self._source.nodes:
            if node in self._in_tables:
                continue
            match node:
                case ast.Dict():
                    yield from self._dictionary(node)
                case ast.Call():
                    yield from self._call(node)
                case ast.Assign(targets=[target], value=value):
                    yield from self._assignment(target, value)
                case ast.AnnAssign(target=target, value=ast.expr() as value):
                    yield from self._assignment(target, value)
                case ast.Return(value=ast.Tuple() as value):
                    function = self._source.function_of(node)
                    yield from self._items(function.name if function else "", value)
                case ast.FunctionDef(args=arguments):
                    yield from self._defaults(node.name, arguments)

    def _table(self, node: ast.Dict) -> Found:
        if rows := table_sites(node, self._source, self._names, self._shapes):
            self._in_tables.update(ast.walk(node))
            self._columns.update(one.name for one in rows)
            yield from rows

    def _dictionary(self, node: ast.Dict) -> Found:
        for key, value in zip(node.keys, node.values, strict=True):
            if isinstance(key, ast.Constant) and (name := name_of(key)):
                for one in self._setting(snake_case(name), value, self._holder(node)):
                    if isinstance(one, Site):
                        one.dictionary = self._source.span(node)
                    yield one

    def _call(self, call: ast.Call) -> Found:
        owner = called(call) if isinstance(call.func, ast.Subscript) else self._holder(call)
        found = [
            one
            for name, value in self._names.arguments(call)
            for one in self._setting(snake_case(name), value, owner or called(call))
        ]
        if isinstance(call.func, ast.Subscript):
            sites = [one for one in found if isinstance(one, Site)]
            found = [one for one in found if isinstance(one, Left)]
            found += tied_to_grid(call.func, sites, self._source)
        yield from found

    def _assignment(self, target: ast.expr, value: ast.expr) -> Found:
        if isinstance(value, ast.IfExp):
            yield from self._assignment(target, value.body)
            yield from self._assignment(target, value.orelse)
        elif isinstance(value, ast.Tuple) and isinstance(target, ast.Tuple):
            if len(target.elts) == len(value.elts):
                for pair in zip(target.elts, value.elts, strict=True):
                    yield from self._assignment(*pair)
        elif not (variable := name_of(target)):
            return
        elif isinstance(value, ast.Tuple):
            yield from self._items(variable, value)
        elif (literal := self._source.literal(value)) and literal.value is not None:
            name = self._names.of_variable(variable)
            if isinstance(target, ast.Subscript) and name in self._columns:
                yield Left(target.lineno, name, "it corrects a value from a table")
            elif not isinstance(target, ast.Name) or self._source.function_of(target):
                yield from self._setting(name, value, "")
            elif role_of(name) or (variable.isupper() and type(literal.value) is int):
                own = name if role_of(name) else snake_case(variable)
                yield Site(self._source.span(literal), literal.value, own, Kind.CONSTANT)

    def _items(self, holder: str, items: ast.Tuple) -> Found:
        names = self._names.of_items(holder, len(items.elts))
        for name, item in zip(names, items.elts, strict=True):
            yield from self._setting(name or "", item, "")

    def _defaults(self, function: str, arguments: ast.arguments) -> Found:
        pairs = [
            *zip(reversed(arguments.args), reversed(arguments.defaults), strict=False),
            *zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True),
        ]
        for argument, default in pairs:
            if default and (literal := self._source.literal(default)) and literal.value is not None:
                yield from self._setting(snake_case(argument.arg), default, function)

    def _setting(self, name: str, value: ast.expr, owner: str) -> Found:
        """The literal that a setting is given, if its name says that it is one."""
        if not role_of(name):
            return
        if isinstance(value, ast.IfExp):
            yield from self._setting(name, value.body, owner)
            yield from self._setting(name, value.orelse, owner)
            return
        source, configs = self._source, self._configs_around(value)
        function = source.function_of(value)
        if not (literal := source.literal(value)):
            if configs and isinstance(value, ast.Name):
                yield Left(value.lineno, name, "the autotune configs are computed")
        elif configs:
            yield Site(source.span(literal), literal.value, name, Kind.AUTOTUNE, configs)
        elif function and is_kernel(function):
            yield Site(source.span(literal), literal.value, name, Kind.SETTING, function.name)
        else:
            place = f"{function.name}:{function.lineno}" if function else None
            owner = owner or (function.name if function else "")
            yield Site(source.span(literal), literal.value, name, Kind.SETTING, owner, place)

    def _configs_around(self, node: ast.expr) -> str | None:
        """The name of the kernel or list whose autotune configs have this node."""
        around = self._source.ancestors(node)
        if not any(isinstance(up, ast.Call) and called(up) == "Config" for up in around[:3]):
            return None
        statement = next(up for up in around if isinstance(up, ast.stmt))
        function = statement if isinstance(statement, Function) else self._source.function_of(node)
        return function.name if function else self._holder(node) or "configs"

    def _holder(self, node: ast.expr) -> str:
        """The variable that a value at the top of the file is part of."""
        if self._source.function_of(node):
            return ""
        statement = next(up for up in self._source.ancestors(node) if isinstance(up, ast.stmt))
        targets = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
        return name_of(targets[0]) or ""
