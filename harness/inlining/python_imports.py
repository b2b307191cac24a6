"""Follow the imports by which a user's Python files reach each other."""

import ast
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import Location, UsageError, shortlist, suggest
from harness.inlining.lines import tidy
from harness.inlining.python_module import Module

_DEEPEST = 50


@dataclass(frozen=True)
class Symbol:
    """A top-level name of one module."""

    module: Module
    name: str


@dataclass(frozen=True)
class Namespace:
    """A module or a package as a value, as `import helpers` gives it."""

    path: Path
    """Without `.py`."""


@dataclass
class LocalImport:
    """A statement that imports some of the user's own files."""

    node: ast.Import | ast.ImportFrom
    runs: list[Module] = field(default_factory=list)
    binds: dict[str, Symbol | Namespace] = field(default_factory=dict)
    others: list[ast.alias] = field(default_factory=list)
    """The libraries that it imports beside them."""


@dataclass
class Program:
    """Modules, and the statements by which they import each other."""

    imports: dict[Module, list[LocalImport]] = field(default_factory=dict)
    by_path: dict[Path, Module] = field(default_factory=dict)
    """By the real paths of their files."""

    def bound_by_imports(self, module: Module) -> dict[str, Symbol | Namespace]:
        return {name: to for one in self.imports[module] for name, to in one.binds.items()}

    def attribute(
        self, space: Namespace, name: str, where: Location, unfinished: Sequence[Module] = ()
    ) -> Symbol | Namespace:
        """Return what `space.name` is, while the `unfinished` modules are still being imported."""
        file = _file_of(space.path)
        module = self.by_path.get(file.resolve()) if file else None
        imported = self.bound_by_imports(module) if module else {}
        if isinstance(inner := imported.get(name), Namespace):
            return inner
        is_submodule = _exists(space.path / name)
        is_bound = module and (name in module.bindings or name in imported)
        if module and is_bound and not (is_submodule and module in unfinished):
            return Symbol(module, name)
        if is_submodule:
            return Namespace(space.path / name)
        advice = suggest(name, module.bindings if module else ())
        raise UsageError(f"{tidy(file or space.path)} defines no '{name}'. {advice}", where)


class Importer:
    """Reads modules, and all of the user's own that they import."""

    def __init__(
        self,
        folders: Sequence[Path],
        is_on_the_board: Callable[[Path], bool],
        read: Callable[[Path], Module],
    ) -> None:
        """`is_on_the_board` is asked about each top-level file or folder that an import finds."""
        self._folders, self._is_on_the_board, self._read = folders, is_on_the_board, read
        self._open: list[Module] = []
        self.program = Program()

    def load(self, path: Path) -> Module:
        if (module := self.program.by_path.get(path.resolve())) is None:
            module = self.program.by_path[path.resolve()] = self._read(tidy(path))
            if len(self._open) > _DEEPEST:
                limit = f"imports are nested deeper than the limit of {_DEEPEST}."
                raise UsageError(limit, module.where(1))
            self._open.append(module)
            found = self.program.imports[module] = []
            for node in module.imports():
                found += filter(None, [self._follow(node, module.where(node.lineno))])
            self._open.pop()
        return module

    def _follow(self, node: ast.Import | ast.ImportFrom, where: Location) -> LocalImport | None:
        found = LocalImport(node)
        if isinstance(node, ast.Import):
            for alias in node.names:
                if not (chain := self._chain(alias.name, 0, where)):
                    found.others.append(alias)
                    continue
                found.runs += self._run(chain, where)
                name = alias.asname or alias.name.partition(".")[0]
                found.binds[name] = Namespace(chain[-1 if alias.asname else 0])
        elif chain := self._chain(node.module or "", node.level, where):
            found.runs += self._run(chain, where, may_be_open=chain[-1].is_dir())
            for name, bound in self._names(node, found.runs):
                target = self.program.attribute(Namespace(chain[-1]), name, where, self._open)
                found.binds[bound] = target
                if isinstance(target, Namespace):
                    found.runs += self._run([target.path], where)
        return found if found.runs or found.binds else None

    def _names(self, node: ast.ImportFrom, runs: list[Module]) -> Iterator[tuple[str, str]]:
        """Yield each name that is imported, with the name that it gets."""
        for alias in node.names:
            if alias.name != "*":
                yield alias.name, alias.asname or alias.name
            elif runs:
                names = [*runs[-1].bindings, *self.program.bound_by_imports(runs[-1])]
                public = _listed_names(runs[-1]) or [x for x in names if not x.startswith("_")]
                yield from ((name, name) for name in public)

    def _chain(self, dotted: str, level: int, where: Location) -> list[Path]:
        """Return the packages down to a module of the user's, and itself. Empty for a library."""
        parts = dotted.split(".") if dotted else []
        folder = where.path.parent
        if level:
            folders = [folder.joinpath(*[".."] * (level - 1))]
        else:
            folders = [self._open[0].path.parent, folder, *self._folders]
        for start in folders:
            chain = [start.joinpath(*parts[: count + 1]) for count in range(len(parts))] or [start]
            if _exists(chain[-1]) and (level or not self._is_on_the_board(chain[0])):
                return chain
        if level:
            raise UsageError(f"there is no module {'.' * level}{dotted}.", where)
        return []

    def _run(self, chain: list[Path], where: Location, may_be_open: bool = False) -> list[Module]:
        """Load each file of the chain. A package may be importing its own parts meanwhile."""
        modules = [self.load(file) for path in chain if (file := _file_of(path))]
        if modules and modules[-1] in self._open and _file_of(chain[-1]) and not may_be_open:
            cycle = [*self._open[self._open.index(modules[-1]) :], modules[-1]]
            names = shortlist([str(module.path) for module in cycle], " -> ")
            raise UsageError(f"a circular import: {names}. Move what they share to a third.", where)
        return [module for module in modules if module not in self._open]


def _file_of(path: Path) -> Path | None:
    files = (path / "__init__.py", path.parent / f"{path.name}.py")
    return next((file for file in files if file.is_file()), None)


def _exists(path: Path) -> bool:
    """Whether Python could import this: a file, or a folder that holds Python."""
    return bool(_file_of(path)) or (path.is_dir() and any(path.glob("*.py")))


def _listed_names(module: Module) -> list[str]:
    for node in module.tree.body:
        match node:
            case ast.Assign([ast.Name("__all__")], ast.List(items) | ast.Tuple(items)):
                return [str(item.value) for item in items if isinstance(item, ast.Constant)]
    return []
