"""Where a new variant goes. Nothing is ever written over a file."""

import itertools
from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.errors import UsageError
from harness.results.store import prepare_folder
from harness.variants import write_variant
from harness.variants.loading import SUFFIXES
from harness.workspace import Workspace


def wanted_path(name_or_path: str, workspace: Workspace) -> Path:
    path = Path(name_or_path)
    if path.suffix in SUFFIXES:
        return path
    if path.name != name_or_path or path.suffix == ".py" or name_or_path[:1] in ("", "."):
        raise UsageError(f"--out takes a name or a path that ends in .yaml, not '{name_or_path}'.")
    return workspace.variants / f"{name_or_path}.yaml"


def write_new(
    wanted: Path, workspace: Workspace, always_numbered: bool = False, **content: Any
) -> Path:
    """Write a variant under a free name, and return its path.

    It takes a lock, because processes that share a search finish together.
    """
    prepare_folder(workspace)
    with FileLock(workspace.results / "variants.lock"):
        path = free_path(wanted, workspace, always_numbered)
        return write_variant(path, workspace=workspace, **content).path


def free_path(wanted: Path, workspace: Workspace, always_numbered: bool = False) -> Path:
    """`wanted`, or the first of NAME-2, NAME-3 and so on that no variant or submission has."""
    folders = (wanted.parent, workspace.variants, workspace.submissions)
    taken = {path.stem.casefold() for folder in folders for path in folder.glob("*")}
    names = (
        f"{wanted.stem}-{number}" if number > 1 or always_numbered else wanted.stem
        for number in itertools.count(1)
    )
    return wanted.with_stem(next(name for name in names if name.casefold() not in taken))
