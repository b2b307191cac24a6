"""The engine's instructions against what an H100 gave. record.py says how to record it again."""

import numpy as np
import pytest

from harness.code import ptx
from harness.code.ptx.statements import parse_statement
from harness.emulate.checks import approximate
from harness.emulate.threads import launches
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.ptx.forms import split_opcode
from harness.emulate.threads.ptx.program import PtxModule
from harness.emulate.threads.ptx.table import FORMS, form_of
from harness.findings import Place
from harness.gpus import GPUS
from harness.offtarget.native.build import tools
from harness.trace import Alternative, Launch, Order
from tests.compilers import needs_nvcc
from tests.ptx import cases, matrix_cases

pytestmark = needs_nvcc

H100 = np.load(cases.RECORD)
RECORDED = list(map(str, H100["cases"]))
# The error that an approximate result may have: relative to it, and absolute. docs/native.md has
# the same figures.
BOUNDS = {"f32": (2**-21, 0), "f64": (2**-19, 0), "f16": (2**-9, 2**-24), "bf16": (2**-6, 0)}
WIDER_BOUNDS = {
    "lg2": (2**-21, 2**-21),
    "sin": (0, 2**-14),
    "cos": (0, 2**-14),
    "tanh": (2**-10, 0),
}
LARGEST_ANGLE = 512


class NoLines:
    def own_file(self, path):
        return None

    def place(self, line):
        return Place("a test", 1)


def run(
    module,
    kernel,
    rows,
    grid=(1, 1, 1),
    block=(cases.THREADS, 1, 1),
    order=Order.FORWARD,
    operands=None,
):
    arrays = (
        cases.operands() if operands is None else operands,
        np.zeros((rows, cases.THREADS), np.uint64),
    )
    addresses = [DEVICE.memory.allocate(array.nbytes, "gpu") for array in arrays]
    views = [
        np.ctypeslib.as_array((np.ctypeslib.as_ctypes_type(np.uint64) * x.size).from_address(at))
        for x, at in zip(arrays, addresses, strict=True)
    ]
    for view, array in zip(views, arrays, strict=True):
        view[:] = array.ravel()
    launch = Launch(
        "cuda", kernel, grid=grid, block=block, cluster=module.bounds(kernel).exact_cluster
    )
    call = launches.KernelCall(module, kernel, launch, [x.to_bytes(8, "little") for x in addresses])
    outcome = launches.run(call, GPUS["H100"], Alternative(order), prints=False)
    results = views[1].reshape(rows, -1).copy()
    assert all(map(DEVICE.memory.free, addresses))
    assert outcome.has_ended and not outcome.findings, (outcome.gap, outcome.findings)
    return results


@pytest.fixture(scope="module")
def results():
    return run(PtxModule(cases.ptx_of(RECORDED), NoLines()), "run", len(RECORDED))


@pytest.fixture(scope="module")
def programs():
    return PtxModule(cases.programs_ptx(tools.nvcc(), "sm_100a"), NoLines())


def as_floats(bits, type):
    if type.endswith("x2"):
        return np.stack([as_floats(bits >> np.uint64(shift), type[:-2]) for shift in (0, 16)])
    if type == "bf16":
        return (bits << np.uint64(16)).astype(np.uint32).view(np.float32).astype(float)
    size = int(type[1:]) // 8
    return bits.astype(f"u{size}").view(f"f{size}").astype(float)


def disagreements(case, ours, theirs):
    """Return the threads whose result is not the H100's, or for an approximate one not near it."""
    opcode, type = case.replace(",", "").split()[:2]
    name, modifiers = opcode.partition(".")[0], split_opcode(opcode)[0]
    differs = ours != theirs
    if not {"approx", "full"} & set(modifiers):
        return np.flatnonzero(differs)
    relative, absolute = (
        WIDER_BOUNDS.get(name)
        if type == "f32" and name in WIDER_BOUNDS
        else BOUNDS[type.removesuffix("x2")]
    )
    with np.errstate(all="ignore"):
        near = np.isclose(as_floats(ours, type), as_floats(theirs, type), relative, absolute, True)
        if name in ("sin", "cos"):
            near |= np.abs(as_floats(cases.operands()[0, 0], type)) > LARGEST_ANGLE
    if name in ("div", "rcp") and type == "f32":
        divisors = cases.operands()[0, int(name == "div")]
        near &= divisors % (1 << approximate.SHIFT) != 0  # The table's own must match to the bit.
    return np.flatnonzero(differs & ~np.atleast_2d(near).all(0))


