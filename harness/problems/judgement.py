"""What a problem says of one output."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from harness.findings import Code, Finding, Severity

WRONG_FORM = Code(
    "wrong-form",
    Severity.ERROR,
    "The output does not have the reference's shape, dtype and device.",
    "Return what the message says. Slice off any padding rows.",
)
MISMATCH = Code(
    "mismatch",
    Severity.ERROR,
    "Some outputs are outside the board's tolerance.",
    "Look at the `likely-cause` beside it, or at where the wrong outputs lie.",
)
LIKELY_CAUSE = Code(
    "likely-cause",
    Severity.NOTE,
    "A known mistake reproduces the wrong output.",
    "Fix that mistake. The message says what the reference does instead.",
)


_MACHINE_AT_FAULT = re.compile(
    "CUDA|NVIDIA|HIP|MemoryError|allocate memory|ModuleNotFoundError|NotImplementedError"
)
_LONGEST_COMPLAINT = 400


@dataclass(frozen=True)
class ErrorMap:
    """An output's errors as a matrix, shrunk to a grid of cells."""

    cells: list[list[float]]
    """The worst error in each, as a multiple of `limit`. Infinite where the output is NaN."""
    shape: tuple[int, int]
    cell_shape: tuple[int, int]
    rows: str
    columns: str
    """What the rows and the columns of the matrix stand for."""
    limit: str


@dataclass
class Judgement:
    """The judge's account of one output."""

    findings: list[Finding]
    mismatched: int | None = None
    total: int | None = None
    max_error: float | None = None
    is_near: bool = False
    """It is wrong by no more than another order of summation could make it."""
    is_far: bool = False
    """It is wrong by more than any other way of rounding could mend."""
    tolerance_used: float | None = None
    """The largest error as a share of what is allowed. None if nothing is, or that is unknown."""
    error_map: ErrorMap | None = None
    """Of the first tensor that is wrong."""

    @classmethod
    def of_all(cls, parts: Iterable["Judgement"]) -> "Judgement":
        """Add up the judgements of an output's tensors."""
        whole = cls([], 0, 0, 0.0)
        for part in parts:
            whole.findings += part.findings
            whole.is_far |= part.is_far
            whole.mismatched = (whole.mismatched or 0) + (part.mismatched or 0)
            whole.total = (whole.total or 0) + (part.total or 0)
            whole.max_error = max(whole.max_error or 0, part.max_error or 0)
            whole.error_map = whole.error_map or part.error_map
            if part.tolerance_used is not None:
                whole.tolerance_used = max(whole.tolerance_used or 0, part.tolerance_used)
        return whole


def complaint_of(check: Callable[[Any, Any], Any], data: Any, output: Any) -> str | None:
    """Return why a board's `check_implementation` refuses the output, if it does."""
    try:
        answer = check(data, output)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        if _MACHINE_AT_FAULT.search(cause):
            raise
        return f"the problem's check raised {cause}"
    # Older problems give only a text, which is empty on success.
    passed, message = answer if isinstance(answer, tuple) else (not answer, answer)
    if passed:
        return None
    return str(message)[:_LONGEST_COMPLAINT] or "the problem's check refused the output."
