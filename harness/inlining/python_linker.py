"""Put several Python modules into one, and rename the top-level names that would clash there.

Wrapping each in a function would be simpler. But Triton, Helion and CuTe DSL read a kernel's source
and its globals, and KernelGuard refuses `exec`.
"""

import ast
import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from harness.errors import UsageError
from harness.inlining.lines import Line
from harness.inlining.python_imports import LocalImport, Namespace, Program, Symbol
from harness.inlining.python_module import Edit, Module, lines_in
from harness.inlining.python_names import located_uses

_ATTRIBUTE = re.compile(r"\s*\.\s*(\w+)")


@dataclass(frozen=True)
class _Library:
    """What an import of a library binds. It is the same in each module that has it."""

    dotted: str


_Meaning = Symbol | _Library


class Linker:
    def __init__(
        self,
        program: Program,
        exported: Collection[Symbol],
        taken: Collection[str],
        edits: Mapping[Module, Sequence[Edit]],
    ) -> None:
        """Choose the names. The `exported` symbols keep theirs, and no other gets a `taken` one.

        `edits` are the caller's own changes to each module.
        """
        self._program, self._exported = program, exported
        self._modules = list(program.imports)
        self._imported = {one: program.bound_by_imports(one) for one in self._modules}
        self._libraries = {one: _libraries(one, program.imports[one]) for one in self._modules}
        self._through_modules = {one: list(self._attributes(one)) for one in self._modules}
        self._names = self._choose_names(taken)
        self._lines = {
            one: one.edited([*edits.get(one, ()), *self._edits(one)]) for one in self._modules
        }

    def name_of(self, symbol: Symbol) -> str:
        return self._names[self._meaning(symbol)]

    def lines(self, module: Module, written: set[Module]) -> Iterator[Line]:
        """Yield a module's lines, with each module that it imports above that import.

        `written` has the modules that the file holds already, and gains these.
        """
        if module in written:
            return
        written.add(module)
        above: dict[int, list[Module]] = defaultdict(list)
        for one in self._program.imports[module]:
            holder = next(x for x in module.tree.body if one.node.lineno in lines_in(x))
            above[lines_in(holder)[0]] += one.runs
        for number, line in enumerate(self._lines[module], 1):
            for other in above.get(number, ()):
                if inlined := list(self.lines(other, written)):
                    yield from (*inlined, Line("", inlined[-1].where))
            if line:
                yield line

    def _meaning(self, symbol: Symbol) -> _Meaning:
        """Return what a name stands for, which names in other modules may stand for too."""
        module, name = symbol.module, symbol.name
        if library := self._libraries[module].get(name):
            return library
        source = self._imported[module].get(name)
        if isinstance(source, Symbol) and self._is_second_name(symbol, source):
            return self._meaning(source)
        return symbol

    def _is_second_name(self, symbol: Symbol, source: Symbol) -> bool:
        """Whether an imported name keeps its source's value for good, so that one name will do."""
        module, name = symbol.module, symbol.name
        imports = [one for one in self._program.imports[module] if name in one.binds]
        own = module.bindings.get(name, [])
        return (
            symbol not in self._exported
            and all(one.binds[name] == source and one.node in module.tree.body for one in imports)
            and all(any(use.node in one.node.names for one in imports) for use in own)
            and not any(use.is_nested for use in source.module.bindings.get(source.name, ()))
        )

    def _top_level(self, module: Module) -> list[Symbol]:
        imported = self._imported[module]
        starred = [name for name in imported if name in module.free or name not in module.local]
        names = dict.fromkeys([*module.bindings, *starred])
        return [Symbol(module, x) for x in names if not isinstance(imported.get(x), Namespace)]

    def _attributes(self, module: Module) -> Iterator[tuple[int, int, Symbol]]:
        """Yield where the text reaches into another module, as in `helpers.pad`, and for what."""
        spaces = {x: to for x, to in self._imported[module].items() if isinstance(to, Namespace)}
        imported_locally = {
            use.name for use in module.uses if isinstance(use.node, ast.alias) and use.is_nested
        }
        stores = {
            (node.lineno, ast.unparse(node))
            for node in ast.walk(module.tree)
            if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load)
        }
        for start, use in located_uses(module.text, spaces):
            is_module = use.is_global or use.name in imported_locally
            if isinstance(use.node, ast.alias) or not is_module:
                continue
            target: Symbol | Namespace = spaces[use.name]
            end, where = start + len(use.name), module.where(use.line)
            while isinstance(target, Namespace) and (step := _ATTRIBUTE.match(module.text, end)):
                target, end = self._program.attribute(target, step[1], where), step.end()
            if isinstance(target, Namespace) or (use.line, module.text[start:end]) in stores:
                raise UsageError(
                    f"'{use.name}' is inlined, so it is no module object in the submission. "
                    f"Only read its names, as in `{use.name}.name`.",
                    where,
                )
            yield start, end, target

    def _choose_names(self, taken: Collection[str]) -> dict[_Meaning, str]:
        symbols = [symbol for module in self._modules for symbol in self._top_level(module)]
        shadowed = self._shadowing_names(symbols)
        names = {self._meaning(symbol): symbol.name for symbol in self._exported}
        built_in = (module.free - self._imported[module].keys() for module in self._modules)
        used = set(names.values()).union(*built_in)
        words = {word for module in self._modules for word in re.findall(r"\w+", module.text)}
        # Libraries choose first, since `import a.b` cannot bind another name than `a`.
        for symbol in sorted(symbols, key=lambda one: isinstance(self._meaning(one), Symbol)):
            if (meaning := self._meaning(symbol)) in names:
                continue
            owner = meaning if isinstance(meaning, Symbol) else symbol
            name = owner.name
            if name in used or name in shadowed[meaning] or name in taken:
                stem = re.sub(r"\W", "_", f"{name}_{owner.module.path.stem}", flags=re.ASCII)
                numbered = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
                name = next(x for x in numbered if not (x in used or x in words or x in taken))
            names[meaning] = name
            used.add(name)
        return names

    def _shadowing_names(self, symbols: list[Symbol]) -> dict[_Meaning, set[str]]:
        """Return, for each meaning, the names under which a local variable would hide it."""
        shadowed: dict[_Meaning, set[str]] = defaultdict(set)
        for symbol in symbols:
            shadowed[self._meaning(symbol)] |= symbol.module.local - {symbol.name}
        for module in self._modules:
            reached = [target for _, _, target in self._through_modules[module]]
            for one in self._program.imports[module]:
                reached += self._assigned(module, one).values()
            for target in reached:
                shadowed[self._meaning(target)] |= module.local
        return shadowed

    def _assigned(self, module: Module, one: LocalImport) -> dict[str, Symbol]:
        """Return the names of an import that become assignments."""
        return {
            name: source
            for name, source in one.binds.items()
            if isinstance(source, Symbol) and not self._is_second_name(Symbol(module, name), source)
        }

    def _edits(self, module: Module) -> Iterator[Edit]:
        final = {symbol.name: self.name_of(symbol) for symbol in self._top_level(module)}
        renamed = {old: new for old, new in final.items() if old != new}
        for start, use in located_uses(module.text, renamed):
            if use.is_global:
                is_bare_import = isinstance(use.node, ast.alias) and not use.node.asname
                prefix = f"{use.name} as " if is_bare_import else ""
                yield start, start + len(use.name), prefix + renamed[use.name]
        for start, end, target in self._through_modules[module]:
            yield start, end, self.name_of(target)
        nested = {use.node for use in module.uses if not use.is_global}
        for one in self._program.imports[module]:
            own = {} if one.node.names[0] in nested else final
            statements = [_import_as(alias, own.get(_bound(alias))) for alias in one.others]
            statements += [
                f"{own.get(name, name)} = {self.name_of(source)}"
                for name, source in self._assigned(module, one).items()
            ]
            start, end = module.span(one.node)
            is_alone = one.node in module.tree.body and ";" not in "".join(
                module.lines[number - 1].text for number in lines_in(one.node)
            )
            yield start, end, "; ".join(statements) or ("" if is_alone else "pass")


def library_names(program: Program) -> set[str]:
    """Return the names under which the modules import libraries."""
    return {name for module, own in program.imports.items() for name in _libraries(module, own)}


def _bound(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _import_as(alias: ast.alias, name: str | None) -> str:
    is_renamed = name and name != _bound(alias)
    return f"import {alias.name} as {name}" if is_renamed else f"import {ast.unparse(alias)}"


def _libraries(module: Module, local: list[LocalImport]) -> dict[str, _Library]:
    """Return the top-level names that are only ever bound to one thing from a library."""
    own = {alias for one in local for alias in one.node.names if alias not in one.others}
    dotted: dict[ast.AST, str] = {}
    for node in module.imports():
        prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
        for alias in set(node.names) - own:
            dotted[alias] = prefix + (alias.name if alias.asname else _bound(alias))
    sources = {x: {dotted.get(use.node) for use in uses} for x, uses in module.bindings.items()}
    # The name is part of it: `import numpy` and `import numpy as np` each keep theirs.
    return {
        name: _Library(f"{source} as {name}")
        for name, found in sources.items()
        if len(found) == 1 and (source := min(found, key=str))
    }
