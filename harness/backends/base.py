"""What the renderer and the tuner need to know about a backend."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import BaseModel, ConfigDict

from harness.cases import Case
from harness.findings import Finding


class Knobs(BaseModel):
    """One field a knob, each with a default and a docstring for the schema and the manual."""

    model_config = ConfigDict(extra="forbid", frozen=True, use_attribute_docstrings=True)


K = TypeVar("K", bound=Knobs)


@dataclass(frozen=True)
class Refusal:
    """A pin that cannot be honoured exactly."""

    knob: str
    reason: str
    nearest: Sequence[Any] = ()
    """The closest values of that knob that would do."""


class Backend(ABC, Generic[K]):
    """A template that defines `function(data, *, setting, ...)`, and the rules for its knobs.

    A submission's table binds `settings` to that function, one row a shape. The methods that
    take `used` get every distinct set of knobs in the file, so that they can leave out what no
    shape needs.
    """

    name: str
    problem: str
    knobs: type[K]
    gpus: tuple[str, ...] = ("MI355X",)
    """The values of a variant's `gpu` that the backend runs on."""
    changes_process: bool = False
    """Whether its files change state outside themselves, so that two cannot share a process."""

    @property
    def function(self) -> str:
        return self.name.replace("-", "_")

    def refusals(self, knobs: K, shape: Case) -> Iterator[Refusal]:
        """Why these knobs cannot be honoured on a listed shape."""
        return iter(())

    def remarks(self, knobs: K, shape: Case) -> Iterator[Finding]:
        """What is honoured but worth knowing, such as a flag that has no effect."""
        return iter(())

    def on_gpu(self, knobs: K, gpu: str) -> K:
        """The knobs that are rendered for this GPU: without those that only another one has."""
        return knobs

    @abstractmethod
    def settings(self, knobs: K, shape: Case | None) -> dict[str, Any]:
        """Keyword arguments of `function`, as literals. With no shape they must suit any."""

    def built_in_settings(self, used: Sequence[K]) -> set[str]:
        """Settings to leave out of the table, because the template is written for one value."""
        return set()

    @abstractmethod
    def imports(self, used: Sequence[K]) -> list[str]:
        """Import statements, one name each. The frame merges and sorts those of all backends."""

    def templates(self, used: Sequence[K]) -> list[str]:
        """Templates to render, in order. A piece that two backends name appears once."""
        return [f"{self.name}.py.j2"]

    def slots(self, used: Sequence[K], rows: Sequence[tuple[Case, K]]) -> dict[str, Any]:
        """Variables of those templates. `rows` has the listed shapes that use this backend."""
        return {}

    def remedies(self, knobs: K) -> dict[str, str]:
        """What to change for each limit that `check` names, where the backend knows a knob."""
        return {}

    def search_space(self, shape: Case, gpu: str) -> dict[str, list[Any]]:
        """Values worth trying, by knob. `refusals` weeds out their invalid combinations."""
        return {}
