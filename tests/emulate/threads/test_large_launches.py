"""The thread engine past the size at which it keeps every history, or runs every block."""

import pytest

from harness import trace
from harness.emulate.checks import sampling
from harness.emulate.threads import launches
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.ptx.program import PtxModule
from harness.gpus import GPUS
from harness.trace import Alternative, Launch
from tests.compilers import needs_nvcc
from tests.ptx.test_instructions import NoLines

pytestmark = needs_nvcc

THREADS, BYTES_EACH = 256, 64
KERNEL = """
.version 8.0
.target sm_90
.address_size 64
.visible .entry kernel(.param .u64 base) {{
    .reg .pred %last, %more;
    .reg .b16 %byte;
    .reg .b32 %block, %blocks, %thread;
    .reg .b64 %base, %at, %end;
    ld.param.u64 %base, [base];
    mov.u32 %block, %ctaid.x;
    mov.u32 %blocks, %nctaid.x;
    mov.u32 %thread, %tid.x;
    mad.lo.u32 %thread, %block, 256, %thread;
    mad.lo.u32 %blocks, %blocks, 256, -1;
    setp.eq.u32 %last, %thread, %blocks;
    mad.wide.u32 %at, %thread, 64, %base;
    add.u64 %end, %at, 64;
next:
    ld.global.u8 %byte, [%at];
    add.u16 %byte, %byte, 1;
    {each}
    add.u64 %at, %at, 1;
    setp.lt.u64 %more, %at, %end;
    @%more bra next;
    {finally_}
    ret;
}}
"""
IN_PLACE = "st.global.u8 [%at], %byte;"


def run(mebibytes, each="", finally_=""):
    module = PtxModule(KERNEL.format(each=each, finally_=finally_), NoLines())
    address = DEVICE.memory.allocate(mebibytes << 20, "gpu", 0)
    grid = ((mebibytes << 20) // THREADS // BYTES_EACH, 1, 1)
    launch = Launch("cuda", "kernel", grid=grid, block=(THREADS, 1, 1))
    call = launches.KernelCall(module, "kernel", launch, [address.to_bytes(8, "little")])
    trace.collect()
    outcome = launches.run(call, GPUS["H100"], Alternative(), prints=False)
    DEVICE.memory.free(address)
    return outcome, trace.collect()


@pytest.mark.parametrize(
    ("mebibytes", "each", "finally_", "race"),
    [
        (17, IN_PLACE, "", None),
        (17, IN_PLACE, "@%last ld.global.u8 %byte, [%base];", "a much earlier thread writes"),
        (2, "", "@%last st.global.u8 [%base], %byte;", "a much earlier thread reads"),
    ],
)
def test_a_forgotten_access_is_still_a_suspect(mebibytes, each, finally_, race):
    outcome, _ = run(mebibytes, each, finally_)
    assert outcome.has_ended and not outcome.findings
    assert [race in one.finding.message for one in outcome.suspects] == [True] * bool(race)


WAITS = """
    setp.eq.u32 %more, %block, 0;
    @%more ret;
wait:
    ld.volatile.global.u8 %byte, [%at+-16385];
    setp.eq.u16 %more, %byte, 0;
    @%more bra wait;
"""


@pytest.mark.parametrize(
    ("finally_", "found"),
    [("@%last st.global.u8 [%at], %byte;", ["write-outside-tensor"]), (WAITS, [])],
)
def test_a_sample_has_the_last_block_and_no_deadlock(monkeypatch, finally_, found):
    monkeypatch.setattr(sampling, "TRIAL_S", 0)
    monkeypatch.setattr(sampling, "CALL_S", 0)
    monkeypatch.setattr(launches.engine, "_TURN_S", 0.01)
    outcome, seen = run(64, IN_PLACE, finally_)
    assert not outcome.has_ended and [one.code for one in outcome.findings] == found
    assert seen.skipped and "of the 4,096 blocks of kernel ran" in seen.findings[0].message
