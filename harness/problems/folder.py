"""Any GPU MODE board, from its own folder: task.yml, reference.py and the files that they name."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

from harness.cases import Case
from harness.errors import UsageError
from harness.gpus import GPUS
from harness.problems import rules
from harness.problems.base import Draw, Problem
from harness.problems.folder_files import find_board, read_task
from harness.problems.judgement import Judgement, complaint_of
from harness.runners import packed_size

_DEFAULT_GPU = "H100"


class FolderProblem(Problem):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        task, board = read_task(folder), find_board(folder)
        self.files = task.sources_in(folder)
        """By its name on the runner, where each of the board's files is here."""
        if "reference.py" not in self.files:
            raise UsageError(f"{folder / 'task.yml'} lists no reference.py under `files`.")
        self.name, self.description = board.name, task.description
        self.deadline = str(board.deadline)
        gpus = board.gpus or task.gpus or [_DEFAULT_GPU]
        self.gpus = tuple(sorted(gpus, key=lambda gpu: gpu not in GPUS))
        self.tests, self.benchmarks, self.ranking = task.tests, task.benchmarks, task.ranking_by
        self.stage_timeouts = (task.test_timeout, task.benchmark_timeout, task.ranked_timeout)

        texts = [path.read_text("utf-8", "replace") for path in self.files.values()]
        self.packed_files = packed_size([texts, str(self.cases)])

        evaluator = self.files.get("eval.py")
        known = evaluator and rules.EVALUATORS.get(rules.fingerprint(evaluator.read_bytes()))
        self.has_unknown_evaluator = bool(evaluator and not known)
        self.rules = known or rules.UNKNOWN_EVALUATOR
        self.rules = replace(
            self.rules,
            needs_cublas_bits=self.name in rules.NEED_CUBLAS_BITS,
            unsupported=rules.SEVERAL_GPUS if task.multi_gpu else self.rules.unsupported,
        )

    @property
    def address(self) -> str:
        return str(self.folder)

    def why_invalid(self, case: Case) -> str | None:
        for key, value in case.items():
            examples = [listed[key] for listed in self.cases if key in listed]
            if _kind_of(value) not in map(_kind_of, examples):
                return f"{key} takes values such as {examples[0]}"
        return None

    def set_up(self, folder: Path) -> list[Path]:
        """Lay the files out flat, as the board does."""
        return [shutil.copyfile(source, folder / name) for name, source in self.files.items()]

    def generate(self, case: Case, device: str) -> Any:
        arguments = {key: _as_the_board_reads(value) for key, value in case.items()}
        return _reference().generate_input(**arguments)

    def reference(self, data: Any) -> Any:
        return _reference().ref_kernel(data)

    def result_outline(self, data: Any) -> Any:
        return self.reference(data)

    def wrong_form(self, output: Any, outline: Any) -> str | None:
        from harness.problems.checks import own_check

        return own_check.wrong_shapes(output, outline)

    def answer(self, draw: Draw, has_libraries: bool) -> Draw:
        return draw  # the board's check computes its own reference

    def judge(self, output: Any, answer: Draw) -> Judgement:
        from harness.problems.checks import own_check

        return own_check.judge(_reference().check_implementation, answer(), output)

    def judge_stored(self, output: Any, stored: Sequence[Any], answer: Draw) -> Judgement:
        from harness.problems.checks import own_check

        return own_check.judge_stored(_reference().check_implementation, answer(), output, stored)

    def results_held(self) -> int:
        from harness.problems.checks import own_check

        is_lean = own_check.compares_in_pieces(_reference().check_implementation)
        return 2 if is_lean else super().results_held()

    def complaint(self, data: Any, output: Any) -> str | None:
        return complaint_of(_reference().check_implementation, data, output)

    def as_left(self, data: Any, output: Callable[[], Any]) -> bool:
        from harness.problems.checks import own_check

        with own_check.in_pieces(_reference().check_implementation):
            return not self.complaint(data, output())

    def judge_as_left(self, output: Any, answer: Draw, left: bool, draw: Draw | None) -> Judgement:
        from harness.problems.checks import own_check

        return own_check.verdict_only(left)


def _reference() -> ModuleType:
    # This runs between timed samples, where the import machinery would chill the caches.
    return sys.modules.get("reference") or import_module("reference")


def _kind_of(value: Any) -> type:
    return type(_as_the_board_reads(value))


def _as_the_board_reads(value: Any) -> Any:
    """Convert a case's value as its trip through a text file does: `False` arrives as a word."""
    if isinstance(value, list | tuple):
        return tuple(value)
    return str(value) if isinstance(value, bool) else value
