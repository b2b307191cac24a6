"""From a variant to the text of its submission."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from jinja2 import StrictUndefined

from harness.backends.base import Backend, Knobs
from harness.cases import Case, format_spec
from harness.errors import Location, UsageError, suggest
from harness.inlining.python_module import split_future_imports
from harness.parsing import parse_quietly
from harness.variants.checksum import UNSIGNED, signed
from harness.variants.origins import read_marks
from harness.variants.partials import LINE_LENGTH, CommonSettings, Partial
from harness.variants.policy import Policy
from harness.variants.regions import Region
from harness.variants.slots import Slots
from harness.variants.templating import environment, literal, located_errors, render_template
from harness.variants.user_template import UserTemplate
from harness.variants.variant import Variant
from harness.workspace import Workspace

_COMMON_COMMENT = "# What most shapes use. A row of the table states only what differs."
_UNFORMATTED = "  # fmt: skip"


@dataclass(frozen=True)
class _Choice:
    """A row of the table or a branch after it. Only a listed shape has settings of its own."""

    policy: Policy
    listed_shape: Case | None = None

    @property
    def settings(self) -> dict[str, Any]:
        return self.policy.backend.settings(self.policy.knobs, self.listed_shape)


@dataclass(frozen=True)
class _Dispatch:
    rows: list[tuple[Case, _Choice]]
    branches: list[tuple[Region, _Choice]]
    """The choices for other shapes, in order. The last one takes every shape that is left."""

    @property
    def choices(self) -> list[_Choice]:
        return [choice for _, choice in (*self.rows, *self.branches)]


def render_source(variant: Variant, workspace: Workspace) -> str:
    source = _framed(variant, _body(variant, workspace), workspace)[0]
    if variant.template:
        _check_syntax(source, variant, workspace)
    return source


def line_origins(variant: Variant, workspace: Workspace) -> tuple[Location | None, ...]:
    """Return, for each line of the submission, the line of the user's files that it came from."""
    if not (template := variant.template):
        return ()
    body = _body(variant, workspace)
    origins = read_marks(_user_body(variant, template, workspace, with_marks=True), workspace.root)
    if len(origins) != body.count("\n") + 1:
        return ()  # One of the template's filters saw the marks.
    return tuple((x and origins[x - 1]) or None for x in _framed(variant, body, workspace)[1])


def _body(variant: Variant, workspace: Workspace) -> str:
    if variant.template:
        return _user_body(variant, variant.template, workspace).strip("\n")
    return _backend_body(variant, _dispatch(variant), workspace)


def _framed(variant: Variant, body: str, workspace: Workspace) -> tuple[str, list[int]]:
    """Return the submission, and each of its lines' number in the body, or 0 in the header."""
    lines = body.split("\n")
    future, kept = split_future_imports(body)
    slots = {
        "board": variant.problem.name,
        "gpu": variant.gpu,
        "checksum": UNSIGNED,
        "notes": [f"# {line}".rstrip() for line in variant.notes.splitlines()],
        "env": variant.env,
        "future": [lines[number - 1] for number in future],
    }
    header = render_template(environment(workspace), "header.py.j2", slots) + "\n\n"
    source = signed(header + "".join(f"{lines[number - 1]}\n" for number in kept))
    return source, [0] * header.count("\n") + kept


def _dispatch(variant: Variant) -> _Dispatch:
    plan, gpu, file = variant.plan, variant.gpu, Location(variant.path, 1)
    rows = [(shape, _Choice(policy.on_gpu(gpu), shape)) for shape, policy in variant.rows()]
    rows += [(shape, _Choice(variant.policy(shape).on_gpu(gpu))) for shape, _ in plan.named]
    branches: list[tuple[Region, _Choice]] = []
    for region, pins in reversed(plan.regions):
        policy = pins.policy(variant.backends, file).on_gpu(gpu)
        if not _falls_through_to_the_same(region, policy, branches):
            branches.insert(0, (region, _Choice(policy)))
    return _Dispatch(rows, branches)


def _falls_through_to_the_same(
    region: Region, policy: Policy, later: list[tuple[Region, _Choice]]
) -> bool:
    for other, choice in later:
        if region.overlap(other) and choice.policy.values() != policy.values():
            return False
        if other.covers(region):
            return True
    return False


def _table(
    dispatch: _Dispatch,
    keys: Sequence[str],
    source_of: Callable[[_Choice, str, str], str],
    workspace: Workspace,
) -> str:
    """Render `settings_for`. `source_of` gets a choice, and the text on each side of it."""
    rows: dict[str, tuple[Case, str]] = {}
    for shape, choice in dispatch.rows:
        key = literal(tuple(shape.get(key) for key in keys))
        source = source_of(choice, f"    {key}: ", ",")
        other, other_source = rows.setdefault(key, (shape, source))
        if other_source != source:
            raise UsageError(
                f"({format_spec(other)}) and ({format_spec(shape)}) have different knobs, "
                f"but a table by {', '.join(keys)} cannot tell them apart."
            )
    branches = [
        (region.source(), choice)
        for region, choice in dispatch.branches
        if set(region.limits) <= set(keys)
    ]
    slots = {
        "arguments": ", ".join(keys),
        "key": f"({', '.join(keys)}{',' if len(keys) == 1 else ''})",
        "rows": {key: source for key, (_, source) in rows.items()},
        "branches": [
            (test, source_of(choice, "        return ", _UNFORMATTED))
            for test, choice in branches[:-1]
        ],
        "otherwise": source_of(branches[-1][1], "    return ", _UNFORMATTED),
    }
    return render_template(environment(workspace), "table.py.j2", slots)


