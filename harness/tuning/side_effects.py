"""Whether a user's file leaves something behind that would mislead the next candidate."""

import ast
import re

from harness.parsing import parse_quietly

_SET_ANEW = ("os", "torch", "triton")
"""Modules that keep nothing derived from their flags. A runner undoes those between files."""
_DEFINES_OPERATORS = re.compile(r"\bTORCH_LIBRARY|\bLibrary\(|\blibrary\.define\(")


def alters_libraries(source: str) -> bool:
    """Whether it writes files or patches a module. A library may read either only once.

    So it is with torch's operators, of which none can be defined twice.
    """
    if _DEFINES_OPERATORS.search(source):
        return True
    nodes = list(ast.walk(parse_quietly(source)))
    imports = (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom))
    imported = {(one.asname or one.name).split(".")[0] for node in imports for one in node.names}
    return any(_writes(node) or _patched(node) in imported.difference(_SET_ANEW) for node in nodes)


def _writes(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="open") | ast.Attribute(attr="open" | "fdopen")):
            given = (*node.args[1:2], *(one.value for one in node.keywords if one.arg == "mode"))
            given += tuple(node.args[:1]) if isinstance(node.func, ast.Attribute) else ()
            return any(re.fullmatch("'[wax][bt+]*'", ast.unparse(one)) for one in given)
        case ast.Call(func=ast.Attribute(attr="write_text" | "write_bytes" | "to_csv")):
            return True
    return False


def _patched(node: ast.AST) -> str | None:
    """The name at the root of `a.b[c] = ...`."""
    if not isinstance(node, ast.Attribute | ast.Subscript) or not isinstance(node.ctx, ast.Store):
        return None
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return getattr(node, "id", None)
