"""Put rendered files on disk without losing anybody's work."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from harness.errors import UsageError
from harness.files import write_atomically
from harness.variants.checksum import as_rendered, is_untouched
from harness.variants.loading import SUFFIXES
from harness.variants.render import render_source
from harness.variants.variant import Variant
from harness.workspace import Workspace

State = Literal["current", "missing", "stale", "edited"]


@dataclass(frozen=True)
class Submission:
    """What a variant renders to, and how the file on disk compares."""

    variant: Variant
    path: Path
    content: bytes
    state: State


def prepare_submissions(
    variants: Iterable[Variant], workspace: Workspace, folder: Path | None = None
) -> list[Submission]:
    """Render in memory. `folder` is the workspace's submissions/ by default."""
    owners: dict[str, Variant] = {}
    for variant in variants:
        # Folded, because two names that differ only in case are one file on some systems.
        rivals = [owners.setdefault(variant.name.casefold(), variant).path]
        if folder is None:
            rivals += [workspace.variants / (variant.name + suffix) for suffix in SUFFIXES]
        for rival in rivals:
            if rival.is_file() and not rival.samefile(variant.path):
                raise UsageError(
                    f"{variant.path} and {rival} are both named '{variant.name}', so they would "
                    "share one submission and one history. Rename one."
                )
    return [_prepare(one, workspace, folder or workspace.submissions) for one in owners.values()]


def _prepare(variant: Variant, workspace: Workspace, folder: Path) -> Submission:
    path = folder / f"{variant.name}.py"
    content = render_source(variant, workspace).encode()
    if not path.exists():
        return Submission(variant, path, content, "missing")
    present = path.read_bytes()
    if as_rendered(present) == content:
        return Submission(variant, path, present, "current")
    return Submission(variant, path, content, "stale" if is_untouched(present) else "edited")


def write_submissions(submissions: list[Submission]) -> None:
    """Write all that need it, or none."""
    for submission in submissions:
        if submission.state == "edited":
            raise UsageError(
                f"{submission.path} was written or edited by hand, so {submission.variant.path} "
                "will not be rendered over it. Rename or delete that file; to run it as it is, "
                "give its path as the target."
            )
    for submission in submissions:
        if submission.state != "current":
            write_atomically(submission.path, submission.content)
