"""Arithmetic over knobs and case keys, as derived knobs and constraints state it."""

import ast
import copy
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from itertools import product
from typing import Any

from harness.errors import Location, UsageError, suggest
from harness.parsing import parse_expression

# Written out, so that a rendered file needs no helper to compute a formula.
_EXPANSIONS = {
    "cdiv": (("a", "b"), "(a + b - 1) // b"),
    "next_power_of_2": (("a",), "1 << (a - 1).bit_length()"),
}
_BUILT_IN = {"min": min, "max": max}
_FUNCTIONS = (*_EXPANSIONS, *_BUILT_IN)
_ALLOWED = (
    *(ast.BoolOp, ast.BinOp, ast.UnaryOp, ast.Compare, ast.IfExp, ast.Tuple, ast.List),
    *(ast.Name, ast.Constant, ast.Call, ast.Load, ast.boolop, ast.operator, ast.unaryop, ast.cmpop),
)
LONGEST = 500
_MOST_TRIED = 10_000


class Formula:
    """One Python expression."""

    def __init__(
        self,
        text: str,
        where: Location,
        known: Collection[str],
        derived: Mapping[str, "Formula"] | None = None,
    ) -> None:
        """Read `text`, which may use the `known` names and the `derived` knobs."""
        self.text, self.where = " ".join(text.split()), where
        inlined = {name: formula._tree for name, formula in (derived or {}).items()}
        self._tree: ast.expr = _Substitution(inlined).visit(self._parse([*known, *inlined]))
        self.names = list(dict.fromkeys(_variables(self._tree)))
        """The plain knobs and the case keys that its value depends on."""
        self._code = compile(ast.unparse(self._tree), "<formula>", "eval")

    def value(self, values: Mapping[str, Any]) -> Any:
        try:
            return eval(self._code, {"__builtins__": _BUILT_IN}, values)
        except (ArithmeticError, AttributeError, NameError, TypeError, ValueError) as error:
            given = ", ".join(f"{name} = {values.get(name)!r}" for name in self.names)
            raise UsageError(f"`{self.text}` fails with {given}: {error}.", self.where) from None

    def can_hold(self, values: Mapping[str, Any], choices: Mapping[str, Sequence[Any]]) -> bool:
        """Whether one of these choices may make it true. With too many to try, that is assumed."""
        for number, chosen in enumerate(product(*choices.values())):
            with suppress(UsageError):
                trial = {**values, **dict(zip(choices, chosen, strict=True))}
                if number > _MOST_TRIED or self.value(trial):
                    return True
        return False

    def source(self, values: Mapping[str, Any]) -> str:
        """The formula as Python, with these values in place of their names."""
        constants = {name: parse_expression(repr(x)) for name, x in values.items()}
        return ast.unparse(_Substitution(constants).visit(copy.deepcopy(self._tree)))

    def _parse(self, known: Collection[str]) -> ast.expr:
        if len(self.text) > LONGEST:
            raise UsageError(f"a formula may have {LONGEST} characters at most.", self.where)
        try:
            tree = parse_expression(self.text)
        except (SyntaxError, ValueError):
            raise UsageError(f"`{self.text}` is not a Python expression.", self.where) from None
        for node in ast.walk(tree):
            if not isinstance(node, _ALLOWED) or (isinstance(node, ast.Call) and _is_odd(node)):
                raise UsageError(
                    f"a formula cannot hold `{ast.unparse(node)}`. It takes arithmetic, "
                    "comparisons, cdiv(a, b), next_power_of_2(a), min and max.",
                    self.where,
                )
        for name in _variables(tree):
            if name not in known:
                raise UsageError(
                    f"'{name}' is no knob or case key, or is derived further down. "
                    f"{suggest(name, known)}",
                    self.where,
                )
        return tree


def _is_odd(call: ast.Call) -> bool:
    name = getattr(call.func, "id", None)
    if name in _EXPANSIONS and len(call.args) != len(_EXPANSIONS[name][0]):
        return True
    return name not in _FUNCTIONS or bool(call.keywords)


def _variables(tree: ast.AST) -> list[str]:
    called = [node.func for node in ast.walk(tree) if isinstance(node, ast.Call)]
    return [node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in called]


class _Substitution(ast.NodeTransformer):
    """Puts expressions in place of names, and writes out the calls of our own functions."""

    def __init__(self, expressions: Mapping[str, ast.expr]) -> None:
        self._expressions = expressions

    def visit_Name(self, node: ast.Name) -> ast.expr:
        return copy.deepcopy(self._expressions.get(node.id, node))

    def visit_Call(self, node: ast.Call) -> ast.expr:
        node.args = [self.visit(argument) for argument in node.args]
        if not isinstance(node.func, ast.Name):
            node.func = self.visit(node.func)
        elif node.func.id in _EXPANSIONS:
            parameters, body = _EXPANSIONS[node.func.id]
            arguments = dict(zip(parameters, node.args, strict=True))
            return _Substitution(arguments).visit(parse_expression(body))
        return node
