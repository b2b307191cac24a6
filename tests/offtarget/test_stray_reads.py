"""When a second run with other garbage shows that the garbage reaches the result."""

import math

import pytest
import torch

from harness import trace
from harness.emulate.checks.faults import UNSET_READ
from harness.offtarget.stray_reads import confirm_stray_reads
from tests.patched import findings, patched


@pytest.mark.parametrize(
    ("order", "other", "code"),
    [
        ("forward", 3.015625, "read-unset-used"),
        ("reversed", 3.015625, "read-unset"),
        ("reversed", 4, "read-unset-used"),
        ("reversed", math.nan, "read-unset-used"),
    ],
)
@patched()
def test_only_where_threads_take_turns_may_two_runs_round_differently(order, other, code):
    first, second = torch.tensor([[1, 3], [1, other]], dtype=torch.bfloat16)
    trace.report(UNSET_READ("it reads."))
    trace.mode.alternative = trace.Alternative(trace.Order(order))
    try:
        confirm_stray_reads(first, lambda: second)
    finally:
        trace.mode.alternative = trace.Alternative()
    assert list(findings()) == [code]
