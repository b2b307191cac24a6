"""A TARGET on the command line: a variant's name, a YAML path or a .py path."""

from dataclasses import dataclass, field
from pathlib import Path

from harness.errors import Location, NoSuchTarget, UsageError
from harness.files import content_hash
from harness.gpus import GPUS
from harness.preflight.directives import read_directives
from harness.problems import find_problem
from harness.problems.base import Problem
from harness.variants import Variant, load_variant
from harness.variants.loading import variant_files
from harness.variants.submissions import prepare_submissions, write_submissions
from harness.workspace import Workspace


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

    @property
    def sha256(self) -> str:
        return content_hash(self.source)

    @property
    def local_only(self) -> bool:
        return self.gpu not in self.problem.gpus


def resolve_target(text: str, workspace: Workspace, problem: str | None = None) -> Target:
    """The file that `text` names, rendering it if it is a variant. `problem` is `--problem`."""
    if Path(text).suffix.lower() == ".py":
        return _python_target(Path(text), problem, workspace)
    variant = load_variant(text, workspace)
    if problem and find_problem(problem).address != variant.problem.address:
        raise UsageError(f"{variant.path} is for {variant.problem.address}. Leave out --problem.")
    [submission] = prepare_submissions([variant], workspace)
    write_submissions([submission])
    return Target(
        variant.name,
        submission.path,
        submission.content,
        variant.problem,
        variant.gpu,
        variant,
        workspace,
    )


def _python_target(path: Path, problem_name: str | None, workspace: Workspace) -> Target:
    if not path.is_file():
        has_variant = path.stem in (found.stem for found in variant_files(workspace.variants))
        advice = f" Did you mean the variant '{path.stem}'?" if has_variant else ""
        raise NoSuchTarget(f"there is no file {path}.{advice}")
    source = path.read_bytes()
    # Lenient, so that a file which the upload rules refuse gets their verdict and their reason.
    directives = read_directives(source.decode("utf-8-sig", errors="replace"))
    if problem_name:
        problem = find_problem(problem_name)
    elif "leaderboard" in directives:
        try:
            problem = find_problem(directives["leaderboard"])
        except UsageError as error:
            raise UsageError(
                f"{error.message} For another board, give its folder with --problem.",
                Location(path, 1),
            ) from None
    else:
        raise UsageError(
            f"{path} does not name its problem. Pass --problem, or make "
            "`#!POPCORN leaderboard NAME` its first line."
        )
    gpu = directives.get("gpu", "")
    known = gpu in problem.gpus or gpu in GPUS
    return Target(
        path.stem, path, source, problem, gpu if known else problem.gpus[0], None, workspace
    )
