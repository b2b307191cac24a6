"""The `task`, `utils` and `reference` modules that a submission to a built-in board can import."""

from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any, TypeVar

import torch

from harness import trace
from harness.evaluate.codes import MISSING_MODULE
from harness.offtarget.callers import Caller, passes_calls_on, who_asks
from harness.problems.base import BuiltInProblem
from harness.problems.checks.comparison import compare

passes_calls_on(__file__)


class _PartOfTheBoards(ModuleType):
    def __getattr__(self, name: str) -> Any:
        if who_asks() is Caller.SUBMISSION and not name.startswith("__"):
            trace.report(MISSING_MODULE(f"Kettle's copy of {self.__name__}.py has no {name}."))
        raise AttributeError(f"module '{self.__name__}' has no attribute '{name}'")


def board_modules(problem: BuiltInProblem) -> dict[str, ModuleType]:
    types = {name: TypeVar(name) for name in ("input_t", "output_t")}
    tolerance = {"rtol": problem.tolerance, "atol": problem.tolerance}
    utils = {
        "set_seed": lambda seed=42: torch.manual_seed(seed),
        "get_device": lambda use_cuda=True: torch.device("cuda" if use_cuda else "cpu"),
        "verbose_allclose": _verbose_allclose,
        "match_reference": _match_reference,
        "make_match_reference": _make_match_reference,
    }

    def generate_input(*values: int, **named: int) -> Any:
        case = dict(zip(problem.cases[0], values, strict=False)) | named
        return problem.generate(case, trace.mode.device)

    reference = {
        "generate_input": generate_input,
        "ref_kernel": problem.board_reference,
        "check_implementation": _make_match_reference(problem.board_reference, **tolerance),
    }
    return {
        "task": _filled(ModuleType("task"), types | {"TestSpec": problem.test_spec()}),
        "utils": _filled(_PartOfTheBoards("utils"), utils),
        "reference": _filled(_PartOfTheBoards("reference"), reference | types),
    }


def _filled(module: ModuleType, names: dict[str, Any]) -> ModuleType:
    vars(module).update(names)
    return module


def _verbose_allclose(
    received: Any, expected: Any, rtol: float = 1e-5, atol: float = 1e-8, max_print: int = 5
) -> tuple[bool, list[str]]:
    findings = compare(received.to(expected.dtype), expected, rtol, atol).findings
    return not findings, [finding.message for finding in findings]


def _match_reference(
    data: Any, output: Any, reference: Callable, **limits: Any
) -> tuple[bool, str]:
    is_close, reasons = _verbose_allclose(output, reference(data), **limits)
    return is_close, " ".join(reasons)


def _make_match_reference(reference: Callable, **limits: Any) -> Callable:
    return partial(_match_reference, reference=reference, **limits)
