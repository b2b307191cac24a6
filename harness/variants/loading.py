"""Find a variant's file, follow `extends`, and build the `Variant`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from harness.backends import all_backends
from harness.backends.base import Backend
from harness.errors import Location, NoSuchTarget, UsageError, shortlist, suggest
from harness.gpus import GPUS
from harness.preflight.banned_word import find_banned_word
from harness.problems import find_problem
from harness.problems.base import Problem
from harness.variants.model import VariantFile
from harness.variants.nodes import Node, read_nodes
from harness.variants.policy import Backends, Plan, Rule
from harness.variants.regions import Region, read_region
from harness.variants.user_template import UserTemplate, declared_range, find_template
from harness.variants.values import knob_value, takes_none
from harness.variants.variant import Variant
from harness.workspace import Workspace

SUFFIXES = (".yaml", ".yml")
NO_WORKSPACE = "`kettle init DIR` makes a workspace, and `kettle new BOARD` a variant."

Fields = dict[str, Node]


def variant_files(folder: Path) -> list[Path]:
    """The YAML files in a folder, except the hidden ones that editors and archivers leave."""
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in SUFFIXES)


def find_variant(text: str, workspace: Workspace, where: Location | None = None) -> Path:
    """The file of a variant, given as a path that ends in .yaml or .yml, or else as a name.

    `where` is the `extends` line that asks: a name that variants/ lacks is looked for beside it.
    """
    given = Path(text)
    folders = [workspace.variants, where.path.parent] if where else [workspace.variants]
    if given.suffix == ".py":
        raise UsageError(f"{text} is Python. This takes a variant: a name or a YAML path.", where)
    if given.suffix.lower() in SUFFIXES:
        path = _start_of(text, where, workspace) / text if where else given
        if path.is_file():
            return path
        cause = f"there is no file {path}."
    elif given.name != text:
        cause = f"'{text}' is not a variant's name, and a path must end in .yaml."
    else:
        for folder in folders:
            found = [path for suffix in SUFFIXES if (path := folder / (text + suffix)).is_file()]
            if len(found) > 1:
                raise UsageError(f"'{text}' is both {found[0]} and {found[1]}. Rename one.", where)
            if found:
                return found[0]
        cause = f"no variant '{text}' in {workspace.variants}/."
    names = {path.stem for folder in folders for path in variant_files(folder) if path.is_file()}
    stem = given.stem if given.suffix.lower() in SUFFIXES else given.name
    message = f"{cause} {suggest(stem, names) if names else NO_WORKSPACE}"
    raise UsageError(message, where) if where else NoSuchTarget(message)


def _start_of(text: str, where: Location, workspace: Workspace) -> Path:
    """The folder that a path in a variant starts from: that file's, or else the workspace."""
    folders = (where.path.parent, workspace.root)
    return next((folder for folder in folders if (folder / text).exists()), folders[0])


def load_variant(name_or_path: str | Path, workspace: Workspace) -> Variant:
    return Loader(workspace).load(name_or_path)


class Loader:
    """Loads variants, and reads each file once however many of them extend it."""

    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.loaded: dict[Path, Variant] = {}

    def load(self, name_or_path: str | Path) -> Variant:
        path = find_variant(str(name_or_path), self.workspace)
        chain: dict[Path, tuple[Path, Fields]] = {}
        while (identity := path.parent.resolve() / path.name) not in self.loaded:
            fields = read_fields(read_nodes(path))
            chain[identity] = path, fields
            if not (extends := fields.get("extends")):
                break
            path = find_variant(extends.text("'extends'"), self.workspace, extends.where)
            if path.parent.resolve() / path.name in chain:
                names = [link.stem for link, _ in chain.values()] + [path.stem]
                cycle = shortlist(
                    names[list(chain).index(path.parent.resolve() / path.name) :], " -> "
                )
                raise UsageError(f"a cycle in `extends`: {cycle}.", extends.where)
        variant = self.loaded.get(identity)
        for identity, (path, fields) in reversed(chain.items()):
            variant = self.loaded[identity] = build_variant(path, fields, variant, self.workspace)
        assert variant
        return variant


