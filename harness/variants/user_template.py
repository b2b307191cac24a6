"""A variant's own template, with the knobs that it declares, in the role of a backend."""

import keyword
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import meta
from pydantic import FiniteFloat, create_model

from harness.backends.base import Backend, Knobs
from harness.cases import Case
from harness.errors import UsageError, suggest
from harness.gpus import GPUS
from harness.problems.base import Problem
from harness.variants.model import KnobDeclaration
from harness.variants.nodes import Node
from harness.variants.templating import environment, located_errors
from harness.variants.values import typed
from harness.workspace import Workspace

_RESERVED = ("backend", "when", "table", "shapes")


class UserTemplate(Backend[Knobs]):
    name = "template"

    def __init__(
        self, path: Path, declarations: dict[str, Node], problem: Problem, workspace: Workspace
    ) -> None:
        self.path = path
        self.declarations = declarations
        self.problem = problem.name
        self.gpus = (*problem.gpus, *GPUS)
        fields = {name: _field(name, node) for name, node in declarations.items()}
        self.knobs = create_model("TemplateKnobs", __base__=Knobs, **fields)
        with located_errors(str(path)):
            jinja = environment(workspace, path.parent)
            jinja.get_template(path.name)  # compiling it finds its mistakes, by line
            tree = jinja.parse(path.read_text("utf-8-sig"))
            self.shared_knobs = frozenset(meta.find_undeclared_variables(tree) & set(fields))

    def settings(self, knobs: Knobs, shape: Case | None) -> dict[str, Any]:
        return knobs.model_dump()

    def imports(self, used: Sequence[Knobs]) -> list[str]:
        return []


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


def _field(name: str, node: Node) -> Any:
    taken = name in _RESERVED or keyword.iskeyword(name) or hasattr(Knobs, name)
    if taken or not name.isidentifier() or name.startswith(("_", "model_")):
        raise UsageError(
            f"a knob cannot be named '{name}'. Use a Python name that is not reserved.", node.where
        )
    declaration = _declaration(name, node)
    absent = Node(None, node.where)
    default = declaration.get("default", absent)
    if default.value is None or isinstance(default.value, list):
        raise UsageError(
            f"the knob '{name}' needs one default, as in {{default: 64, range: [32, 64]}}.",
            node.where,
        )
    nodes = [default, *declaration.get("range", absent).items("`range`")]
    texts = [one.text(f"the knob '{name}'") for one in nodes]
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
