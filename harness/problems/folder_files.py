"""Read a problem folder's task.yml, and the competition file that names its board."""

from datetime import date
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, Field, ValidationError

from harness.cases import Case
from harness.errors import Location, UsageError, suggest

_SUBMISSION = "@SUBMISSION@"


class _File(BaseModel):
    name: str = Field(pattern=r"^[\w][\w.-]*$")
    source: str


class Task(BaseModel, extra="forbid"):
    """The keys that the leaderboard's server takes. It refuses any other, and so do we."""

    files: list[_File]
    lang: Literal["py"] = "py"
    description: str = ""
    tests: list[Case] = []
    benchmarks: list[Case] = Field(min_length=1)
    ranking_by: Literal["geom", "mean", "last"] = "last"
    gpus: list[str] = []
    multi_gpu: bool = False
    test_timeout: int = 180
    benchmark_timeout: int = 180
    ranked_timeout: int = 180
    config: Any = None
    libraries: Any = None
    seed: Any = None
    templates: Any = None

    def sources_in(self, folder: Path) -> dict[str, Path]:
        """Return each file but the submission, by the name that it has on the runner."""
        files = [file for file in self.files if file.source != _SUBMISSION]
        for file in files:
            if not (folder / file.source).is_file():
                raise UsageError(f"{folder / 'task.yml'} names {file.source}, which is missing.")
        return {file.name: folder / file.source for file in files}


class Board(BaseModel):
    directory: str
    name: str
    deadline: str | date = ""
    gpus: list[str] = []


class Competition(BaseModel):
    problems: list[Board] = []


def read_task(folder: Path) -> Task:
    if not (folder / "task.yml").is_file():
        raise UsageError(f"{folder} is not a problem folder: it has no task.yml.")
    return read(folder / "task.yml", Task)


def find_board(folder: Path) -> Board:
    """Return the board's name and GPUs, from a competition file in the two folders above."""
    for root in folder.parents[:2]:
        for path in sorted(root.glob("*.yaml")):
            try:
                boards = read(path, Competition).problems
            except UsageError:
                continue  # some other YAML file
            for board in boards:
                if (root / board.directory).resolve() == folder:
                    return board
    return Board(directory=".", name=folder.name)


Model = TypeVar("Model", bound=BaseModel)


def read(path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate(yaml.safe_load(path.read_bytes()))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{error.problem}.", Location(path, line)) from None
    except yaml.YAMLError as error:
        raise UsageError(f"{path}: {error}") from None
    except ValidationError as error:
        # A misspelt key is the cause of a missing one.
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        key = ".".join(map(str, first["loc"])) or "the file"
        if first["type"] == "extra_forbidden":
            advice = suggest(key, model.model_fields)
            raise UsageError(f"{path}: unknown key '{key}'. {advice}") from None
        raise UsageError(f"{path}: {key}: {first['msg']}.") from None
