"""Launches with `launch_pdl`, which may start before the launch ahead of them has ended."""

import pytest
import torch
import triton
import triton.language as tl

from tests.patched import findings, line_of, patched


@triton.jit
def double(x, out, waiting_programs, LATE: tl.constexpr):
    tl.extra.cuda.gdc_launch_dependents()
    program = tl.program_id(0)
    if program < waiting_programs and not LATE:
        tl.extra.cuda.gdc_wait()
    value = tl.load(x + program)
    tl.extra.cuda.gdc_wait()
    tl.store(out + program, 2 * value)


@pytest.mark.parametrize(("waiting_programs", "early"), [(4, True), (0, False)])
@patched(gpu="H100")
def test_a_launch_runs_if_it_waits_or_does_not_start_early(waiting_programs, early):
    x, out = torch.arange(4.0), torch.zeros(4)
    double[(4,)](x, out, waiting_programs, False, launch_pdl=early)
    assert out.tolist() == [0, 2, 4, 6]


@pytest.mark.parametrize(("waiting_programs", "late"), [(3, False), (4, True)])
@patched(gpu="H100")
def test_a_load_before_the_wait_is_unchecked(waiting_programs, late):
    double[(4,)](torch.arange(4.0), torch.zeros(4), waiting_programs, late, launch_pdl=True)
    message = findings()["triton-interpreter"]
    assert line_of(double, "tl.load") in message and "gdc_wait" in message
