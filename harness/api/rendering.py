"""`render`: write the submission files of variants."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.errors import UsageError
from harness.variants.loading import NO_WORKSPACE, Loader, variant_files
from harness.variants.submissions import prepare_submissions, write_submissions
from harness.workspace import Workspace

_ONCE_WRITTEN = {"current": "unchanged", "missing": "wrote", "stale": "replaced"}


@dataclass(frozen=True)
class RenderResult:
    files: dict[Path, str]
    """Each is wrote, replaced or unchanged. With `check`: current, missing, stale or edited."""

    @property
    def exit_status(self) -> int:
        return int(not {"missing", "stale", "edited"}.isdisjoint(self.files.values()))

    def to_json(self) -> dict[str, Any]:
        return {"files": [{"path": str(path), "state": was} for path, was in self.files.items()]}


def render(
    *targets: str | Path,
    out: str | Path | None = None,
    check: bool = False,
    workspace: str | Path | None = None,
) -> RenderResult:
    """Write each variant's submission file; with no target, those of all variants.

    With `check`, write nothing and say whether each file is current.
    """
    home = Workspace.at(workspace)
    loader = Loader(home)
    variants = [loader.load(target) for target in targets or variant_files(home.variants)]
    if not variants:
        raise UsageError(f"no variants in {home.variants}/. {NO_WORKSPACE}")
    submissions = prepare_submissions(variants, home, None if out is None else Path(out))
    if check:
        return RenderResult({one.path: one.state for one in submissions})
    write_submissions(submissions)
    return RenderResult({one.path: _ONCE_WRITTEN[one.state] for one in submissions})
