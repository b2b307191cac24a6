"""A TARGET on the command line: a variant's name, a YAML path or a .py path."""

import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.errors import Location, NoSuchTarget, UsageError, suggest
from harness.files import content_hash
from harness.findings import Finding, Place
from harness.gpus import GPUS
from harness.preflight.directives import named_gpus, read_directives
from harness.preflight.size import MAX_BYTES
from harness.problems import find_problem
from harness.problems.base import Problem
from harness.variants import Variant, line_origins, load_variant
from harness.variants.loading import variant_files
from harness.variants.submissions import Submission, prepare_submissions, write_submissions
from harness.workspace import Workspace

_MOST_READ = 100 * MAX_BYTES


@dataclass(frozen=True)
class Target:
    name: str
    path: Path
    """The Python file that runs and is uploaded."""
    source: bytes
    problem: Problem
    gpu: str
    variant: Variant | None = None
    workspace: Workspace = field(default_factory=Workspace)
    origins: tuple[Place | None, ...] = field(default=(), repr=False)
    """For each line that a user's template rendered, the line of the user's that it came from."""

    @property
    def sha256(self) -> str:
        return content_hash(self.source)

    @property
    def local_only(self) -> bool:
        return self.gpu not in self.problem.gpus

    def origin_of(self, place: Place) -> Place:
        """Return the line of the user's own that a place stands for, if it is in this file."""
        is_own = place.file in (str(self.path), self.path.name)
        origins = self.origins[place.line - 1 : place.line] if is_own else ()
        return next(filter(None, origins), place)

    def relocated(self, finding: Finding) -> Finding:
        """Return the finding with the user's own lines in place of the rendered ones."""
        moved = finding.relocated(self.origin_of)
        return replace(moved, message=self.relocated_text(moved.message))

    def relocated_text(self, text: str) -> str:
        """Do the same to other programs' words, such as a traceback or a compiler's log."""

        def moved(found: re.Match[str]) -> str:
            origin = self.origin_of(Place(found[1], int(found[3])))
            return f"{origin.file}{found[2]}{origin.line}"

        names = f"{re.escape(str(self.path))}|{re.escape(self.path.name)}"
        pattern = rf'(?<![\w./-])({names})(:|", line )(\d{{1,9}})'
        return re.sub(pattern, moved, text) if self.origins else text


def resolve_target(text: str, workspace: Workspace, problem: str | None = None) -> Target:
    """The file that `text` names, rendering it if it is a variant. `problem` is `--problem`."""
    if Path(text).suffix.lower() == ".py":
        return _python_target(Path(text), problem, workspace)
    variant = load_variant(text, workspace)
    if problem and find_problem(problem, workspace=workspace).address != variant.problem.address:
        raise UsageError(f"{variant.path} is for {variant.problem.address}. Leave out --problem.")
    [submission] = prepare_submissions([variant], workspace)
    write_submissions([submission])
    return _target_of(variant, submission, workspace)


def source_target(
    name: str, path: Path, source: bytes, problem: Problem, gpu: str | None, workspace: Workspace
) -> Target:
    """A plain file's target. Without `gpu`, its own directive or its board tells."""
    gpu = gpu or gpu_of(_text_of(source), problem, path)
    return Target(name, path, source, problem, gpu, None, workspace)


def variant_target(variant: Variant, workspace: Workspace) -> Target:
    """The variant as it renders now. Its file is not written."""
    return _target_of(variant, prepare_submissions([variant], workspace)[0], workspace)


def origins_of(variant: Variant, workspace: Workspace) -> tuple[Place | None, ...]:
    return tuple(where.place if where else None for where in line_origins(variant, workspace))


def gpu_of(text: str, problem: Problem, path: Path) -> str:
    """The GPU that a file's `#!POPCORN gpu` line names, or else the board's first."""
    named = list(named_gpus(text))
    for line, name in named:
        if name not in problem.gpus and name not in GPUS:
            advice = suggest(name, {*problem.gpus, *GPUS})
            raise UsageError(
                f"unknown GPU '{name}'. {advice} {problem.name} runs on {', '.join(problem.gpus)}.",
                Location(path, line),
            )
    return named[0][1] if named else problem.gpus[0]


def _target_of(variant: Variant, submission: Submission, workspace: Workspace) -> Target:
    return Target(
        variant.name,
        submission.path,
        submission.content,
        variant.problem,
        variant.gpu,
        variant,
        workspace,
        origins_of(variant, workspace),
    )


def _python_target(path: Path, problem_name: str | None, workspace: Workspace) -> Target:
    if not path.is_file():
        has_variant = path.stem in (found.stem for found in variant_files(workspace.variants))
        advice = f" Did you mean the variant '{path.stem}'?" if has_variant else ""
        raise NoSuchTarget(f"there is no file {path}.{advice}")
    if (size := path.stat().st_size) > _MOST_READ:
        raise UsageError(f"{path} has {size:,} bytes. No board takes more than {MAX_BYTES:,}.")
    source = path.read_bytes()
    directives = read_directives(_text_of(source))
    if problem_name:
        problem = find_problem(problem_name, workspace=workspace)
    elif "leaderboard" in directives:
        try:
            problem = find_problem(directives["leaderboard"], workspace=workspace)
        except UsageError as error:
            raise UsageError(
                f"{error.message} Or give its folder with --problem.",
                Location(path, 1),
            ) from None
    else:
        raise UsageError(
            f"{path} does not name its problem. Pass --problem, or make "
            "`#!POPCORN leaderboard NAME` its first line."
        )
    return source_target(path.stem, path, source, problem, None, workspace)


def _text_of(source: bytes) -> str:
    # Lenient, so that a file which the upload rules refuse gets their verdict and their reason.
    encoding = "utf-16" if source.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
    return source[:MAX_BYTES].decode(encoding, errors="replace")
