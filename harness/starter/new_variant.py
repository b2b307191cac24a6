"""A first variant for a board: a tuned starter from `boards/` here, or else the board's reference.

To ship a tuned starter, add `boards/BOARD.yaml`: a variant without `problem`, `gpu` and `template`.
Its template, if it has one, is `boards/BOARD.py.j2`. It may extend a bundled variant.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml

from harness.errors import UsageError
from harness.files import write_new_file
from harness.findings import Severity
from harness.preflight.upload import check_file
from harness.problems import reference_to
from harness.problems.base import Problem
from harness.problems.folder import FolderProblem
from harness.problems.reference_source import ReferenceSource
from harness.variants import Variant, load_variant
from harness.variants.loading import SUFFIXES
from harness.variants.model import SCHEMA_FILE
from harness.variants.submissions import prepare_submissions, write_submissions
from harness.workspace import BUNDLED, Workspace

TUNED_STARTERS = Path(__file__).with_name("boards")

_NAME = re.compile(r"\w[\w.-]{0,99}")
_JINJA = re.compile(r"{[{%#]")
_TEMPLATE_HINT = """\
{# Put your kernel in place of this one. A knob that the variant declares is {{ its_name }} here.
   Code with braces of its own, such as C++, goes between {% raw %} and {% endraw %}. #}
"""
_KNOBS_HINT = """\
# Knobs for the template, each with the values that `kettle tune` tries:
# knobs:
#   block: {default: 1024, range: [256, 1024, 4096]}
"""


@dataclass(frozen=True)
class NewVariant:
    variant: Variant
    files: list[Path]
    """What was written, the rendered submission last."""
    is_tuned: bool


def create_variant(
    problem: Problem, workspace: Workspace, name: str | None = None, gpu: str | None = None
) -> NewVariant:
    """Write a variant, its template and its submission, or nothing. No file is overwritten."""
    name = re.sub(r"[^\w.-]+", "-", problem.name) if name is None else name
    require_free_name(name, problem, workspace)
    tuned = TUNED_STARTERS / f"{problem.name}.yaml"
    if tuned.is_file():
        settings, tuned_template = tuned.read_text("utf-8"), tuned.with_suffix(".py.j2")
        template = tuned_template.read_text("utf-8") if tuned_template.is_file() else None
    else:
        settings, template = _KNOBS_HINT, _reference_template(problem)
    written = write_new_variant(
        problem, workspace, name, gpu or problem.gpus[0], settings, template
    )
    return NewVariant(*written, tuned.is_file())


def write_new_variant(
    problem: Problem,
    workspace: Workspace,
    name: str,
    gpu: str,
    settings: str,
    template: str | None,
    accept: Callable[[Variant], None] = lambda variant: None,
) -> tuple[Variant, list[Path]]:
    """Write a variant with this YAML and template, and render it. Return it and the new files.

    Nothing stays if it is invalid, or if `accept` raises a `UsageError`.
    """
    head = {"problem": reference_to(problem, workspace.variants, workspace), "gpu": gpu}
    path, contents = workspace.variants / f"{name}.yaml", _bundled_files(settings, workspace)
    if template:
        head["template"] = f"{name}.py.j2"
        contents[workspace.templates / head["template"]] = template
    contents[path] = f"# yaml-language-server: $schema={SCHEMA_FILE}\n"
    contents[path] += yaml.safe_dump(head, sort_keys=False, allow_unicode=True) + settings

    written: list[Path] = []
    try:
        for file, text in contents.items():
            write_new_file(file, text.encode())
            written.append(file)
        variant = load_variant(path, workspace)
        accept(variant)
        [submission] = prepare_submissions([variant], workspace)
        write_submissions([submission])
    except (UsageError, OSError) as error:
        for file in written:
            file.unlink()
        raise (UsageError(error.message) if isinstance(error, UsageError) else error) from None
    return variant, [*written, submission.path]


def require_free_name(name: str, problem: Problem, workspace: Workspace) -> None:
    advice = "Choose another name with --name."
    if not _NAME.fullmatch(name) or name.lower().endswith((".py", *SUFFIXES)):
        raise UsageError(f"'{name}' cannot name a variant. Use letters, digits, - and _.")
    for finding in check_file(f"{name}.py", b"pass", problem.name):
        if finding.severity == Severity.ERROR:
            raise UsageError(f"the leaderboard would refuse the name {name}.py. {advice}")
    taken = [workspace.variants / (name + suffix) for suffix in SUFFIXES]
    taken += [folder / f"{name}.py.j2" for folder in (workspace.variants, workspace.templates)]
    for path in (*taken, workspace.submissions / f"{name}.py"):
        if path.exists():
            raise UsageError(f"{path} already exists. {advice}")
    # A workspace's template replaces the packaged one of its name, in every variant.
    for path in (BUNDLED / "templates" / f"{name}.py.j2", BUNDLED / "variants" / f"{name}.yaml"):
        if path.exists():
            raise UsageError(f"Kettle has a {path.name} of its own. {advice}")


def _bundled_files(settings: str, workspace: Workspace) -> dict[Path, str]:
    """Return the schema and the ancestors of a starter, where the workspace lacks them."""
    texts = {SCHEMA_FILE: (BUNDLED / "variants" / SCHEMA_FILE).read_text("utf-8")}
    while parent := (yaml.safe_load(settings) or {}).get("extends"):
        name = f"{parent}.yaml"
        settings = texts[name] = (BUNDLED / "variants" / name).read_text("utf-8")
    paths = {workspace.variants / name: text for name, text in texts.items()}
    return {path: text for path, text in paths.items() if not path.exists()}


def reference_of(problem: FolderProblem) -> ReferenceSource:
    return ReferenceSource(problem.files["reference.py"])


def _reference_template(problem: Problem) -> str:
    if not isinstance(problem, FolderProblem):
        raise UsageError(f"Kettle has no starter for {problem.name}.")
    source = reference_of(problem).as_submission()
    sample = problem.folder / "submission.py"
    if source is None and sample.is_file():
        source = re.sub("^#!POPCORN.*\n", "", sample.read_text("utf-8-sig"), flags=re.MULTILINE)
    if source is None:
        raise UsageError(f"{problem.folder} has no `ref_kernel` or submission.py to start from.")
    # Each opening brace pair becomes an expression, so that no text of the board is run as Jinja.
    return _TEMPLATE_HINT + _JINJA.sub(lambda found: f'{{{{ "{found[0]}" }}}}', source)