def _table_of_calls(
    dispatch: _Dispatch,
    keys: Sequence[str],
    call_of: Callable[[_Choice], Partial],
    workspace: Workspace,
) -> str:
    """The table of a file made of backends, below the settings that most of its rows share."""
    common = CommonSettings([call_of(choice) for choice in dispatch.choices])
    table = _table(
        dispatch, keys, lambda one, *sides: common.source(call_of(one), *sides), workspace
    )
    if definitions := common.definitions():
        return "\n".join([_COMMON_COMMENT, *definitions, "", table])
    return table


def _backend_body(variant: Variant, dispatch: _Dispatch, workspace: Workspace) -> str:
    problem, jinja = variant.problem, environment(workspace)
    if not problem.shape_source:
        raise UsageError(
            "a problem folder needs a `template` of your own.", Location(variant.path, 1)
        )
    used: dict[Backend, list[Knobs]] = {}
    for choice in dispatch.choices:
        seen = used.setdefault(choice.policy.backend, [])
        if choice.policy.knobs not in seen:
            seen.append(choice.policy.knobs)
    imports = ["from functools import partial"]
    pieces: dict[str, str] = {}
    for backend, knobs in used.items():
        imports += backend.imports(knobs)
        rows = [
            (choice.listed_shape, choice.policy.knobs)
            for choice in dispatch.choices
            if choice.listed_shape and choice.policy.backend is backend
        ]
        slots = backend.slots(knobs, rows)
        for name in backend.templates(knobs):
            if name not in pieces:
                pieces[name] = render_template(jinja, name, slots)
    built_in = {backend: backend.built_in_settings(knobs) for backend, knobs in used.items()}

    def call(choice: _Choice) -> Partial:
        backend = choice.policy.backend
        arguments = {
            name: literal(value)
            for name, value in choice.settings.items()
            if name not in built_in[backend]
        }
        return Partial(backend.function, arguments)

    slots = {
        "imports": _import_block(imports, os_is_imported=bool(variant.env)),
        "pieces": list(pieces.values()),
        "table": _table_of_calls(dispatch, problem.shape_keys, call, workspace),
        "shape_source": problem.shape_source,
        "arguments": ", ".join(problem.shape_keys),
    }
    return render_template(jinja, "frame.py.j2", slots)


def _import_block(statements: Iterable[str], os_is_imported: bool) -> str:
    """Merge imports: the standard library first, then the rest, one `from` line a module."""
    plain = {line for line in statements if line.startswith("import ")}
    names: dict[str, list[str]] = {}
    for line in sorted(set(statements) - plain):
        _, module, _, name = line.split(maxsplit=3)
        names.setdefault(module, []).append(name)
    lines = sorted(plain - {"import os"} if os_is_imported else plain)
    for module, imported in names.items():
        line = f"from {module} import {', '.join(imported)}"
        if len(line) > LINE_LENGTH:
            line = (
                f"from {module} import (\n{''.join(f'    {name},{chr(10)}' for name in imported)})"
            )
        lines.append(line)
    standard = [line for line in lines if line.split()[1].split(".")[0] in sys.stdlib_module_names]
    groups = standard, [line for line in lines if line not in standard]
    return "\n\n".join("\n".join(group) for group in groups if group)


def _user_body(
    variant: Variant, template: UserTemplate, workspace: Workspace, with_marks: bool = False
) -> str:
    all_keys, dispatch = variant.plan.keys, _dispatch(variant)
    # A derived knob needs the shape of every row, listed or not.
    rows = [(shape, _Choice(choice.policy, shape)) for shape, choice in dispatch.rows]
    dispatch = _Dispatch(rows, dispatch.branches)

    def table(*keys: str) -> str:
        for key in keys:
            if key not in all_keys:
                raise UsageError(f"the problem has no case key '{key}'. {suggest(key, all_keys)}")
        for name, formula in template.derived.items():
            needed = set(formula.names).difference(keys or all_keys, template.knobs.model_fields)
            if needed:
                raise UsageError(f"'{name}' is derived from {min(needed)}, so table() needs that")
        return _table(dispatch, keys or all_keys, lambda one, *_: literal(one.settings), workspace)

    shapes = [(shape, choice.settings) for shape, choice in rows]
    helpers = Slots(shapes[: len(variant.plan.listed)])
    slots: dict[str, Any] = {
        "table": table,
        "shapes": shapes,
        "at": helpers.at,
        "by_shape": helpers.by_shape,
        "gpu": variant.gpu,
    }
    settings = [values for _, values in shapes] + [one.settings for _, one in dispatch.branches]
    knobs = {}
    for knob in settings[0]:
        values = {one[knob] for one in settings}
        hint = f"'{knob}' differs between shapes: write {{{{ table() }}}} and call settings_for"
        knobs[knob] = values.pop() if len(values) == 1 else StrictUndefined(hint)
    slots["embed"] = template.embedded.function(knobs, with_marks)
    jinja = environment(workspace, template.path.parent, with_marks=with_marks)
    with located_errors(template.path.name):
        return jinja.get_template(template.path.name).render(slots | knobs)


def _check_syntax(source: str, variant: Variant, workspace: Workspace) -> None:
    assert variant.template
    try:
        parse_quietly(source)
    except SyntaxError as error:
        origins = line_origins(variant, workspace)[: error.lineno]
        where = next(filter(None, reversed(origins)), Location(variant.template.path, 1))
        line = (error.text or "").strip()
        cause = re.sub(r" \(detected at line \d+\)| on line \d+", "", error.msg)
        raise UsageError(f"this renders to invalid Python, `{line}`: {cause}.", where) from None
