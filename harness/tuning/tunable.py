"""All that the tuner knows of the file that it tunes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from harness.cases import Case
from harness.problems.base import Problem
from harness.results.runs import Run
from harness.targets import Target

Settings = dict[str, Any]
"""Values by knob."""
Changes = Sequence[tuple[Case, Settings]]
"""What differs from the start, shape by shape. An empty shape stands for every shape."""


@dataclass(frozen=True)
class Axis:
    """One knob on one shape, with the values to try."""

    knob: str
    shape: Case
    """The shape that it is set for. It lacks the keys by which the knob cannot differ, and so
    is empty for a knob that all shapes share."""
    values: list[Any]
    start: Any


class Tunable(ABC):
    """A submission with knobs. A method that takes changes raises `UsageError` for invalid ones."""

    name: str
    problem: Problem
    gpu: str
    changes_process: bool
    """Whether its sources change state outside themselves, so that two cannot share a process."""
    is_users_code: bool
    """Whether a user wrote the code, whose knobs may then do what no trace shows."""

    @abstractmethod
    def axes(self, case: Case) -> list[Axis]:
        """The knobs that have more than one value to try on this case."""

    @abstractmethod
    def settings(self, changes: Changes, cases: Sequence[Case]) -> list[Settings]:
        """All that would be in force on each case."""

    @abstractmethod
    def recorded_settings(self, run: Run) -> dict[str, Settings]:
        """What was in force in a run, by the shape's spec. Empty for a run of other code."""

    @abstractmethod
    def source(self, changes: Changes) -> bytes:
        """The submission with these changes."""

    @abstractmethod
    def target(self, changes: Changes, out: Path, notes: str) -> Target:
        """What `write` would give, in memory, to be run and recorded. No changes give the start."""

    @abstractmethod
    def write(self, changes: Changes, out: Path, notes: str, numbered: bool = False) -> Path:
        """Save the result as `out`, with a number if asked for or if that name is taken."""

    @abstractmethod
    def on_gpu(self, gpu: str) -> Self:
        """The same, written for another GPU."""
