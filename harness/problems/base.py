"""What Kettle needs to know about a board."""

from __future__ import annotations

import re
import statistics
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypedDict

from harness.cases import Case, format_spec, parse_spec, shape_of
from harness.errors import UsageError, suggest
from harness.problems.judgement import Judgement
from harness.problems.rules import BEHIND_LONG_FLUSH, Rules

if TYPE_CHECKING:
    from harness.findings import Finding


Draw = Callable[[], Any]
"""Makes a case's inputs afresh."""


@dataclass(frozen=True)
class Work:
    """The least that any kernel must do for a case."""

    bytes_moved: float
    operations: float


@dataclass(frozen=True)
class Floor:
    """The least time that any kernel could take on one device."""

    times_ns: list[float]
    """One for each of the problem's benchmarks."""
    kind: Literal["measured", "computed"]
    method: str


class Problem(ABC):
    name: str
    """The leaderboard's name."""
    gpus: tuple[str, ...]
    tests: list[Case]
    benchmarks: list[Case]
    packed_files: int = 0
    """Characters that the board's own files take in the input of a job that GitHub runs."""
    ranking: Literal["geom", "mean", "last"] = "geom"
    stage_timeouts: tuple[int, int, int] = (180, 180, 180)
    """Seconds that the board gives the test, benchmark and ranked stages."""
    description = ""
    deadline = ""
    rules: Rules
    has_unknown_evaluator = False
    floors: Mapping[str, Floor] = {}
    """By device, where we have a better figure than `work` at the published rates."""
    board_imports: tuple[str, ...] = ()
    """Modules that the board has imported before it imports the submission."""
    shape_source: tuple[str, ...] = ()
    """Lines of a submission that bind each of `shape_keys` from `data`. Backends need them."""

    @property
    def address(self) -> str:
        """What `find_problem` takes to give this problem back, from any folder."""
        return self.name

    @property
    def cases(self) -> list[Case]:
        return self.tests + self.benchmarks

    @property
    def ranked(self) -> list[Case]:
        """The benchmarks that the board runs: under `ranking_by: last`, only the last."""
        return self.benchmarks[-1:] if self.ranking == "last" else self.benchmarks

    @property
    def limits(self) -> list[str]:
        """What Kettle cannot check of this board, or only on a GPU."""
        known = {
            self.rules.unsupported or "": self.rules.unsupported,
            "its eval.py is not one that Kettle knows": self.has_unknown_evaluator,
            "own kernels need cuBLAS's bits, which a CPU knows only for the H100": (
                self.rules.needs_cublas_bits
            ),
        }
        return [limit for limit, applies in known.items() if applies]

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
        if missing := [key for key in self._required_keys if key not in case]:
            raise UsageError(
                f"the case '{format_spec(shape_of(case))}' lacks {', '.join(missing)}, and is no "
                "part of a listed case."
            )
        case = {key: case[key] for key in keys if key in case}
        if reason := self.why_invalid(case):
            raise UsageError(f"the case '{format_spec(case)}' is invalid: {reason}.")
        return case

    def chosen_cases(self, specs: Iterable[str | int] | None) -> list[Case] | None:
        """Read the cases that a user asks for. None stands for the listed ones.

        Each is written out, or picks listed ones by its number or by some of its keys.
        """
        specs = [specs] if isinstance(specs, str | int) else specs or ()
        return [case for spec in specs for case in self._cases_meant(str(spec))] or None

    def number_of(self, case: Case) -> int | None:
        """Return a listed case's number: the tests count from 1, and the benchmarks follow."""
        return self.cases.index(case) + 1 if case in self.cases else None

    def _cases_meant(self, spec: str) -> list[Case]:
        if re.fullmatch(r"\s*[+-]?\d{1,9}\s*", spec):
            if not 1 <= int(spec) <= len(self.cases):
                raise UsageError(f"{self.name} has cases 1 to {len(self.cases)}, and no {spec}.")
            return [self.cases[int(spec) - 1]]
        given = parse_spec(spec)
        lacks_keys = any(key not in given for key in self._required_keys if key != "seed")
        listed = [case for case in self.cases if all(case.get(k) == v for k, v in given.items())]
        return listed if lacks_keys and listed else [self.checked_case(given)]

    @property
    def _required_keys(self) -> list[str]:
        return [key for key in self.cases[0] if all(key in listed for listed in self.cases)]

    def why_invalid(self, case: Case) -> str | None:
        return None

    def work(self, case: Case) -> Work | None:
        return None

    def memory_needed(self, case: Case) -> int:
        """Return the bytes that an evaluation holds at its peak, or 0 if that is not known."""
        return 0

    def results_held(self) -> int:
        """Return how many times the result's size a check needs, beside the reference's work."""
        return 10

    def smaller_case(self, case: Case) -> Case | None:
        """Return a case to try instead, if Triton's interpreter would need hours for this one."""
        return None

    def set_up(self, folder: Path) -> list[Path]:
        """Put the board's own files into a worker's folder, and return them."""
        return []

    @abstractmethod
    def generate(self, case: Case, device: str) -> Any:
        """The argument of `custom_kernel`: the same for the same case and device."""

    def outline(self, case: Case, device: str) -> Any:
        """Like `generate`, for when no kernel will run: large tensors may hold anything."""
        return self.generate(case, device)

    def result_outline(self, data: Any) -> Any:
        """Return something of the result's form, cheaply. None if that is not known."""
        return None

    @abstractmethod
    def reference(self, data: Any) -> Any:
        """Compute the right result."""

    @abstractmethod
    def wrong_form(self, output: Any, outline: Any) -> str | None:
        """Say why the board would refuse an output whatever its values, if it would."""

    @abstractmethod
    def answer(self, draw: Draw, has_libraries: bool) -> Any:
        """Work out, ahead of the call, what `judge` needs. `draw` makes the case's inputs.

        `has_libraries` says that the board's own libraries are here, and no stand-ins.
        """

    @abstractmethod
    def judge(self, output: Any, answer: Any) -> Judgement:
        """Say whether the board would accept this output."""

    def judge_stored(self, output: Any, stored: Sequence[Any], answer: Any) -> Judgement:
        """Judge only what has been set in `stored`, which are tensors of the output.

        A problem that can judge only whole outputs finds nothing.
        """
        return Judgement([])

    def explain(
        self, output: Any, answer: Any, draw: Draw, earlier: Iterable[Any]
    ) -> Finding | None:
        """Name the mistake behind a wrong output. `earlier` has the inputs of previous calls."""
        return None

    @abstractmethod
    def complaint(self, data: Any, output: Any) -> str | None:
        """Run the board's own check and nothing else. Return why it refuses, if it does."""

    @abstractmethod
    def as_left(self, data: Any, output: Callable[[], Any]) -> Any:
        """In the runner: do the board's part in the state that the submission left behind."""

    @abstractmethod
    def judge_as_left(
        self, output: Any, answer: Any, left: Any, draw: Draw | None
    ) -> Judgement | None:
        """Judge by what `as_left` gave, which is None if it raised. None if nothing was altered.

        `draw` is given for a case that the board does not list.
        """