def read_fields(root: Node) -> Fields:
    for key, node in root.fields("a variant").items():
        if key == "backend" or any(
            key in one.knobs.model_fields for one in all_backends().values()
        ):
            raise UsageError(
                f"'{key}' belongs under `default`, or in a rule of `shapes`.", node.where
            )
    fields = root.fields("a variant", VariantFile.model_fields)
    return {key: node for key, node in fields.items() if node.value is not None}


def build_variant(
    path: Path, fields: Fields, parent: Variant | None, workspace: Workspace
) -> Variant:
    problem = _problem(path, fields, parent, workspace)
    template = _template(fields, parent, problem, workspace)
    backends: Backends = (
        {template.name: template}
        if template
        else {name: one for name, one in all_backends().items() if one.problem == problem.name}
    )
    if not backends:
        raise UsageError(
            f"{problem.name} has no built-in backend. Name your own kernel with `template`; "
            f"`kettle new {problem.name}` writes one to start from.",
            fields["problem"].where,
        )
    # Taking up a template is a change of backend, which drops the parent's knobs.
    heir = parent if parent and bool(parent.template) == bool(template) else None
    variant = Variant(
        path=path,
        problem=problem,
        gpu=_gpu(fields, parent, problem),
        notes=_printable(fields["notes"], "'notes'").strip() if "notes" in fields else "",
        env_nodes=_env(fields, parent),
        declared_ranges={},
        tune={},
        parent=parent,
        template=template,
        backends=backends,
        plan=heir.plan if heir else Plan.start(problem, template.name if template else None),
        unreached=heir.unreached if heir else (),
    ).with_rules(_rules(fields, problem))
    if not variant.local_only:
        _refuse_banned_word(variant, fields)
    return _with_ranges(variant, fields, heir)


def _problem(path: Path, fields: Fields, parent: Variant | None, workspace: Workspace) -> Problem:
    if not (node := fields.get("problem")):
        if parent:
            return parent.problem
        raise UsageError(
            "a variant needs `problem` (such as amd-mxfp4-mm) or `extends`.", Location(path, 1)
        )
    name = node.text("'problem'")
    try:
        problem = find_problem(name, _start_of(name, node.where, workspace), workspace)
    except UsageError as error:
        raise (error if error.where else UsageError(error.message, node.where)) from None
    if parent and problem.address != parent.problem.address:
        raise UsageError(
            f"the parent {parent.name} is for {parent.problem.address}, not {problem.address}.",
            node.where,
        )
    return problem


def _gpu(fields: Fields, parent: Variant | None, problem: Problem) -> str:
    if not (node := fields.get("gpu")):
        return parent.gpu if parent else problem.gpus[0]
    name, known = node.text("'gpu'"), {*problem.gpus, *GPUS}
    if name not in known:
        raise UsageError(f"unknown GPU '{name}'. {suggest(name, known)}", node.where)
    return name


def _section(fields: Fields, key: str) -> Fields:
    return fields[key].fields(f"`{key}`") if key in fields else {}


def _printable(node: Node, what: str) -> str:
    text = node.text(what)
    if control := re.search(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f]", text):
        raise UsageError(
            f"{what} holds the control character {control[0]!r}. "
            "Between double quotes a backslash starts an escape: use single quotes.",
            node.where,
        )
    return text


def _env(fields: Fields, parent: Variant | None) -> Fields:
    own = _section(fields, "env")
    for name, node in own.items():
        if not (name.isascii() and name.isidentifier()):
            raise UsageError(
                f"'{name}' cannot name an environment variable. Use letters, digits and _.",
                node.where,
            )
        if node.value is not None:
            _printable(node, name)
    merged = (parent.env_nodes if parent else {}) | own
    return {name: node for name, node in merged.items() if node.value is not None}


