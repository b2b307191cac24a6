"""A new workspace: a Makefile, AGENTS.md, the starter variants and an example problem."""

from pathlib import Path

from harness.errors import UsageError
from harness.files import write_new_file
from harness.workspace import BUNDLED, Workspace


def create_workspace(workspace: Workspace) -> dict[Path, bool]:
    """Each starter file's path, and whether it was written. One that exists is left as it is."""
    for folder in (workspace.root, workspace.variants):
        if folder.exists() and not folder.is_dir():
            raise UsageError(f"{folder} is a file, but the workspace needs it to be a folder.")
    originals = {workspace.root / x: Path(__file__).with_name(x) for x in ("Makefile", "AGENTS.md")}
    for original in sorted((BUNDLED / "variants").iterdir()):
        if original.suffix in (".yaml", ".json"):
            originals[workspace.variants / original.name] = original
    for original in sorted((BUNDLED / "examples").glob("*/*.*")):
        originals[workspace.root / original.relative_to(BUNDLED)] = original
    return {path: _create(path, original.read_bytes()) for path, original in originals.items()}


def _create(path: Path, content: bytes) -> bool:
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        write_new_file(path, content)
    except FileExistsError:
        return False
    return True
