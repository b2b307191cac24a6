"""A first variant for a board: a tuned starter, a CUDA file, or the board's template or reference.

To ship a tuned starter, add `boards/BOARD.yaml`: a variant without `problem`, `gpu` and `template`.
Its template, if it has one, is `boards/BOARD.py.j2`, which may embed `boards/BOARD.cu` as
`src/BOARD.cu`, or the files of `boards/BOARD/` from `src/BOARD/`. Those may include the headers in
`templates/pieces/`. A starter may instead extend a bundled variant.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import yaml

from harness.errors import UsageError
from harness.files import write_new_file
from harness.findings import Severity
from harness.forms import Form
from harness.inlining.cpp import with_headers
from harness.inlining.lines import read_lines, text_of
from harness.preflight.upload import check_file
from harness.problems import reference_to
from harness.problems.base import Problem
from harness.problems.folder import FolderProblem
from harness.problems.folder_files import read_task
from harness.starter.clangd import clangd_settings
from harness.starter.cuda_start import cuda_files
from harness.starter.reference_source import ReferenceSource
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
   C++ goes in a file of its own, whose text {{ embed("src/kernel.cu") }} gives. #}
"""
_KNOBS_HINT = """\
# Knobs for the template, each with the values that `kettle tune` tries:
# knobs:
#   block: {default: 1024, range: [256, 1024, 4096]}
"""


_CUDA_KNOBS = "knobs:\n  threads: {default: 256, range: [128, 256, 512, 1024]}\n"


@dataclass(frozen=True)
class NewVariant:
    variant: Variant
    files: list[Path]
    """What was written, the rendered submission last."""
    origin: str
    """What it starts from, in words."""
    editable: Path
    """Where the user's changes go."""


@dataclass(frozen=True)
class _Start:
    origin: str
    settings: str
    template: str | None
    sources: dict[str, str] = field(default_factory=dict)
    """By their paths from the workspace. The first that lies in `src/` is the one to change."""


def create_variant(
    problem: Problem,
    workspace: Workspace,
    name: str | None = None,
    gpu: str | None = None,
    lang: str | None = None,
    from_board: bool = False,
    forms: Callable[[], tuple[Form, Form]] | None = None,
) -> NewVariant:
    """Write a variant, its sources and its submission, or nothing. No file is overwritten.

    `forms` gives those of the first case's inputs and output, which a start in CUDA needs.
    """
    name = re.sub(r"[^\w.-]+", "-", problem.name) if name is None else name
    gpu = gpu or problem.gpus[0]
    require_free_name(name, problem, workspace)
    tuned = _tuned_start(problem, name)
    if from_board or (lang or "cuda").lower() != "cuda":
        start = _boards_start(problem, name, lang or "python")
    elif lang and not (tuned and f"src/{name}.cu" in tuned.sources):
        assert forms
        start = _cuda_start(problem, name, forms)
    else:
        start = tuned or _Start("the board's reference", _KNOBS_HINT, _reference_template(problem))
    sources = {workspace.root / path: text for path, text in start.sources.items()}
    for path in sources:
        if path.exists():
            raise UsageError(f"{path} already exists. Choose another name with --name.")
    for settings in {path.with_name(".clangd") for path in sources if path.suffix == ".cu"}:
        sources |= {} if settings.exists() else {settings: clangd_settings(gpu)}
    variant, files = write_new_variant(
        problem, workspace, name, gpu, start.settings, start.template, sources=sources
    )
    # Of a whole folder of sources, the template says which are in use.
    single = (path for path in sources if path.parent == workspace.root / "src")
    editable = next(single, variant.template.path if variant.template else variant.path)
    return NewVariant(variant, files, start.origin, editable)


def _tuned_start(problem: Problem, name: str) -> _Start | None:
    paths = (TUNED_STARTERS / f"{problem.name}{suffix}" for suffix in (".yaml", ".py.j2"))
    settings, template = (x.read_text("utf-8") if x.is_file() else None for x in paths)
    if settings is None:
        return None
    sources = {}
    for embedded in dict.fromkeys(re.findall(r'embed\("src/(.+?)"', template or "")):
        lines = with_headers(TUNED_STARTERS / embedded, [BUNDLED / "templates" / "pieces"])
        own = Path("src", name + embedded.removeprefix(problem.name))
        sources[own.as_posix()] = (TUNED_STARTERS / embedded).read_text("utf-8")
        for header in sorted({x.where.path for x in lines if x.where.path.suffix == ".cuh"}):
            sources[own.with_name(header.name).as_posix()] = header.read_text("utf-8")
    template = template and template.replace(f'"src/{problem.name}', f'"src/{name}')
    return _Start("Kettle's starter", settings, template, sources)


def _cuda_start(problem: Problem, name: str, forms: Callable[[], tuple[Form, Form]]) -> _Start:
    source = reference_of(problem).as_submission() if isinstance(problem, FolderProblem) else None
    if not source:
        raise UsageError(f"{problem.name} has no `ref_kernel` to start a CUDA file from.")
    reference = re.sub(r"\bcustom_kernel\b", "ref_kernel", source)
    paths = f"src/{name}.cu", f"src/{name}_reference.py"
    template, kernel = cuda_files(problem.name, name, reference, forms(), paths)
    sources = dict(zip(paths, (kernel, reference), strict=True))
    return _Start("a kernel that copies the reference's result", _CUDA_KNOBS, template, sources)


def _boards_start(problem: Problem, name: str, lang: str) -> _Start:
    offered = read_task(problem.folder).templates if isinstance(problem, FolderProblem) else None
    files = (
        {str(key).lower(): str(x) for key, x in offered.items()} if type(offered) is dict else {}
    )
    if not isinstance(problem, FolderProblem) or lang.lower() not in files:
        others = f"It has one for: {', '.join(sorted(files))}. " if files else ""
        raise UsageError(
            f"{problem.name} has no template for '{lang}'. {others}"
            "`--lang cuda`, or no option, starts from Kettle's own."
        )
    lines = read_lines(problem.folder / files[lang.lower()])
    text = text_of(line for line in lines if not line.text.startswith("#!POPCORN")).lstrip("\n")
    path = f"src/{name}.py"
    return _Start("the board's template", _KNOBS_HINT, f'{{{{ embed("{path}") }}}}\n', {path: text})


def write_new_variant(
    problem: Problem,
    workspace: Workspace,
    name: str,
    gpu: str,
    settings: str,
    template: str | None,
    sources: Mapping[Path, str] | None = None,
) -> tuple[Variant, list[Path]]:
    """Write a variant with this YAML and template, and render it. Return it and the new files.

    Nothing stays if it is invalid.
    """
    head = {"problem": reference_to(problem, workspace.variants, workspace), "gpu": gpu}
    path, contents = workspace.variants / f"{name}.yaml", _bundled_files(settings, workspace)
    contents |= sources or {}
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
