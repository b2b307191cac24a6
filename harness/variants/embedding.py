"""`embed`, by which a template takes in source files that Jinja does not read."""

import ast
import re
import sys
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jinja2 import Undefined, nodes

from harness.errors import Location, UsageError, nearest
from harness.inlining import cpp
from harness.inlining.lines import Line, read_lines, text_of, tidy
from harness.inlining.python_imports import Importer, Symbol
from harness.inlining.python_linker import Linker, library_names
from harness.inlining.python_module import Edit, Module
from harness.problems.base import Problem
from harness.problems.folder import FolderProblem
from harness.runners import image_of
from harness.variants.origins import marked
from harness.variants.templating import literal

_SLOT = re.compile(r"\0(\w+)\0")
"""Stands for a knob's value in Python that has been linked."""


@dataclass(frozen=True)
class EmbedCall:
    path: str
    include: tuple[str, ...]
    """More folders to find headers and modules in."""
    macros: frozenset[str]
    """The names that it gives values of its own."""
    where: Location


def embed_calls(tree: nodes.Template, path: Path) -> Iterator[EmbedCall]:
    for call in tree.find_all(nodes.Call):
        if isinstance(call.node, nodes.Name) and call.node.name == "embed":
            where = Location(path, call.lineno)
            keywords = {keyword.key: keyword.value for keyword in call.kwargs}
            try:
                [file] = [argument.as_const() for argument in call.args]
                folders = keywords.pop("include", None)
                include = _folders(folders.as_const()) if folders else ()
            except (nodes.Impossible, TypeError, ValueError):
                file = None
            if not isinstance(file, str) or not all(isinstance(one, str) for one in include):
                raise UsageError(
                    'embed takes one path in quotes, as in embed("src/kernel.cu"), and so does '
                    "its `include`. To choose between files, use {% if %}.",
                    where,
                )
            yield EmbedCall(file, include, frozenset(keywords), where)


def _folders(include: str | Sequence[str]) -> tuple[str, ...]:
    return (include,) if isinstance(include, str) else tuple(include)


def macro_of(knob: str) -> str:
    """Return a knob's name in a source file."""
    return knob.upper() if knob.islower() else knob


