"""Settings of fused_moe that look as if they matter and do not."""

import os

from harness import trace
from harness.findings import Code, Severity

DEAD_FLAG = Code(
    "aiter-dead-flag",
    Severity.NOTE,
    "A flag or argument of aiter's fused_moe changes nothing at the leaderboard's commit.",
    "Remove it. A time that moves with it is noise.",
)

SORTER_FLAG = "AITER_USE_OPUS_MOE_SORTING"


def report_dead(flag: str, reason: str) -> None:
    trace.report(DEAD_FLAG(f"{flag} has no effect: {reason}."))


def report_dead_environment(sorter_flag_at_import: str | None, split_in_use: int) -> None:
    if "AITER_USE_NT" in os.environ:
        report_dead("AITER_USE_NT", "none of aiter's fp4 kernels reads it")
    if os.environ.get(SORTER_FLAG) != sorter_flag_at_import:
        report_dead(
            SORTER_FLAG,
            "the board imports aiter, which reads it, before the submission. "
            "Only aiter.fused_moe._USE_OPUS_MOE_SORTING chooses the sorter after that",
        )
    if os.environ.get("AITER_KSPLIT", "0") not in ("0", str(split_in_use)):
        report_dead("AITER_KSPLIT", "this shape has a tuned row, or its choice is already cached")
