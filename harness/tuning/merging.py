"""Write one submission from the different files that each win some shapes."""

import ast
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.cases import Case, format_spec, shape_of
from harness.files import write_new_file
from harness.forms import Form
from harness.inlining.side_by_side import Part, Routes, side_by_side
from harness.problems.base import Problem
from harness.tuning.naming import free_path
from harness.workspace import Workspace

InputForms = Callable[[Problem, list[Case]], list[Form]]


@dataclass(frozen=True)
class Merged:
    path: Path
    shapes: dict[str, str]
    """For each ranked shape, the name of the file that runs it."""
    warnings: list[str]


def write_merged(
    problem: Problem,
    gpu: str,
    winners: Mapping[str, Part],
    fallback: Part,
    name: str,
    workspace: Workspace,
    input_forms: InputForms,
) -> Merged:
    """`winners` has a file for some shapes, by their specs. `fallback` runs the others."""
    specs = [format_spec(shape_of(case)) for case in problem.ranked]
    chosen = {spec: winners.get(spec, fallback) for spec in specs}
    if fallback not in chosen.values():  # It would be compiled only to run the tests.
        [(fallback, _)] = Counter(chosen.values()).most_common(1)
    routes, warnings = Routes([], {}, fallback), list[str]()
    if len(set(chosen.values())) > 1:
        cases = {format_spec(shape_of(case)): case for case in problem.tests + problem.ranked}
        forms = dict(zip(cases, input_forms(problem, list(cases.values())), strict=True))
        routes = _routes(chosen, fallback, forms, warnings)
    header = (
        f"#!POPCORN leaderboard {problem.name}\n#!POPCORN gpu {gpu}\n\n"
        "# Merged by Kettle: each shape goes to the file that was fastest on it."
    )
    text, interference = side_by_side(routes, header)
    path = free_path(workspace.submissions / f"{name}.py", workspace)
    write_new_file(path, text.encode())
    return Merged(path, {spec: part.name for spec, part in chosen.items()}, warnings + interference)


def _routes(
    chosen: dict[str, Part], fallback: Part, forms: Mapping[str, Form], warnings: list[str]
) -> Routes:
    """Return how to tell the shapes apart. Any that look alike get `fallback` in `chosen`."""
    features = {spec: dict(_features(form, "data")) for spec, form in forms.items()}
    expressions = _telling_apart(list(features.values()))
    alike = defaultdict(list)
    for spec in chosen:
        alike[tuple(features[spec][one] for one in expressions)].append(spec)
    for specs in alike.values():
        if len({chosen[spec] for spec in specs}) > 1:
            chosen |= dict.fromkeys(specs, fallback)
            warnings.append(
                f"({') and ('.join(specs)}) have inputs of the same sizes, so one file must run "
                f"them: {fallback.name}."
            )
    parts = {key: chosen[specs[0]] for key, specs in alike.items() if chosen[specs[0]] != fallback}
    return Routes(expressions, parts, fallback)


def _features(form: Form, expression: str) -> Iterator[tuple[str, Any]]:
    """Yield Python that reads something of the inputs at no cost, with its value."""
    if form.kind == "tensor":
        yield f"{expression}.shape", form.shape
    elif form.kind == "plain" and form.name not in ("inf", "-inf", "nan"):
        yield expression, ast.literal_eval(form.name)
    for key, part in form.parts:
        yield from _features(part, f"{expression}[{key!r}]")
    if form.parts:
        yield f"len({expression})", len(form.parts)


def _telling_apart(cases: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return few expressions that every case has, and that tell as many apart as all would."""
    common = [expression for expression in cases[0] if all(expression in case for case in cases)]

    def kinds(expressions: Sequence[str]) -> int:
        return len({tuple(case[one] for one in expressions) for case in cases})

    # Sizes first: a plain value may come from the seed, which is another one in the secret run.
    sizes = [one for one in common if not one.endswith("]")]
    picked: list[str] = []
    for candidates in (sizes, common):
        while kinds(picked) < kinds([*picked, *candidates]):
            picked.append(max(candidates, key=lambda one: kinds([*picked, one])))
    return picked