class EmbeddedFiles:
    """The files that a template embeds, read once, with all that they include or import."""

    def __init__(
        self,
        calls: Sequence[EmbedCall],
        knobs: Collection[str],
        template_words: Collection[str],
        problem: Problem,
        root: Path,
    ) -> None:
        self._root, self._problem = root, problem
        self._knobs = {macro_of(knob): knob for knob in knobs}
        self._texts: dict[tuple[str, tuple[str, ...]], list[Line]] = {}
        self._macros: dict[tuple[str, tuple[str, ...]], set[str]] = {}
        self._slots: dict[Module, list[Edit]] = {}
        self.knobs_read: dict[str, Path] = {}
        """The knobs that reach a file, each with such a file."""
        folders = [root / folder for call in calls for folder in call.include]
        self._importer = Importer([*folders, root], self._is_on_the_board, self._read_module)
        self._program = self._importer.program
        self._modules: dict[str, Module] = {}
        for call in calls:
            self._read(call)
        self._exported = list(self._wanted_names(template_words))
        # A template that names a library, such as torch, means the same by it.
        taken = set(template_words) - library_names(self._program)
        self._linker = Linker(self._program, set(self._exported), taken, self._slots)

    @property
    def text(self) -> str:
        """All that was read, for a hash."""
        texts = [*map(text_of, self._texts.values()), *(x.text for x in self._program.imports)]
        return "".join(f"\0{text}" for text in texts)

    def function(self, values: Mapping[str, Any], with_marks: bool) -> Callable[..., str]:
        """Return `embed` for one rendering, in which the knobs have these values."""
        written: set[Module] = set()

        def shown(lines: Sequence[Line]) -> str:
            return "\n".join(marked(x.text, x.where) if with_marks else x.text for x in lines)

        def filled(line: Line) -> Line:
            return replace(line, text=_SLOT.sub(lambda slot: literal(values[slot[1]]), line.text))

        def embed(path: str, /, include: str | Sequence[str] = (), **given: Any) -> str:
            if module := self._modules.get(path):
                self._refuse_second_definition(module, written)
                return shown(list(map(filled, self._linker.lines(module, written)))).strip("\n")
            if (key := (path, _folders(include))) not in self._texts:
                raise UsageError('write embed by that name, as in {{ embed("src/kernel.cu") }}')
            macros = {name: values[self._knobs[name]] for name in sorted(self._macros[key])} | given
            spelled = {name: _in_cpp(name, x) for name, x in macros.items() if x is not None}
            lines = cpp.with_macros(self._texts[key], spelled) if spelled else self._texts[key]
            return _as_string(lines, shown)

        return embed

    def _read(self, call: EmbedCall) -> None:
        path, key = self._find(call), (call.path, call.include)
        is_cpp = path.suffix.lower() in cpp.SUFFIXES
        if call.macros and not is_cpp:
            raise UsageError(f"only C++ takes macros, and {path} is not C++.", call.where)
        if path.suffix.lower() == ".py":
            self._modules[call.path] = self._importer.load(path)
        elif is_cpp:
            folders = [*(self._root / folder for folder in call.include), path.parent, self._root]
            self._texts[key] = cpp.with_headers(path, folders)
            self._macros[key] = cpp.macros_read(self._texts[key], self._knobs)
            self.knobs_read |= {self._knobs[x]: path for x in self._macros[key] - call.macros}
        else:
            self._texts[key], self._macros[key] = read_lines(path), set()

    def _find(self, call: EmbedCall) -> Path:
        for folder in (self._root, call.where.path.parent):
            if (folder / call.path).is_file():
                return tidy(folder / call.path)
        wanted = self._root / call.path
        close = nearest(wanted.name, (path.name for path in wanted.parent.glob("*")))
        advice = f"Did you mean '{close}'?" if close else "Its path starts from the workspace."
        raise UsageError(f"there is no file {wanted} to embed. {advice}", call.where)

    def _is_on_the_board(self, path: Path) -> bool:
        """Whether an import of this name means the board's module, whatever lies at the path."""
        if path.name == "utils":  # A name that people also give to a module of their own.
            files = self._problem.files if isinstance(self._problem, FolderProblem) else {}
            boards = files.get("utils.py")
            own = path.with_suffix(".py")
            return bool(boards and own.is_file() and own.read_bytes() == boards.read_bytes())
        packages = image_of(self._problem.gpus[0]).packages
        return path.name in {"task", "reference", *packages, *sys.stdlib_module_names}

    def _read_module(self, path: Path) -> Module:
        module = Module(path, read_lines(path))
        if unset := sorted(module.free & self._knobs.keys()):
            defaults = [Line(f"{name} = None", module.where(1)) for name in unset]
            module = Module(path, [*defaults, *module.lines])
        self._slots[module] = []
        for name, value in _constants(module):
            if knob := self._knobs.get(name):
                self._slots[module].append((*module.span(value), f"\0{knob}\0"))
                self.knobs_read[knob] = path
        return module

    def _wanted_names(self, template_words: Collection[str]) -> Iterator[Symbol]:
        """Yield the names of embedded modules that the template, or another of them, may use."""
        modules = list(dict.fromkeys(self._modules.values()))
        wanted = {"custom_kernel", *template_words}.union(*(module.free for module in modules))
        for module in modules:
            names = [*module.bindings, *self._program.bound_by_imports(module)]
            yield from (Symbol(module, name) for name in dict.fromkeys(names) if name in wanted)

    def _refuse_second_definition(self, module: Module, written: Collection[Module]) -> None:
        earlier = {
            symbol.name: where
            for symbol in self._exported
            if symbol.module in written and symbol.module is not module
            if (where := self._definition(symbol))
        }
        for symbol in self._exported:
            if symbol.module is module and symbol.name in earlier and self._definition(symbol):
                raise UsageError(
                    f"{earlier[symbol.name]} defines '{symbol.name}' too, and the template embeds "
                    "both files. Rename one.",
                    self._definition(symbol),
                )

    def _definition(self, symbol: Symbol) -> Location | None:
        """Return the line that first gives a name a value, unless only imports do."""
        uses = symbol.module.bindings.get(symbol.name, ())
        lines = (use.line for use in uses if not isinstance(use.node, ast.alias))
        return next(map(symbol.module.where, lines), None)


def _constants(module: Module) -> Iterator[tuple[str, ast.expr]]:
    """Yield each top-level name that is set to a literal, with that literal."""
    for node in module.tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                if isinstance(value, ast.Call) and ast.unparse(value.func).endswith("constexpr"):
                    value = next(iter(value.args), None)
                if isinstance(getattr(value, "operand", value), ast.Constant) and value:
                    yield name, value


def _in_cpp(name: str, value: Any) -> str:
    if isinstance(value, Undefined):
        return str(value)  # raises, and names what is missing
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if re.search(r"[\0\r\n]|\\$", text):
        raise UsageError(f"the macro {name} cannot be {text!r}: its value must be one line")
    return text


def _as_string(lines: Sequence[Line], shown: Callable[[Sequence[Line]], str]) -> str:
    """Return a Python string with these lines, each on a line of its own."""
    text = text_of(lines)
    for quotes in ('"""', "'''"):
        if quotes not in text:
            return f"r{quotes}{shown(lines)}\n{quotes}"
    escaped = [replace(x, text=re.sub(r'[\\"]', r"\\\g<0>", x.text)) for x in lines]
    return f'"""{shown(escaped)}\n"""'
