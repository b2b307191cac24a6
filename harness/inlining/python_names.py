"""Which identifiers of a Python text are the module's own top-level names, and where they stand."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from harness.parsing import parse_quietly

_TAG = "__kettle_at_"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True, slots=True)
class Use:
    """One identifier in the text that names a variable."""

    spelling: str
    node: ast.AST
    binds: bool
    is_global: bool = True
    is_nested: bool = False
    """It stands in a function, a class or a comprehension."""

    @property
    def name(self) -> str:
        return self.spelling.partition(_TAG)[0]

    @property
    def line(self) -> int:
        return getattr(self.node, "lineno", 1)


def uses_in(tree: ast.Module) -> list[Use]:
    own, scopes = _scan(tree.body)
    return own + [use for scope in scopes for use in _nested_uses(scope, frozenset())]


def located_uses(text: str, names: Collection[str]) -> Iterator[tuple[int, Use]]:
    """Yield each use of these names with its offset in the text.

    The tree has no position for a `def`'s name, nor a right one inside an f-string. So every such
    word, even in a string, gets its offset as a suffix, and the parser tells which are variables.
    """
    if not names:
        return
    # Not a string's prefix, a conversion such as `!r`, or the letter of an escape.
    word = re.compile(rf"""(?<![\w!\\])(?:{"|".join(map(re.escape, names))})(?![\w'"])""")
    tagged = word.sub(lambda found: f"{found[0]}{_TAG}{found.start()}", text)
    for use in uses_in(parse_quietly(tagged)):
        if offset := use.spelling.partition(_TAG)[2]:
            yield int(offset), use


def _nested_uses(scope: ast.AST, enclosing: frozenset[str]) -> Iterator[Use]:
    """`enclosing` has the variables of the functions around the scope."""
    own, scopes = _scan(_parts(scope)[1])
    if isinstance(scope, _COMPREHENSIONS):
        leaked = _walrus_targets(scope)
        own = [replace(use, binds=False) if use.node in leaked else use for use in own]
    declared = {use.name for use in own if isinstance(use.node, ast.Global)}
    first_bound = {use.name: use.line for use in reversed(own) if use.binds}
    local = (enclosing | first_bound.keys()) - declared
    is_class = isinstance(scope, ast.ClassDef)
    for use in own:
        # A class body reads the global until it has set its own name, as in `BLOCK = BLOCK`.
        is_early = is_class and not use.binds and use.line <= first_bound.get(use.name, 0)
        yield replace(use, is_global=use.name not in local or is_early, is_nested=True)
    for inner in scopes:
        yield from _nested_uses(inner, enclosing if is_class else frozenset(local))


def _scan(nodes: Sequence[ast.AST]) -> tuple[list[Use], list[ast.AST]]:
    """Return the uses in one scope, and the scopes directly inside it."""
    uses: list[Use] = []
    scopes: list[ast.AST] = []
    pending = list(reversed(nodes))
    while pending:
        node = pending.pop()
        uses += _own_uses(node)
        if isinstance(node, (*_FUNCTIONS, *_COMPREHENSIONS, ast.ClassDef)):
            scopes.append(node)
            pending += reversed(_parts(node)[0])
        elif not isinstance(node, ast.arg):
            pending += reversed(list(ast.iter_child_nodes(node)))
    return uses, scopes


def _own_uses(node: ast.AST) -> list[Use]:
    match node:
        case ast.Name(id=name, ctx=context):
            return [Use(name, node, not isinstance(context, ast.Load))]
        case ast.Global(names=names):
            return [Use(name, node, False) for name in names]
        case ast.alias(name=name, asname=alias) if name != "*":
            return [Use(alias or name.partition(".")[0], node, True)]
        case ast.arg(arg=name) | ast.MatchMapping(rest=str(name)):
            return [Use(name, node, True)]
        case ast.alias():
            return []
    # A function, a class, `except ... as name`, or a capture in a pattern.
    bound = getattr(node, "name", None)
    return [Use(bound, node, True)] if isinstance(bound, str) else []


def _parts(scope: ast.AST) -> tuple[list[ast.AST], list[ast.AST]]:
    """Return what Python evaluates outside a scope, and what inside."""
    if isinstance(scope, ast.ClassDef):
        return [*scope.decorator_list, *scope.bases, *scope.keywords], list(scope.body)
    if isinstance(scope, _COMPREHENSIONS):
        first = scope.generators[0]
        rest = [node for node in ast.iter_child_nodes(scope) if node is not first]
        return [first.iter, *_walrus_targets(scope)], [first.target, *first.ifs, *rest]
    assert isinstance(scope, _FUNCTIONS)
    parameters = [node for node in ast.iter_child_nodes(scope.args) if isinstance(node, ast.arg)]
    outside = [
        *getattr(scope, "decorator_list", ()),
        *scope.args.defaults,
        *scope.args.kw_defaults,
        *(parameter.annotation for parameter in parameters),
        getattr(scope, "returns", None),
    ]
    body = scope.body if isinstance(scope.body, list) else [scope.body]
    return list(filter(None, outside)), [*parameters, *body]


def _walrus_targets(comprehension: ast.AST) -> list[ast.AST]:
    return [node.target for node in ast.walk(comprehension) if isinstance(node, ast.NamedExpr)]
