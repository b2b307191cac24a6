"""The worker that holds the right answers. No submission ever runs in it."""

import contextlib
import pickle
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from harness import offtarget, trace
from harness.cases import Case, format_spec
from harness.evaluate.codes import ALTERS_REFERENCE, BREAKS_REFERENCE, WRONG_FORM
from harness.evaluate.process.interfaces import JobState, JudgeCalls
from harness.evaluate.process.machine import describe_machine, local_device, memory_size
from harness.evaluate.records import Judgement, Machine
from harness.evaluate.runner.inputs import generate
from harness.offtarget.compat import pytree
from harness.problems import find_problem


class Judge(JudgeCalls):
    def __init__(self, problem: str, gpu: str, _job_state: JobState) -> None:
        self._device = local_device()
        trace.mode = trace.HookSettings(self._device, gpu, observe=False)
        offtarget.install_libraries()
        self._problem = find_problem(problem)
        self._problem.set_up(Path.cwd())
        self._answers: dict[str, Any] = {}
        self._seen: dict[str, Case] = {}

    def machine(self) -> Machine:
        return describe_machine(self._device)

    def memory(self) -> int:
        return memory_size(self._device)

    def expect(self, cases: list[Case]) -> None:
        wanted = {format_spec(case): case for case in cases}
        self._answers = {spec: self._answers[spec] for spec in wanted.keys() & self._answers}
        for spec, case in wanted.items():
            if spec not in self._answers:
                self._answers[spec] = self._problem.answer(partial(self._inputs, case))

    def judge(self, case: Case, output_file: Path) -> Judgement:
        self._seen.setdefault(format_spec(case), case)
        try:
            output = _load(output_file)
        except pickle.UnpicklingError:
            return Judgement([WRONG_FORM("the output holds something other than tensors.")])
        return self._problem.judge(output, self._answers[format_spec(case)])

    def judge_by_board(
        self, case: Case, output_file: Path, board_file: Path, board_error: str | None
    ) -> Judgement | None:
        compare, expected = self._problem.judge, self._answers[format_spec(case)]
        board = None if board_error else _load(board_file)
        if not compare(board, expected).findings or self._is_boards_own(case, board):
            return None
        if board is None:
            return Judgement([BREAKS_REFERENCE(f"after it, the reference raised {board_error}")])
        output = _load(output_file)
        untouched, altered = compare(output, expected), compare(output, board)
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

    def explain(self, case: Case, output_file: Path) -> Judgement:
        answer, draw = self._answers[format_spec(case)], partial(self._inputs, case)
        cause = self._problem.explain(_load(output_file), answer, draw, self._earlier_inputs(case))
        return Judgement([cause] if cause else [])

    def _inputs(self, case: Case) -> Any:
        return generate(self._problem, case, self._device)

    def _is_boards_own(self, case: Case, board: Any) -> bool:
        """Whether the untouched reference gives this too, as it may on a shape of the user's."""
        if self._problem.is_listed(case):
            return False
        clean = None
        with contextlib.suppress(Exception):
            clean = self._problem.board_reference(self._inputs(case))
        if clean is None or board is None:
            return clean is board
        both = pytree.tree_map_only(torch.Tensor, torch.nan_to_num, (board, clean))
        return not self._problem.judge(*both).findings

    def _earlier_inputs(self, case: Case) -> Iterator[Any]:
        """Yield the inputs of other cases, those that agree with this one in most keys first."""
        others = [seen for seen in self._seen.values() if seen != case]
        others.sort(key=lambda seen: sum(seen[key] != case[key] for key in case))
        for seen in others:
            if self._problem.memory_needed(seen) < self.memory():
                yield self._inputs(seen)


def _load(file: Path) -> Any:
    return torch.load(file, weights_only=True)


def _share(judgement: Judgement) -> str:
    mismatched, total = judgement.mismatched, judgement.total
    return f"{mismatched / total:.1%}" if mismatched and total else "all"
