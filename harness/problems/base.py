"""What Kettle needs to know about a board."""

from __future__ import annotations

import statistics
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, TypedDict, TypeVar

from harness.cases import Case, format_spec, shape_of
from harness.errors import UsageError, suggest

if TYPE_CHECKING:
    from torch import Tensor


class Problem(ABC):
    name: str
    """The leaderboard's name."""
    gpus: tuple[str, ...]
    tests: list[Case]
    benchmarks: list[Case]
    ranking: Literal["geom", "mean", "last"] = "geom"
    stage_timeouts: tuple[int, int, int] = (180, 180, 180)
    """Seconds that the board gives the test, benchmark and ranked stages."""

    @property
    def address(self) -> str:
        """What `find_problem` takes to give this problem back, from any folder."""
        return self.name

    @property
    def cases(self) -> list[Case]:
        return self.tests + self.benchmarks

    @property
    def shape_keys(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(key for case in self.cases for key in shape_of(case)))

    def is_listed(self, case: Case) -> bool:
        return shape_of(case) in map(shape_of, self.cases)

    def score(self, times: Sequence[float]) -> float:
        """The board's score for one time per benchmark case."""
        if self.ranking == "last":
            return times[-1]
        return (statistics.fmean if self.ranking == "mean" else statistics.geometric_mean)(times)

    def checked_case(self, case: Case) -> Case:
        """A user's case with its keys in the board's order, or a `UsageError`."""
        keys = tuple(dict.fromkeys(key for listed in self.cases for key in listed))
        for key in case:
            if key not in keys:
                raise UsageError(f"{self.name} has no case key '{key}'. {suggest(key, keys)}")
        case = {"seed": 1, **case} if "seed" in keys else case
        required = [key for key in keys if all(key in listed for listed in self.cases)]
        if missing := [key for key in required if key not in case]:
            raise UsageError(f"the case '{format_spec(case)}' lacks {', '.join(missing)}.")
        case = {key: case[key] for key in keys if key in case}
        if reason := self.why_invalid(case):
            raise UsageError(f"the case '{format_spec(case)}' is invalid: {reason}.")
        return case

    def why_invalid(self, case: Case) -> str | None:
        return None

    def memory_needed(self, case: Case) -> int:
        """Bytes that an evaluation of the case holds at its peak, over both workers."""
        return 0

    def smaller_case(self, case: Case) -> Case | None:
        """If Triton's interpreter would need hours for this case, one to try instead."""
        return None

    @abstractmethod
    def set_up(self, folder: Path) -> None:
        """In a worker: make `task` and the like importable. `folder` is first on its path."""

    @abstractmethod
    def generate(self, case: Case, device: str) -> Any:
        """The argument of `custom_kernel`: the same for the same case and device."""

    def outline(self, case: Case, device: str) -> Any:
        """Like `generate`, for when no kernel will run: large tensors may hold anything."""
        return self.generate(case, device)


class BuiltInProblem(Problem):
    """A board whose result is one tensor, with a reference of our own in plain torch."""

    tolerance: float
    """Both rtol and atol."""
    shape_source: tuple[str, ...]
    """Lines of a submission that bind each of `shape_keys` from `data`."""
    board_imports: tuple[str, ...] = ()
    """aiter modules that the board has imported before it imports the submission."""
    clones_inputs: bool = True
    """False if the board's reference reads the very tensors that the submission was given."""

    def why_invalid(self, case: Case) -> str | None:
        for key, value in case.items():
            lowest = 0 if key == "seed" else 1
            if type(value) is not int or not lowest <= value < 2**63:
                return f"{key} must be a whole number from {lowest} to 2^63 - 1"
        return None

    def set_up(self, folder: Path) -> None:
        task = ModuleType("task")
        vars(task).update(
            input_t=TypeVar("input_t"),
            output_t=TypeVar("output_t"),
            TestSpec=self.test_spec(),
        )
        sys.modules["task"] = task

    def test_spec(self) -> type:
        """The `TestSpec` of the board's task.py."""
        return TypedDict("TestSpec", dict.fromkeys(self.cases[0], int))  # type: ignore[operator]

    @abstractmethod
    def reference(self, data: Any) -> Tensor:
        """The right result, in plain torch."""

    @abstractmethod
    def board_reference(self, data: Any) -> Tensor:
        """The result as the board computes it: through aiter, in this process's state."""

    def suspects(self, data: Any) -> Iterator[tuple[str, Tensor]]:
        """Usual mistakes, each with the result that it would give, to explain a mismatch."""
        return iter(())
