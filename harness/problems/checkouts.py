"""The checkouts of reference-kernels that a workspace has registered, and the boards in them."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import yaml

from harness.errors import UsageError
from harness.files import write_atomically
from harness.workspace import Workspace

GPU_MODE = "https://github.com/gpu-mode/reference-kernels"

_GIT_URL = re.compile(r"\w[\w+.-]*://|[\w.-]+@[\w.-]+:")
_HEADING = "# Checkouts of reference-kernels. Where two have a board, the first one's counts.\n"


@dataclass(frozen=True)
class Added:
    checkout: Path
    boards: list[str]
    is_new: bool


def registered_checkouts(workspace: Workspace) -> list[Path]:
    return [workspace.root / Path(entry).expanduser() for entry in _entries(workspace)]


def registered_boards(workspace: Workspace) -> dict[str, Path]:
    """Return the folder of each board that the workspace's checkouts name."""
    return {
        name: folder
        for checkout in reversed(registered_checkouts(workspace))
        for name, folder in boards_in(checkout).items()
    }


def boards_in(checkout: Path) -> dict[str, Path]:
    """Return the folder of each board in the competition files of `problems/` or the top folder."""
    boards = {}
    for path in sorted([*checkout.glob("*.yaml"), *checkout.glob("problems/*.yaml")]):
        try:
            for board in yaml.safe_load(path.read_bytes())["problems"]:
                boards[str(board["name"])] = (path.parent / board["directory"]).resolve()
        except (yaml.YAMLError, TypeError, KeyError):
            continue  # some other YAML file
    return {name: folder for name, folder in boards.items() if (folder / "task.yml").is_file()}


def how_to_get_boards(workspace: Workspace) -> str:
    """Return the sentence that follows an unknown board's name."""
    checkouts = registered_checkouts(workspace)
    if gone := [checkout for checkout in checkouts if not checkout.is_dir()]:
        return (
            f"{workspace.boards_file} lists {gone[0]}, which is gone. "
            "`kettle boards add [PATH_OR_GIT_URL]` registers a checkout again."
        )
    if checkouts:
        return (
            f"`kettle boards` lists the known ones; for a newer one, `git pull` in {checkouts[0]}."
        )
    return "`kettle boards add` gets GPU MODE's boards."


def add_checkout(workspace: Workspace, source: str = GPU_MODE) -> Added:
    """Register a folder, or clone a git URL into the workspace and register that."""
    entries = _entries(workspace)
    checkout = _clone(source, workspace) if _GIT_URL.match(source) else Path(source).expanduser()
    if not checkout.is_dir():
        raise UsageError(f"there is no folder {source}. Give a checkout's path, or a git URL.")
    boards = _require_boards(checkout, source)
    checkout, root = checkout.resolve(), workspace.root.resolve()
    is_new = checkout not in [one.resolve() for one in registered_checkouts(workspace)]
    if is_new:
        entry = checkout.relative_to(root) if checkout.is_relative_to(root) else checkout
        text = yaml.safe_dump({"checkouts": [str(entry), *entries]}, allow_unicode=True)
        write_atomically(workspace.boards_file, (_HEADING + text).encode())
    return Added(checkout, boards, is_new)


def _entries(workspace: Workspace) -> list[str]:
    path = workspace.boards_file
    try:
        content = yaml.safe_load(path.read_bytes()) if path.exists() else None
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {error}") from None
    match content:
        case None | {"checkouts": None}:
            return []
        case {"checkouts": list(entries)} if all(isinstance(entry, str) for entry in entries):
            return entries
    raise UsageError(f"{path} must hold `checkouts`, a list of folders.")


def _require_boards(checkout: Path, source: str) -> list[str]:
    if boards := boards_in(checkout):
        return list(boards)
    if (checkout / "task.yml").is_file():
        raise UsageError(f"{source} is one problem. Add its checkout, or give it as --problem.")
    raise UsageError(f"{source} has no boards: no .yaml file in it or in its problems/ lists any.")


def _clone(url: str, workspace: Workspace) -> Path:
    """Clone a repository, unless the workspace has it. Owner and name tell forks apart."""
    words = re.findall(r"\w[\w.-]*", url.rstrip("/").removesuffix(".git"))
    clone = workspace.clones / "-".join(words[-2:])
    if clone.exists():
        origin = _git("-C", clone, "config", "--local", "--default=", "remote.origin.url")
        if origin.rstrip("/").removesuffix(".git") != url.rstrip("/").removesuffix(".git"):
            raise UsageError(f"{clone} is not a clone of {url}. Clone it by hand and add its path.")
        return clone
    workspace.clones.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=workspace.clones) as scratch:
        draft = Path(scratch, "clone")
        _git("clone", "--quiet", "--depth=1", "--", url, draft)
        _require_boards(draft, url)
        draft.rename(clone)
    # The clone has a licence of its own, and would nest in the workspace's repository.
    if not (ignored := workspace.clones / ".gitignore").exists():
        write_atomically(ignored, b"*\n")
    return clone


def _git(*arguments: str | Path) -> str:
    try:
        done = subprocess.run(["git", *arguments], capture_output=True, text=True, errors="replace")
    except FileNotFoundError:
        raise UsageError("cloning needs git. Or download the files and add their path.") from None
    if done.returncode:
        raise UsageError(f"git failed: {done.stderr.strip()}")
    return done.stdout.strip()
