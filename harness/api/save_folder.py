"""The folder of `eval --save`, which has one of its own for each case."""

import re
from pathlib import Path

from harness.cases import Case
from harness.errors import UsageError
from harness.evaluate.records import CaseResult
from harness.evaluate.saving import FILES
from harness.problems.base import Problem

PRINTED, _PICTURE = "printed.txt", "errors.png"
_CASE_FOLDER = re.compile(r"(case|own)-\d+")


class SaveFolder:
    def __init__(self, path: Path, problem: Problem, cases: list[Case]) -> None:
        """Make the folder, and clear it of an earlier run's files, which would pass for new.

        `cases` are those that will run, in their order.
        """
        self._folders: list[Path] = []
        for position, case in enumerate(cases, 1):
            listed = path / f"case-{problem.number_of(case)}"
            is_own = not problem.number_of(case) or listed in self._folders
            self._folders.append(path / f"own-{position}" if is_own else listed)
        try:
            path.mkdir(parents=True, exist_ok=True)
            for old in path.iterdir():
                if _CASE_FOLDER.fullmatch(old.name) and (old / "case.txt").is_file():
                    _clear(old)
        except OSError as error:
            raise UsageError(f"cannot save into {path}: {error.strerror}.") from None

    def add_piece(self, index: int, name: str, piece: bytes) -> None:
        if name not in FILES:
            raise ValueError(f"the host sent a file named {name!r}")
        with (self._folder_of(index) / name).open("ab") as file:
            file.write(piece)

    def finish(self, results: list[CaseResult]) -> list[Path]:
        """Add what was printed and the pictures, and return the cases' folders."""
        folders = []
        for index, result in enumerate(results):
            folder = self._folder_of(index)
            if not (case_file := folder / "case.txt").exists():
                case_file.write_text(f"{result.spec}\n")
            if result.printed:
                (folder / PRINTED).write_text(result.printed, "utf-8", "replace")
            if result.error_map:
                from harness.report.errors import picture_of  # matplotlib takes a second

                title = case_file.read_text("utf-8").strip()
                (folder / _PICTURE).write_bytes(picture_of(result.error_map, title))
            folders.append(folder)
        return folders

    def _folder_of(self, index: int) -> Path:
        self._folders[index].mkdir(exist_ok=True)
        return self._folders[index]


def _clear(folder: Path) -> None:
    """Remove only what Kettle writes. A user's own files there stay."""
    for name in (*FILES, PRINTED, _PICTURE):
        (folder / name).unlink(missing_ok=True)
    if not any(folder.iterdir()):
        folder.rmdir()
