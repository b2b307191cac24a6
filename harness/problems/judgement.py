"""What a problem says of one output."""

from collections.abc import Iterable
from dataclasses import dataclass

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
        return whole
