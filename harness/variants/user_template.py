"""A variant's own template, with the knobs that it declares, in the role of a backend."""

import keyword
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jinja2 import Environment, TemplateNotFound, meta
from pydantic import FiniteFloat, create_model

from harness.backends.base import Backend, Knobs, Refusal
from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError, suggest
from harness.files import content_hash
from harness.gpus import GPUS
from harness.problems.base import Problem
from harness.variants.embedding import EmbeddedFiles, embed_calls
from harness.variants.formulas import Formula
from harness.variants.model import KnobDeclaration
from harness.variants.nodes import Node
from harness.variants.regions import rule_keys
from harness.variants.slots import matches, written_parts
from harness.variants.templating import environment, located_errors
from harness.variants.values import NONE, takes_none, typed
from harness.workspace import Workspace

_RESERVED = ("backend", "when", "table", "shapes")


@dataclass(frozen=True)
class Computed:
    """Python that computes a knob from the case keys, for shapes that are not known in advance."""

    source: str

    def __repr__(self) -> str:
        return self.source


class UserTemplate(Backend[Knobs]):
    name = "template"

    def __init__(
        self,
        path: Path,
        declarations: dict[str, Node],
        constraints: Sequence[Node],
        problem: Problem,
        workspace: Workspace,
    ) -> None:
        self.path = path
        self.declarations = declarations
        self.constraint_nodes = constraints
        self.problem = problem.name
        self.gpus = (*problem.gpus, *GPUS)
        formulas = {name: _formula(name, node) for name, node in declarations.items()}
        fields = {name: _field(name, declarations[name]) for name in formulas if not formulas[name]}
        self.knobs = create_model("TemplateKnobs", __base__=Knobs, **fields)
        known = [*fields, *rule_keys(problem)]
        self.derived: dict[str, Formula] = {}
        for name, node in formulas.items():
            if node:
                self.derived[name] = Formula(node.text(name), node.where, known, self.derived)
        self.constraints = [
            Formula(node.text("a constraint"), node.where, known, self.derived)
            for node in constraints
        ]
        with located_errors(str(path)):
            jinja = environment(workspace, path.parent)
            jinja.get_template(path.name)  # compiling it finds its mistakes, by line
            texts = _with_included(jinja, path, {})
            trees = {file: jinja.parse(text, filename=str(file)) for file, text in texts.items()}
            tree = trees[path]
            named = meta.find_undeclared_variables(tree)
            self._parts = written_parts(tree, list(map(shape_of, problem.cases)))
        self.embedded = EmbeddedFiles(
            [call for file, one in trees.items() for call in embed_calls(one, file)],
            list(declarations),
            {word for text in texts.values() for word in re.findall(r"\w+", text)},
            problem,
            workspace.root,
        )
        named |= self.embedded.knobs_read.keys()
        derived = "".join(f"\n{name} = {one.text}" for name, one in self.derived.items())
        self.digest = content_hash((texts[path] + derived + self.embedded.text).encode())
        """A hash of its code, which is all that a submission has beside the knobs' values."""
        self._writes_every_shape = not named.isdisjoint(("table", "shapes"))
        for name, formula in self.derived.items():
            named |= set(formula.names) if name in named else set()
            for knob in self._parts.keys() & formula.names:
                self._parts[knob] += self._parts.get(name, [])
        self.shared_knobs = frozenset(named & set(fields))
        self.ties = _ties(self._parts, list(fields), problem)
        """Knobs that are written once for several listed shapes, each with the keys they share."""

    def scope(self, knob: str, shape: Case) -> Case | None:
        """The keys for which a knob is written where this shape reads it, or None if it never does.

        They are empty for a shared knob.
        """
        if knob in self.shared_knobs:
            return {}
        everywhere = self._writes_every_shape or knob not in self._parts
        parts = [part for part in self._parts.get(knob, []) if matches(part, shape)]
        if not parts and not everywhere:
            return None
        return {key: value for key, value in shape.items() if all(key in part for part in parts)}

    def spelled(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Settings as a rule writes them, where null would restore the default."""
        return {
            knob: NONE if value is None and takes_none(self.knobs, knob) else value
            for knob, value in settings.items()
        }

    def refusals(self, knobs: Knobs, shape: Case) -> Iterator[Refusal]:
        own = knobs.model_dump()
        values = shape | own
        for formula in self.derived.values():
            formula.value(values)
        for constraint in self.constraints:
            if constraint.value(values):
                continue
            involved = [name for name in constraint.names if name in own]
            if not involved:
                raise UsageError(f"`{constraint.text}` names no knob.", constraint.where)
            for knob in involved:
                others = "".join(
                    f", with {name} = {own[name]}" for name in involved if name != knob
                )
                yield Refusal(knob, f"it breaks the constraint `{constraint.text}`{others}")

    def settings(self, knobs: Knobs, shape: Case | None) -> dict[str, Any]:
        own = knobs.model_dump()
        values = (shape or {}) | own
        return own | {
            name: formula.value(values)
            if values.keys() >= set(formula.names)
            else Computed(formula.source(own))
            for name, formula in self.derived.items()
        }

    def imports(self, used: Sequence[Knobs]) -> list[str]:
        return []


def _with_included(jinja: Environment, path: Path, texts: dict[Path, str]) -> dict[Path, str]:
    """Add to `texts` that of a template, and of those that it includes, imports or extends."""
    assert jinja.loader
    texts[path] = path.read_text("utf-8-sig")
    tree = jinja.parse(texts[path], filename=str(path))
    for name in filter(None, meta.find_referenced_templates(tree)):
        with suppress(TemplateNotFound):  # Rendering names the line, if it gets there.
            if (found := Path(jinja.loader.get_source(jinja, name)[1] or "")) not in texts:
                _with_included(jinja, found, texts)
    return texts


def _ties(
    parts: Mapping[str, list[Case]], knobs: Sequence[str], problem: Problem
) -> list[tuple[str, Case]]:
    listed = {format_spec(shape): shape for shape in map(shape_of, problem.cases)}.values()
    return [
        (knob, part)
        for knob in knobs
        for part in {format_spec(part): part for part in parts.get(knob, [])}.values()
        if sum(matches(part, shape) for shape in listed) > 1
    ]


def find_template(node: Node, workspace: Workspace) -> Path:
    name = node.text("'template'")
    folders = [node.where.path.parent, *workspace.template_folders, workspace.root]
    for folder in folders:
        if (folder / name).is_file():
            return folder / name
    present = {path.name for folder in folders[:2] for path in folder.glob("*.j2")}
    raise UsageError(
        f"no template '{name}' beside this file or in templates/. {suggest(name, present)}",
        node.where,
    )


def declared_range(name: str, node: Node) -> Node | None:
    return _declaration(name, node).get("range")


def _declaration(name: str, node: Node) -> dict[str, Node]:
    if not isinstance(node.value, dict):
        return {"default": node}
    return node.fields(f"the knob '{name}'", KnobDeclaration.model_fields)


def is_knob_name(name: str) -> bool:
    taken = name in _RESERVED or keyword.iskeyword(name) or hasattr(Knobs, name)
    return name.isidentifier() and not taken and not name.startswith(("_", "model_"))


def _formula(name: str, node: Node) -> Node | None:
    """The formula of a derived knob, or None for a plain one."""
    if not is_knob_name(name):
        raise UsageError(
            f"a knob cannot be named '{name}'. Use a Python name that is not reserved.", node.where
        )
    declaration = _declaration(name, node)
    if "formula" in declaration and len(declaration) > 1:
        raise UsageError(f"'{name}' has a formula, so it takes no default or range.", node.where)
    return declaration.get("formula")


def _field(name: str, node: Node) -> Any:
    declaration = _declaration(name, node)
    default = declaration.get("default")
    if node.value is None or default is None or isinstance(default.value, list):
        raise UsageError(
            f"the knob '{name}' needs one default, as in {{default: 64, range: [32, 64]}}.",
            node.where,
        )
    nodes = [default, *declaration.get("range", Node(None, node.where)).items("`range`")]
    texts = [one.text(f"the knob '{name}'") for one in nodes if one.value is not None]
    kind, first = _kind(name, texts, node) if texts else (int | str, None)
    if len(texts) == len(nodes):
        return kind, first
    return kind | None, None if default.value is None else first


def _kind(name: str, texts: list[str], node: Node) -> tuple[Any, Any]:
    """The type that takes all of these values, and the first of them."""
    values = [typed(text) for text in texts]
    kinds = {type(value) for value in values}
    if kinds in ({int}, {bool}) and not any("." in text for text in texts):
        return kinds.pop(), values[0]
    if kinds <= {int, float}:
        return FiniteFloat, float(values[0])
    if isinstance(values[0], str) and kinds == {str}:
        return str, texts[0]
    if kinds == {int, str}:
        return int | str, values[0]
    raise UsageError(f"the values of the knob '{name}' are of different types.", node.where)