def _refuse_banned_word(variant: Variant, fields: Fields) -> None:
    texts = [(f"{name} {node.value}", node) for name, node in variant.env_nodes.items()]
    if "notes" in fields:
        texts.append((variant.notes, fields["notes"]))
    for text, node in texts:
        for _, word in find_banned_word(text):
            raise UsageError(
                f"the leaderboard refuses any file that holds '{word}', even in a comment. "
                "Reword or remove it.",
                _line_of(word, node.where),
            )


def _line_of(word: str, start: Location) -> Location:
    """The line of a word in a value. Folding a value of several lines loses their numbers."""
    lines = start.path.read_bytes().splitlines() if start.path.is_file() else []
    numbers = range(start.line, len(lines) + 1)
    found = (number for number in numbers if word.encode() in lines[number - 1])
    return Location(start.path, next(found, start.line))


def _template(
    fields: Fields, parent: Variant | None, problem: Problem, workspace: Workspace
) -> UserTemplate | None:
    inherited = parent.template if parent else None
    if "template" in fields:
        path = find_template(fields["template"], workspace)
    elif "knobs" not in fields and "constraints" not in fields:
        return inherited
    elif inherited:
        path = inherited.path
    elif "constraints" in fields:
        raise UsageError(
            "`constraints` needs a `template` of your own.", fields["constraints"].where
        )
    else:
        raise UsageError(
            "`knobs` declares the knobs of a `template`. Set a backend's knobs under `default`.",
            fields["knobs"].where,
        )
    declarations = (inherited.declarations if inherited else {}) | _section(fields, "knobs")
    constraints = inherited.constraint_nodes if inherited else []
    if "constraints" in fields:
        constraints = fields["constraints"].items("`constraints`")
    return UserTemplate(path, declarations, constraints, problem, workspace)


def _rules(fields: Fields, problem: Problem) -> list[Rule]:
    rules = []
    if "default" in fields:
        rules.append(Rule(Region({}), _section(fields, "default"), fields["default"].where))
    for node in fields["shapes"].items("`shapes`") if "shapes" in fields else []:
        settings = node.fields("a rule")
        when = settings.pop("when", None)
        if when is None or when.value is None:
            raise UsageError(
                f"a rule needs `when`, with some of the keys {', '.join(problem.shape_keys)}.",
                node.where,
            )
        rules.append(Rule(read_region(when, problem), settings, when.where))
    return rules


def _with_ranges(variant: Variant, fields: Fields, parent: Variant | None) -> Variant:
    in_use = dict.fromkeys(policy.backend for _, policy in variant.rows())
    owners = {key: backend for backend in in_use for key in backend.knobs.model_fields}

    def values_of(key: str, node: Node) -> list[Any] | None:
        if key not in owners:
            raise UsageError(
                f"no backend in use has a knob '{key}'. {suggest(key, owners)}", node.where
            )
        return None if node.value is None else _range(owners[key], key, node, variant)

    knobs = _section(fields, "knobs").items()
    own = {name: values_of(name, x) for name, node in knobs if (x := declared_range(name, node))}
    declared = (parent.declared_ranges if parent else {}) | own
    tune: dict[str, list[Any] | None] = dict(parent.tune if parent else {})
    # A child's own range counts for more than its parent's `tune`.
    restricts = any(tune.values())
    tune = {key: x for key, x in tune.items() if key not in own} | (own if restricts else {})
    tune |= {key: values_of(key, node) for key, node in _section(fields, "tune").items()}
    return replace(
        variant,
        declared_ranges={key: x for key, x in declared.items() if key in owners and x},
        tune={key: values for key, values in tune.items() if key in owners},
    )


def _range(backend: Backend, key: str, node: Node, variant: Variant) -> list[Any]:
    items = node.items(f"the range of '{key}'")
    nullable = variant.template and takes_none(variant.template.knobs, key)
    if not items or (any(item.value is None for item in items) and not nullable):
        raise UsageError(f"the range of '{key}' needs values, as in [1, 2].", node.where)
    values = [knob_value(backend, key, item) for item in items]
    if (kind := backend.knobs.model_fields[key].annotation) in (bool, bool | None):
        values = list(map(TypeAdapter(kind).validate_python, values))
    return [value for index, value in enumerate(values) if value not in values[:index]]
