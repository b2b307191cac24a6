"""The worker that holds the right answers. No submission ever runs in it."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from harness import offtarget, trace
from harness.cases import Case, format_spec, shape_of
from harness.evaluate.codes import (
    ALTERS_REFERENCE,
    BREAKS_REFERENCE,
    NOT_SAVED,
    OUT_OF_MEMORY,
    TOO_LARGE,
)
from harness.evaluate.judge import seeds
from harness.evaluate.judge.demand import Demand, estimate
from harness.evaluate.process import outputs
from harness.evaluate.process.interfaces import JobState, JudgeCalls
from harness.evaluate.process.machine import (
    both_shares_of_cores,
    describe_machine,
    local_device,
    memory_size,
)
from harness.evaluate.process.setting import generate, set_up
from harness.evaluate.records import MOST_OPERATIONS, Machine, SeedEffect, Size
from harness.findings import Finding
from harness.forms import Form
from harness.offtarget.compat import pytree
from harness.offtarget.torch import hollow
from harness.offtarget.torch.host_tensors import tensors_in
from harness.problems.base import Draw, Problem
from harness.problems.checks.comparison import rough_error_map
from harness.problems.judgement import Judgement


class Judge(JudgeCalls):
    def __init__(self, problem: Problem, gpu: str, _job_state: JobState) -> None:
        self._problem, self._device = problem, local_device()
        trace.mode = trace.HookSettings(self._device, gpu, observe=False)
        offtarget.install_for_reference()
        set_up(problem)
        self._answers: dict[str, Any] = {}
        self._demands: dict[str, Demand] = {}
        self._seen: dict[str, Case] = {}
        self._last = Judgement([])

    def machine(self) -> Machine:
        return describe_machine(self._device)

    def why_too_large(self, case: Case) -> Finding | None:
        demand = self._demand(case)
        if demand.bytes_held > memory_size(self._device):
            self._answers = {}
        free = memory_size(self._device)
        if demand.bytes_held > free:
            amounts = (
                f"{demand.bytes_held / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
            )
            return OUT_OF_MEMORY(f"the case needs {amounts}.")
        if demand.operations > MOST_OPERATIONS:
            return TOO_LARGE(f"its reference takes {demand.operations / 1e12:,.1f} TFLOP.")
        return None

    def size_of(self, case: Case) -> Size:
        demand = self._demand(case)
        can_draw = demand.to_draw and demand.to_draw.operations < MOST_OPERATIONS / 10
        to_draw = demand.to_draw.bytes_held if demand.to_draw and can_draw else math.inf
        return Size(demand.input_bytes, int(max(0, memory_size(self._device) - to_draw)))

    def effect_of_secret_seed(self, case: Case) -> SeedEffect:
        return seeds.effect_of_secret_seed(case, self._inputs)

    def forms(self, case: Case, with_result: bool = True) -> tuple[Form, Form]:
        with hollow.skipping_large_work():
            data = generate(self._problem, case, self._device, outline=True)
            return Form.of(data), Form.of(
                self._problem.result_outline(data) if with_result else None
            )

    def expect(self, cases: list[Case]) -> None:
        wanted = {format_spec(case): case for case in cases}
        self._answers = {spec: self._answers[spec] for spec in wanted.keys() & self._answers}
        for spec, case in wanted.items():
            if spec not in self._answers:
                draw = self._drawn_ahead(case)
                self._answers[spec] = self._problem.answer(draw, offtarget.has_boards_libraries())

    def judge(self, case: Case, output_file: Path) -> Judgement:
        self._seen.setdefault(format_spec(case), case)
        with both_shares_of_cores(output_file):
            answer = self._answers[format_spec(case)]
            self._last = self._problem.judge(outputs.load(output_file), answer)
        return self._last

    def judge_by_cublas_bits(self, case: Case, output_file: Path) -> Judgement | None:
        from harness.problems.checks import cublas_bits

        a, b = self._inputs(case)[:2]
        return cublas_bits.judge(a, b, outputs.load(output_file))

    def judge_stored(self, case: Case, output_file: Path, tensors: list[int]) -> Judgement:
        output, answer = outputs.load(output_file), self._answers[format_spec(case)]
        stored = [pytree.tree_leaves(output)[index] for index in tensors]
        with both_shares_of_cores(output_file):
            return self._problem.judge_stored(output, stored, answer)

    def judge_as_left(
        self, case: Case, output_file: Path, left_file: Path, error: str | None
    ) -> Judgement:
        problem, untouched = self._problem, self._last
        left = None if error else outputs.load(left_file)
        draw = None if problem.is_listed(case) else partial(self._inputs, case)
        answer = self._answers[format_spec(case)]
        altered = problem.judge_as_left(outputs.load(output_file), answer, left, draw)
        if altered and error:
            return Judgement([BREAKS_REFERENCE(f"after it, the reference raised {error}")])
        if not altered or bool(altered.findings) == bool(untouched.findings):
            return untouched
        if untouched.findings:
            finding = ALTERS_REFERENCE(
                f"it matches the reference as it left it, but {_share(untouched)} of its "
                "outputs miss an untouched reference."
            )
            return replace(untouched, findings=[finding])
        finding = BREAKS_REFERENCE(
            f"its output is right, but {_share(altered)} of it misses the reference in "
            "the state that it left, which is the one that the board compares with."
        )
        return replace(altered, findings=[finding])

    def explain(self, case: Case, output_file: Path) -> Judgement:
        answer, draw = self._answers[format_spec(case)], partial(self._inputs, case)
        cause = self._problem.explain(
            outputs.load(output_file), answer, draw, self._earlier_inputs(case)
        )
        return Judgement([cause] if cause else [])

    def save(
        self, case: Case, output_file: Path | None, folder: Path, most_bytes: int | None
    ) -> Judgement:
        data = self._inputs(case)
        if most_bytes and (size := sum(x.nbytes for x in tensors_in(data))) > most_bytes:
            return Judgement([NOT_SAVED(f"it is not wrong, and its inputs take {size >> 20} MiB.")])
        outputs.save_for_user(data, folder / "inputs.pt")
        outputs.save_for_user(reference := self._problem.reference(data), folder / "reference.pt")
        if not output_file:
            return Judgement([])
        outputs.save_for_user(output := outputs.load(output_file), folder / "output.pt")
        self.expect([case])
        judgement = self._problem.judge(output, self._answers[format_spec(case)])
        errors = judgement.findings and (judgement.error_map or rough_error_map(output, reference))
        return Judgement([], error_map=errors or None)

    def _demand(self, case: Case) -> Demand:
        shape = format_spec(shape_of(case))
        if known := self._problem.memory_needed(case):
            return Demand(known)
        if shape not in self._demands:
            self._demands[shape] = estimate(self._problem, partial(self._inputs, case))
        return self._demands[shape]

    def _drawn_ahead(self, case: Case) -> Draw:
        """Make the first draw now, while the runner works, if a CPU has room for both."""
        demand = self._demand(case)
        has_room = demand.input_bytes and demand.bytes_held < memory_size(self._device)
        ahead = [self._inputs(case)] if has_room else []
        return lambda: ahead.pop() if ahead else self._inputs(case)

    def _inputs(self, case: Case) -> Any:
        return generate(self._problem, case, self._device)

    def _earlier_inputs(self, case: Case) -> Iterator[Any]:
        """Yield the inputs of other cases, those that agree with this one in most keys first."""
        others = [seen for seen in self._seen.values() if seen != case]
        others.sort(key=lambda seen: sum(seen[key] != case[key] for key in case))
        for seen in others:
            if self._problem.memory_needed(seen) < memory_size(self._device):
                yield self._inputs(seen)


def _share(judgement: Judgement) -> str:
    mismatched, total = judgement.mismatched, judgement.total
    return f"{mismatched / total:.1%}" if mismatched and total else "some"