@pytest.mark.parametrize("name", sorted({case.partition(".")[0] for case in RECORDED}))
def test_an_instruction_on_registers_gives_what_an_h100_does(results, name):
    operands, wrong = cases.operands(), []
    for case, ours, theirs in zip(RECORDED, results, H100["results"], strict=True):
        if case.startswith(f"{name}.") and len(threads := disagreements(case, ours, theirs)):
            thread, types = threads[0], case.split(", ")[1:]
            given = [f"{operands[cases.table_of(x), i, thread]:x}" for i, x in enumerate(types)]
            wrong.append(
                f"{case} ({len(threads)}) of {given}: {ours[thread]:x} for {theirs[thread]:x}"
            )
    assert not wrong, "\n".join(wrong)


@pytest.mark.parametrize("order", list(Order))
@pytest.mark.parametrize("name", cases.program_names())
def test_a_program_gives_what_an_h100_does_in_any_order(programs, name, order):
    programs.variable("global_cells")
    shape = cases.PROGRAM_GRID, cases.PROGRAM_BLOCK
    ours = run(programs, name, cases.PROGRAM_RESULTS, *shape, order)
    assert H100[name].any()
    wrong = [
        f"row {row}, thread {x}: {ours[row, x]:x} for {H100[name][row, x]:x}"
        for row, x in np.argwhere(ours != H100[name])
    ]
    assert not wrong, "\n".join(wrong[:: max(1, len(wrong) // 8)])


def test_every_form_has_a_recorded_case(programs):
    modules = ptx.Module(cases.ptx_of(RECORDED)), programs.code, *matrix_cases.modules()
    statements = [x for module in modules for f in module.functions.values() for x in f.statements]
    tried = {form_of(one) for one in statements if isinstance(one, ptx.Instruction)}
    assert [form.opcodes for form in FORMS if form not in tried] == []
    assert sorted(cases.program_names()) == sorted(set(H100) - {"cases", "results"})


@pytest.mark.parametrize(
    "text",
    [
        "ldmatrix.sync.aligned.m8n8.x3.shared.b16 {%r1}, [%r2]",
        "add.rn.oob.f32 %f1, %f2, %f3",
        "add.f32 %f1, %f2",
        "add.rn.rz.f32 %f1, %f2, %f3",
        "cvt.rs.f16x2.f32 %r1, %f1, %f2, %r2",
        "ld.global.f32 %f1, %rd1",
        "prmt.b32.f4e %r1, %r2, %r3, %r4",
    ],
)
def test_what_no_form_declares_is_unknown(text):
    assert form_of(parse_statement(text)) is None


def test_the_rough_quotient_is_the_same_for_arrays(results):
    dividends, divisors = cases.operands()[0, :2].astype(np.uint32).view(np.float32)
    ours = as_floats(results[RECORDED.index("div.full.f32 f32, f32, f32")], "f32")
    np.testing.assert_array_equal(approximate.quotient(dividends, divisors), ours)


def test_as_many_whole_numbers_over_themselves_miss_one_as_on_an_h100():
    numbers = np.arange(1, 4097, dtype=np.float32)
    assert np.count_nonzero(approximate.quotient(numbers, numbers).astype(int) != 1) == 465


@pytest.mark.parametrize(("text", "value"), [("~0", -1), ("1<<4|3", 19), ("2*0x10-1", 31)])
def test_arithmetic_on_constants_is_a_number(text, value):
    assert parse_statement(f"mov.b32 %r1, {text}").operands[1].value == value
