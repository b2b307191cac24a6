"""Read a board's reference.py without running it: its kernel as a submission, and its tolerance."""

import ast
import re
from collections.abc import Iterator
from importlib.util import decode_source
from pathlib import Path

from harness.errors import Location, UsageError
from harness.parsing import parse_expression, parse_quietly
from harness.preflight.banned_word import find_banned_word

_REFERENCE, _CHECK = "ref_kernel", "check_implementation"


class ReferenceSource:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._text = decode_source(path.read_bytes())
            self._statements = parse_quietly(self._text).body
        except (SyntaxError, UnicodeDecodeError) as error:
            line = getattr(error, "lineno", None) or 1
            raise UsageError("Python cannot read this.", Location(path, line)) from None

    def as_submission(self) -> str | None:
        """Return `ref_kernel` as `custom_kernel`, with only the statements that it needs."""
        needed = self._needed_by(_REFERENCE)
        if not any(_REFERENCE in _names_bound(statement) for statement in needed):
            return None
        used = {name for statement in needed for name in _names_used(statement)}
        text = ""
        for statement in needed:
            is_definition = isinstance(statement, ast.FunctionDef | ast.ClassDef)
            source = self._source_of(statement, used)
            text += f"\n\n{source}\n\n\n" if is_definition else f"{source}\n"
        text = re.sub(r"\n{4,}", "\n\n\n", text).strip()
        lines = re.sub(rf"\b{_REFERENCE}\b", "custom_kernel", text).splitlines()
        return "".join(f"{line}\n" for line in lines if not _is_banned_comment(line))

    def tolerance(self) -> str:
        """Say what the check allows, as far as its source shows, and where to read the rest."""
        checks = [one for one in self._statements if _CHECK in _names_bound(one)]
        if not checks:
            return "set by the board's eval.py"
        limits = "; ".join(dict.fromkeys(_limits_in(checks[-1])))
        return f"{limits or 'a check of its own'} ({Location(self.path, checks[-1].lineno)})"

    def imported_packages(self) -> set[str]:
        modules = [one.module or "" for one in self._statements if isinstance(one, ast.ImportFrom)]
        plain = (one for one in self._statements if isinstance(one, ast.Import))
        modules += [alias.name for one in plain for alias in one.names]
        return {module.partition(".")[0] for module in modules if module}

    def _needed_by(self, name: str) -> list[ast.stmt]:
        """Return the statements that `name` depends on, and those that only have an effect."""
        candidates = [one for one in self._statements if not _is_inert(one)]
        needed = {one for one in candidates if _always_counts(one)}
        while True:
            wanted = {name, *(used for one in needed for used in _names_used(one))}
            more = {one for one in candidates if _names_bound(one) & wanted} - needed
            if not more:
                return [one for one in candidates if one in needed]
            needed |= more

    def _source_of(self, statement: ast.stmt, used: set[str]) -> str:
        if isinstance(statement, ast.ImportFrom) and not _always_counts(statement):
            names = [one for one in statement.names if (one.asname or one.name) in used]
            return ast.unparse(ast.ImportFrom(statement.module, names, statement.level))
        lines = self._text.split("\n")
        start = min(one.lineno for one in [statement, *getattr(statement, "decorator_list", [])])
        while start > 1 and lines[start - 2].startswith("#"):
            start -= 1
        return "\n".join(lines[start - 1 : statement.end_lineno])


def _is_inert(statement: ast.stmt) -> bool:
    """Whether it does nothing on import: a docstring, or the block for running as a script."""
    match statement:
        case ast.Expr(ast.Constant()) | ast.If(ast.Compare(ast.Name("__name__"))):
            return True
    return False


def _always_counts(statement: ast.stmt) -> bool:
    """Whether it acts without binding a name that could be looked for, as a flag's setting does."""
    is_future = isinstance(statement, ast.ImportFrom) and statement.module == "__future__"
    return is_future or _names_bound(statement) <= {"*"}


def _names_bound(node: ast.AST) -> set[str]:
    match node:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Name(name, ast.Store()):
            return {name}
        case ast.alias(name, other):
            return {other or name.partition(".")[0]}
    return {name for child in ast.iter_child_nodes(node) for name in _names_bound(child)}


def _names_used(statement: ast.stmt) -> set[str]:
    return {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}


def _is_banned_comment(line: str) -> bool:
    return line.lstrip().startswith("#") and any(find_banned_word(line))


def _limits_in(check: ast.stmt) -> Iterator[str]:
    assignments = (node for node in ast.walk(check) if isinstance(node, ast.Assign))
    local = _Inlined({ast.unparse(one.targets[0]): one.value for one in assignments})
    for call in (node for node in ast.walk(check) if isinstance(node, ast.Call)):
        function = ast.unparse(call.func)
        given = {one.arg: one.value for one in call.keywords if one.arg in ("rtol", "atol")}
        if function.endswith(("allequal", "torch.equal")):
            yield "exact"
        elif given:
            yield ", ".join(f"{key} {local.source(value)}" for key, value in given.items())
        elif function == "make_match_reference" and len(call.args) + len(call.keywords) == 1:
            yield "rtol 1e-05, atol 1e-08"  # the defaults of every board's utils.py


class _Inlined(ast.NodeTransformer):
    """Writes an expression with a function's own variables replaced by their values."""

    def __init__(self, values: dict[str, ast.expr]) -> None:
        self._values = values

    def source(self, expression: ast.expr) -> str:
        return ast.unparse(self.visit(parse_quietly(ast.unparse(expression))))

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id not in self._values:
            return node
        others = _Inlined({name: one for name, one in self._values.items() if name != node.id})
        return parse_expression(others.source(self._values[node.id]))
