"""Several submissions as one file, whose `custom_kernel` picks one of theirs by the inputs."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.inlining.lines import lines_of, text_of
from harness.inlining.python_imports import Program, Symbol
from harness.inlining.python_linker import Linker
from harness.inlining.python_module import Edit, Module, split_future_imports
from harness.preflight.banned_word import find_banned_word

_ENTRY = "custom_kernel"
_OPERATOR_LIBRARY = re.compile(
    r"""TORCH_LIBRARY(?:_FRAGMENT)?\s*\(\s*(\w+)|\b(?:custom_op|triton_op|define)\(\s*["'](\w+)::"""
    r"""|\bLibrary\(\s*["'](\w+)["'],\s*["']DEF"""
)
_PROCESS_SETTING = re.compile(r"torch\.backends\.|os\.environ\b|torch\.(?:set_|use_deterministic)")


@dataclass(frozen=True)
class Part:
    name: str
    source: bytes


@dataclass(frozen=True)
class Routes:
    expressions: Sequence[str]
    """Python over `data`, such as `data[0].shape`."""
    parts: Mapping[tuple[Any, ...], Part]
    """By the values of those expressions."""
    otherwise: Part


def side_by_side(routes: Routes, header: str) -> tuple[str, list[str]]:
    """Return the merged file, and a warning for each way in which its parts affect each other."""
    parts = list(dict.fromkeys([routes.otherwise, *routes.parts.values()]))
    modules = {part: _module_of(part, number) for number, part in enumerate(parts, 1)}
    edits = dict(_own_extensions(list(modules.values())))
    linker = Linker(Program({module: [] for module in edits}), (), {_ENTRY}, edits)
    entries = {part: linker.name_of(Symbol(module, _ENTRY)) for part, module in modules.items()}
    future, sections = [], []
    for module in modules.values():
        lines = text_of(linker.lines(module, set())).split("\n")
        moved, kept = split_future_imports("\n".join(lines))
        future += ["\n".join(lines[number - 1] for number in moved)] if moved else []
        code = "\n".join(lines[number - 1] for number in kept).strip("\n")
        title = f"# ---- {module.path.stem} ----\n\n" if len(parts) > 1 else ""
        sections.append(title + code)
    opening = "\n".join([header, *dict.fromkeys(future)])
    text = "\n\n\n".join([opening, *sections, _dispatcher(routes, entries)])
    return f"{text}\n", list(_interference(modules))


def _module_of(part: Part, number: int) -> Module:
    label = re.sub(r"\W+", "_", part.name, flags=re.ASCII).strip("_")[:40]
    if not label or any(find_banned_word(label)):
        label = f"file{number}"
    lines = lines_of(part.source, Path(f"{label}.py"))
    own = [line for line in lines if not line.text.startswith("# Rendered by Kettle, checksum")]
    module = Module(Path(f"{label}.py"), own)
    if _ENTRY not in module.bindings:
        raise UsageError(f"{part.name} cannot be merged: no statement of it defines {_ENTRY}.")
    return module


def _dispatcher(routes: Routes, entries: Mapping[Part, str]) -> str:
    lines = [f"def {_ENTRY}(data):"]
    for part, entry in entries.items():
        keys = [key if key[1:] else key[0] for key, to in routes.parts.items() if to == part]
        if part != routes.otherwise:
            test = f"== {keys[0]!r}" if len(keys) == 1 else f"in {tuple(keys)!r}"
            lines += [f"    if shape {test}:", f"        return {entry}(data)"]
    if lines[1:]:
        lines.insert(1, f"    shape = {', '.join(routes.expressions)}")
    return "\n".join([*lines, f"    return {entries[routes.otherwise]}(data)"])


def _own_extensions(modules: Sequence[Module]) -> Iterator[tuple[Module, list[Edit]]]:
    """Rename the extensions and the libraries of operators whose names an earlier part has.

    torch builds an extension in a folder of its name, so two would rebuild each other at every
    import. A second library of one name is an error.
    """
    extensions: set[str] = set()
    libraries: set[str] = set()
    for number, module in enumerate(modules, 1):
        edits: list[Edit] = []
        names = dict(_extension_names(module))
        for node, name in names.items():
            if name in extensions:
                start, end = module.span(node)
                is_plain = isinstance(node, ast.Constant | ast.Name | ast.JoinedStr | ast.Call)
                edits += [] if is_plain else [(start, start, "(")]
                edits.append((end, end, f'{"" if is_plain else ")"} + "_{number}"'))
                edits += _suffixed(module, rf"PYBIND11_MODULE\s*\(\s*{re.escape(name)}\b", number)
        own = {"".join(groups) for groups in _OPERATOR_LIBRARY.findall(module.text)}
        for name in own & libraries:
            before = r"""TORCH_LIBRARY\w*\s*\(\s*|\bops\.|\bLibrary\(\s*["']"""
            edits += _suffixed(module, rf"""(?:{before}){name}\b|["']{name}(?=::)""", number)
        extensions |= set(names.values())
        libraries |= own
        yield module, edits


def _suffixed(module: Module, pattern: str, number: int) -> list[Edit]:
    return [(one.end(), one.end(), f"_{number}") for one in re.finditer(pattern, module.text)]


def _extension_names(module: Module) -> Iterator[tuple[ast.expr, str]]:
    """Yield the `name` of each call of torch's builder, with its value or else its source."""
    constants = {
        ast.unparse(node.targets[0]): node.value
        for node in module.tree.body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
    }
    for call in (node for node in ast.walk(module.tree) if isinstance(node, ast.Call)):
        named = {keyword.arg: keyword.value for keyword in call.keywords}
        function = ast.unparse(call.func)
        is_builder = function.endswith(("load_inline", "cpp_extension.load")) or (
            function == "load" and "cpp_extension" in module.text
        )
        if is_builder and (node := named.get("name") or next(iter(call.args), None)):
            value = constants.get(ast.unparse(node), node)
            yield node, str(value.value) if isinstance(value, ast.Constant) else ast.unparse(node)


def _interference(modules: Mapping[Part, Module]) -> Iterator[str]:
    settings = {part: set(_settings_of(module)) for part, module in modules.items()}
    for part, own in settings.items():
        if only := sorted(own - set.intersection(*settings.values())):
            yield f"{part.name} has `{only[0]}`, which now holds for the other files too."


def _settings_of(module: Module) -> Iterator[str]:
    """Yield the statements that set something for the whole process."""
    for node in ast.walk(module.tree):
        if isinstance(node, ast.Assign | ast.Expr):
            subject = node.targets[0] if isinstance(node, ast.Assign) else node.value
            is_reached = isinstance(subject, ast.Attribute | ast.Subscript | ast.Call)
            if is_reached and _PROCESS_SETTING.match(ast.unparse(subject)):
                yield ast.unparse(node)[:120]
