"""The folder that holds a user's variants, submissions and results."""

import stat
from dataclasses import dataclass, field
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries templates/ and variants/ inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent

_BOARDS_FILE = "boards.yaml"
_HOSTS_FILE = "hosts.yaml"
_MARKS = (_BOARDS_FILE, "variants/*.yaml", "variants/*.yml", "results/runs")


def nearest_root() -> Path:
    """Return the workspace that the current folder is in, or else the current folder."""
    owner = Path().stat().st_uid
    for depth in range(len(Path.cwd().parts)):
        folder = Path(*[".."] * depth)
        status = folder.stat()
        # A workspace holds code that Kettle runs, so one that others could plant is not taken.
        if status.st_uid != owner or status.st_mode & stat.S_ISVTX:
            break
        if any(any(folder.glob(mark)) for mark in _MARKS):
            return folder
    return Path()


@dataclass(frozen=True)
class Workspace:
    root: Path = field(default_factory=nearest_root)

    @classmethod
    def at(cls, folder: str | Path | None) -> "Workspace":
        """Return the workspace in exactly this folder, or with None the nearest one."""
        return cls() if folder is None else cls(Path(folder))

    @property
    def variants(self) -> Path:
        return self.root / "variants"

    @property
    def submissions(self) -> Path:
        return self.root / "submissions"

    @property
    def results(self) -> Path:
        return self.root / "results"

    @property
    def templates(self) -> Path:
        return self.root / "templates"

    @property
    def template_folders(self) -> list[Path]:
        return [self.templates, BUNDLED / "templates"]

    @property
    def boards_file(self) -> Path:
        """The list of the checkouts whose boards are known by name."""
        return self.root / _BOARDS_FILE

    @property
    def hosts_file(self) -> Path:
        """The names and settings of the hosts that `--on` may use."""
        return self.root / _HOSTS_FILE

    @property
    def clones(self) -> Path:
        return self.root / "checkouts"
