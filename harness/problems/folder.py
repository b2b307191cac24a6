"""Any GPU MODE board, from its own folder: task.yml, reference.py and the files that they name."""

import re
import shutil
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, Literal, TypeVar

import yaml
from pydantic import BaseModel, Field, ValidationError

from harness.cases import Case
from harness.errors import Location, UsageError
from harness.evaluate.codes import MISMATCH
from harness.evaluate.records import Judgement
from harness.gpus import GPUS
from harness.preflight.size import packed_size
from harness.problems.base import Problem, Rules

_SUBMISSION = "@SUBMISSION@"
_DEFAULT_GPU = "H100"
_MACHINE_AT_FAULT = re.compile(
    "CUDA|NVIDIA|HIP|MemoryError|ModuleNotFoundError|NotImplementedError"
)


class _File(BaseModel):
    name: str = Field(pattern=r"^[\w][\w.-]*$")
    source: str


class _Task(BaseModel):
    files: list[_File]
    lang: Literal["py"] = "py"
    tests: list[Case] = []
    benchmarks: list[Case] = Field(min_length=1)
    ranking_by: Literal["geom", "mean", "last"] = "last"
    gpus: list[str] = []
    multi_gpu: bool = False
    test_timeout: int = 180
    benchmark_timeout: int = 180
    ranked_timeout: int = 180


class _Board(BaseModel):
    directory: str
    name: str
    gpus: list[str] = []


class _Competition(BaseModel):
    problems: list[_Board] = []


class FolderProblem(Problem):
    rules = Rules(passes_buffers=True)

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if not (folder / "task.yml").is_file():
            raise UsageError(f"{folder} is not a problem folder: it has no task.yml.")
        self._task = task = _read(folder / "task.yml", _Task)
        for file in self._files():
            if not (folder / file.source).is_file():
                raise UsageError(f"{folder / 'task.yml'} names {file.source}, which is missing.")
        if "reference.py" not in [file.name for file in self._files()]:
            raise UsageError(f"{folder / 'task.yml'} lists no reference.py under `files`.")
        board = _find_board(folder)
        self.name = board.name
        gpus = board.gpus or task.gpus or [_DEFAULT_GPU]
        self.gpus = tuple(sorted(gpus, key=lambda gpu: gpu not in GPUS))
        self.tests, self.benchmarks, self.ranking = task.tests, task.benchmarks, task.ranking_by
        self.stage_timeouts = (task.test_timeout, task.benchmark_timeout, task.ranked_timeout)
        files = [(folder / file.source).read_text("utf-8", "replace") for file in self._files()]
        self.packed_files = packed_size([files, str(self.cases)])

    @property
    def address(self) -> str:
        return str(self.folder)

    def set_up(self, folder: Path) -> None:
        """Lay the files out flat, as the board does."""
        if self._task.multi_gpu:
            raise NotImplementedError("this problem needs several GPUs, and Kettle uses one")
        for file in self._files():
            shutil.copyfile(self.folder / file.source, folder / file.name)
        import_module("reference")

    def generate(self, case: Case, device: str) -> Any:
        return import_module("reference").generate_input(**case)

    def answer(self, draw: Callable[[], Any]) -> Callable[[], Any]:
        draw()  # raises if the problem cannot run here
        return draw

    def judge(self, output: Any, answer: Callable[[], Any]) -> Judgement:
        try:
            complaint = self._complaint(answer(), output)
        except Exception as error:
            if _MACHINE_AT_FAULT.search(f"{type(error).__name__}: {error}"):
                raise
            complaint = f"the problem's check raised {type(error).__name__}: {error}"
        return Judgement([MISMATCH(complaint)] if complaint else [])

    def _complaint(self, data: Any, output: Any) -> str | None:
        """Why the problem's own check refuses the output, if it does."""
        answer = import_module("reference").check_implementation(data, output)
        if isinstance(answer, str):  # older problems give a text that is empty on success
            return answer or None
        passed, message = answer
        return None if passed else str(message) or "the problem's check refused the output."

    def _files(self) -> list[_File]:
        return [file for file in self._task.files if file.source != _SUBMISSION]


def _find_board(folder: Path) -> _Board:
    """Return the board's name and GPUs, from a competition file in the two folders above."""
    for root in folder.parents[:2]:
        for path in sorted(root.glob("*.yaml")):
            try:
                boards = _read(path, _Competition).problems
            except UsageError:
                continue  # some other YAML file
            for board in boards:
                if (root / board.directory).resolve() == folder:
                    return board
    return _Board(directory=".", name=folder.name)


Model = TypeVar("Model", bound=BaseModel)


def _read(path: Path, model: type[Model]) -> Model:
    try:
        return model.model_validate(yaml.safe_load(path.read_bytes()))
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UsageError(f"{error.problem}.", Location(path, line)) from None
    except yaml.YAMLError as error:
        raise UsageError(f"{path}: {error}") from None
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "the file"
        raise UsageError(f"{path}: {key}: {first['msg']}.") from None
