"""The folder that holds a user's variants, submissions and results."""

from dataclasses import dataclass
from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries templates/ and variants/ inside the package; a checkout has them beside it.
BUNDLED = _PACKAGE / "bundled" if (_PACKAGE / "bundled").is_dir() else _PACKAGE.parent


@dataclass(frozen=True)
class Workspace:
    root: Path = Path()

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
    def template_folders(self) -> list[Path]:
        return [self.root / "templates", BUNDLED / "templates"]
