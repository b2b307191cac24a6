"""What the author calls a value, found by following it to where it is unpacked or passed on."""

import ast
from collections import defaultdict
from collections.abc import Iterator

from harness.adopt.roles import axis_of, role_of
from harness.adopt.sites import Function, Source, called, is_kernel, name_of, snake_case


class Names:
    """It goes by names alone, whatever their scope: a wrong guess only mislabels a knob."""

    def __init__(self, source: Source) -> None:
        self.kernels = {
            node.name: [argument.arg for argument in node.args.args]
            for node in source.nodes
            if isinstance(node, Function) and is_kernel(node)
        }
        self._flows: dict[str, list[str]] = defaultdict(list)
        self._unpackings: dict[str, list[list[str | None]]] = defaultdict(list)
        self._items: dict[tuple[str, object], str] = {}
        self._parameters: dict[str, list[str]] = defaultdict(list)
        for node in source.nodes:
            if isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
                for target in getattr(node, "targets", None) or [getattr(node, "target", None)]:
                    self._note_assignment(target, node.value)
            elif isinstance(node, ast.Return) and (function := source.function_of(node)):
                for root in _roots(node.value):
                    self._flows[root].append(function.name)
            elif isinstance(node, ast.Call):
                self._note_call(node)

    def arguments(self, call: ast.Call) -> Iterator[tuple[str, ast.expr]]:
        """A call's arguments by name. Positional ones are known for the file's own kernels."""
        if not any(isinstance(argument, ast.Starred) for argument in call.args):
            yield from zip(self.kernels.get(called(call), []), call.args, strict=False)
        yield from ((keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg)

    def of_variable(self, variable: str) -> str:
        """The variable's own name, unless only the parameter that it is passed as says its use."""
        names = [snake_case(name) for name in (variable, *self._parameters[variable])]
        return next(filter(role_of, names), names[min(1, len(names) - 1)])

    def of_value(self, holder: str) -> str:
        """The name of a value that a table holds or a function returns."""
        names = [self.of_variable(name) for name in self._reached(holder)]
        return next(filter(role_of, names), snake_case(holder))

    def of_items(self, holder: str, count: int) -> list[str | None]:
        """The names of the items in a tuple that a table or variable holds or a call returns."""
        reached = self._reached(holder)
        unpackings = (names for one in reached for names in self._unpackings[one])
        names = next((names for names in unpackings if len(names) == count), None) or [
            next(filter(None, (self._items.get((one, index)) for one in reached)), None)
            for index in range(count)
        ]
        return [self.of_variable(name) if name and name.strip("_") else None for name in names]

    def _reached(self, start: str) -> list[str]:
        reached = [start]
        for name in reached:
            reached += [next_ for next_ in dict.fromkeys(self._flows[name]) if next_ not in reached]
        return reached

    def _note_assignment(self, target: ast.AST | None, value: ast.expr) -> None:
        for root in _roots(value):
            if isinstance(target, ast.Tuple | ast.List):
                self._unpackings[root].append(list(map(name_of, target.elts)))
            elif isinstance(value, ast.Subscript) and isinstance(value.slice, ast.Constant):
                self._items.setdefault((root, value.slice.value), name_of(target) or "")
            else:
                self._flows[root] += _roots(target)

    def _note_call(self, call: ast.Call) -> None:
        # What a size is divided by, rounding up, is a tile.
        divisor = name_of(call.args[-1]) if call.args and called(call) == "cdiv" else None
        if divisor and axis_of(snake_case(divisor)):
            self._parameters[divisor].append(f"tile_{snake_case(divisor)}")
        is_launch = isinstance(call.func, ast.Subscript)
        for parameter, value in self.arguments(call):
            if isinstance(value, ast.Name) and (is_launch or role_of(snake_case(parameter))):
                self._parameters[value.id].append(parameter)


def _roots(node: ast.AST | None) -> list[str]:
    """The variables, tables and functions that an expression takes its value from."""
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return [name]
        case ast.Subscript(value=held) | ast.Call(func=ast.Attribute(attr="get", value=held)):
            return _roots(held)
        case ast.Call(func=function):
            return _roots(function)
        case ast.IfExp(body=first, orelse=second):
            return _roots(first) + _roots(second)
        case ast.BoolOp(values=values):
            return [root for value in values for root in _roots(value)]
    return []
