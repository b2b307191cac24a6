"""The worker that holds the right answers. No submission ever runs in it."""

import contextlib
import pickle
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from harness import trace
from harness.cases import Case, format_spec
from harness.evaluate.codes import ALTERS_REFERENCE, BREAKS_REFERENCE, MISMATCH, WRONG_FORM
from harness.evaluate.judge.causes import likely_cause
from harness.evaluate.judge.mismatch import compare
from harness.evaluate.process.machine import describe_machine, local_device, memory_size
from harness.evaluate.records import Judgement, Machine
from harness.evaluate.runner.inputs import generate
from harness.offtarget.aiter import hook as aiter_hook
from harness.problems import find_problem
from harness.problems.base import BuiltInProblem
from harness.problems.folder import FolderProblem

_MACHINE_AT_FAULT = re.compile(
    "CUDA|NVIDIA|HIP|MemoryError|ModuleNotFoundError|NotImplementedError"
)


class Judge:
    def __init__(self, problem: str) -> None:
        self._device = local_device()
        self._problem = find_problem(problem)
        self._problem.set_up(Path.cwd())
        trace.mode.device, trace.mode.observe = self._device, False
        aiter_hook.install()
        self._expected: dict[str, torch.Tensor] = {}
        self._seen: dict[str, Case] = {}

    def machine(self) -> Machine:
        return describe_machine(self._device)

    def memory(self) -> int:
        return memory_size(self._device)

    def expect(self, cases: list[Case]) -> None:
        """Work out the answers while the runner is busy. Those of other cases are dropped."""
        known, self._expected = self._expected, {}
        problem = self._problem
        if not isinstance(problem, BuiltInProblem):
            self._inputs(cases[0])  # raises if the problem cannot run here
            return
        reference = problem.reference if aiter_hook.is_stand_in() else problem.board_reference
        for case in cases:
            spec = format_spec(case)
            self._expected[spec] = known[spec] if spec in known else reference(self._inputs(case))

    def judge(self, case: Case, output_file: str) -> Judgement:
        self._seen.setdefault(format_spec(case), case)
        try:
            output = torch.load(output_file, weights_only=True)
        except pickle.UnpicklingError:
            return Judgement([WRONG_FORM("the output holds something other than tensors.")])
        if isinstance(self._problem, FolderProblem):
            return self._ask_the_problem(self._problem, case, output)
        return self._compare(output, self._expected[format_spec(case)])

    def judge_by_board(
        self, case: Case, output_file: str, board_file: str, board_error: str | None
    ) -> Judgement | None:
        """Judge by the reference that ran after the submission. None if that was not altered."""
        expected = self._expected[format_spec(case)]
        board = None if board_error else torch.load(board_file, weights_only=True)
        if not self._compare(board, expected).findings or self._is_boards_own(case, board):
            return None
        if board is None:
            return Judgement([BREAKS_REFERENCE(f"after it, the reference raised {board_error}")])
        output = torch.load(output_file, weights_only=True)
        untouched, altered = self._compare(output, expected), self._compare(output, board)
        if untouched.findings and not altered.findings:
            untouched.findings = [
                ALTERS_REFERENCE(
                    f"it matches the reference as it left it, but {_share(untouched)} of its "
                    "outputs miss an untouched reference."
                )
            ]
        elif altered.findings and not untouched.findings:
            altered.findings = [
                BREAKS_REFERENCE(
                    f"its output is right, but {_share(altered)} of it misses the reference in "
                    "the state that it left, which is the one that the board compares with."
                )
            ]
            return altered
        return untouched

    def explain(self, case: Case, output_file: str) -> Judgement:
        assert isinstance(self._problem, BuiltInProblem)
        output = torch.load(output_file, weights_only=True)
        expected = self._expected[format_spec(case)]
        earlier = self._earlier_inputs(case)
        cause = likely_cause(self._problem, self._inputs(case), earlier, output, expected)
        return Judgement([cause] if cause else [])

    def _inputs(self, case: Case) -> Any:
        return generate(self._problem, case, self._device)

    def _ask_the_problem(self, problem: FolderProblem, case: Case, output: Any) -> Judgement:
        try:
            complaint = problem.complaint(self._inputs(case), output)
        except Exception as error:
            if _MACHINE_AT_FAULT.search(f"{type(error).__name__}: {error}"):
                raise
            complaint = f"the problem's check raised {type(error).__name__}: {error}"
        return Judgement([MISMATCH(complaint)] if complaint else [])

    def _compare(self, output: Any, expected: torch.Tensor) -> Judgement:
        assert isinstance(self._problem, BuiltInProblem)
        return compare(output, expected, self._problem.tolerance)

    def _is_boards_own(self, case: Case, board: torch.Tensor | None) -> bool:
        """On a shape that the board never uses, untouched aiter may itself raise or differ."""
        assert isinstance(self._problem, BuiltInProblem)
        if self._problem.is_listed(case):
            return False
        clean = None
        with contextlib.suppress(Exception):
            clean = self._problem.board_reference(self._inputs(case))
        if clean is None or board is None:
            return clean is board
        return not self._compare(board.nan_to_num(), clean.nan_to_num()).findings

    def _earlier_inputs(self, case: Case) -> Iterator[Any]:
        """Those that agree with this case in the most keys come first."""
        others = [seen for seen in self._seen.values() if seen != case]
        others.sort(key=lambda seen: sum(seen[key] != case[key] for key in case))
        for seen in others:
            if self._problem.memory_needed(seen) < self.memory():
                yield self._inputs(seen)


def _share(judgement: Judgement) -> str:
    mismatched, total = judgement.mismatched, judgement.total
    return f"{mismatched / total:.1%}" if mismatched and total else "all"