class BuiltInProblem(Problem):
    """A board with a reference of our own in plain torch. Its result may be any nest of tensors."""

    rules = Rules(BEHIND_LONG_FLUSH, passes_buffers=False)
    tolerance: float
    """Both rtol and atol."""

    def why_invalid(self, case: Case) -> str | None:
        for key, value in case.items():
            lowest = 0 if key == "seed" else 1
            if type(value) is not int or not lowest <= value < 2**63:
                return f"{key} must be a whole number from {lowest} to 2^63 - 1"
        return None

    def test_spec(self) -> type:
        """The `TestSpec` of the board's task.py."""
        return TypedDict("TestSpec", dict.fromkeys(self.cases[0], int))  # type: ignore[operator]

    def wrong_form(self, output: Any, outline: Any) -> str | None:
        from harness.problems.checks.comparison import wrong_form

        return wrong_form(output, outline)

    def answer(self, draw: Draw, has_libraries: bool) -> Any:
        return (self.board_reference if has_libraries else self.reference)(draw())

    def judge(self, output: Any, answer: Any) -> Judgement:
        from harness.problems.checks.comparison import compare

        return compare(output, answer, self.tolerance, self.tolerance)

    def explain(
        self, output: Any, answer: Any, draw: Draw, earlier: Iterable[Any]
    ) -> Finding | None:
        from harness.problems.checks.causes import likely_cause

        return likely_cause(self, draw(), earlier, output, answer)

    def complaint(self, data: Any, output: Any) -> str | None:
        findings = self.judge(output, self.board_reference(data)).findings
        return findings[0].message if findings else None

    def as_left(self, data: Any, output: Callable[[], Any]) -> Any:
        return self.board_reference(data)

    def judge_as_left(
        self, output: Any, answer: Any, left: Any, draw: Draw | None
    ) -> Judgement | None:
        is_untouched = not self.judge(left, answer).findings
        return None if is_untouched or self._is_boards_own(left, draw) else self.judge(output, left)

    def _is_boards_own(self, left: Any, draw: Draw | None) -> bool:
        """Whether the untouched library gives this too, as it may on a shape of the user's."""
        from harness.problems.checks.comparison import without_nan

        if not draw:
            return False
        clean = None
        with suppress(Exception):
            clean = self.board_reference(draw())
        if clean is None or left is None:
            return clean is left
        return not self.judge(without_nan(left), without_nan(clean)).findings

    def board_reference(self, data: Any) -> Any:
        """Compute the result as the board does, through its libraries."""
        return self.reference(data)

    def suspects(self, data: Any) -> Iterator[tuple[str, Any]]:
        """Yield the usual mistakes, each with the result that it would give."""
        return iter(())
