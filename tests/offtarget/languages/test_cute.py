"""CuTe DSL with no GPU: its host code runs, and its kernels go to the thread engine."""

from importlib.util import find_spec

import pytest

from harness.evaluate.session import Session
from harness.problems import find_problem
from tests.boards import codes
from tests.paths import ROW_NORM

pytestmark = pytest.mark.skipif(not find_spec("cutlass"), reason="needs the extra `cute`")

SOURCE = """
import cutlass
import cutlass.cute as cute
from cutlass.cute.runtime import from_dlpack, make_ptr

@cute.kernel
def scale(x: cute.Tensor, factors: cute.Tensor):
    thread, row = cute.arch.thread_idx()[0], cute.arch.block_idx()[0]
    shared = cutlass.utils.SmemAllocator().allocate_tensor(cutlass.Float32, 1024)
    if thread == 31:
        shared[0] = factors[row]
    cute.arch.barrier()
    for column in range(thread, x.shape[1], 32):
        x[row, column] = x[row, column] * shared[0]

@cute.jit
def start(x: cute.Tensor, pointer: cute.Pointer):
    assert x.memspace == cute.AddressSpace.gmem
    factors = cute.make_tensor(pointer, cute.make_layout(x.shape[0]))
    scale(x, factors).launch(grid=(x.shape[0], 1, 1), block=(32, 1, 1))

def custom_kernel(data):
    cutlass.cuda.initialize_cuda_context()
    assert cutlass.utils.HardwareInfo().get_max_active_clusters(2) == 74
    out, factors = data.clone(), data.square().mean(1).rsqrt()
    x = from_dlpack(out).mark_layout_dynamic()
    pointer = make_ptr(cutlass.Float32, factors.data_ptr(), cute.AddressSpace.gmem)
    start(x, pointer)
    return out
"""
DIRECT = "start(x, pointer)"
COMPILED = "cute.compile(start, x, pointer)"
THROUGH_TVM = "cute.compile(start, x, pointer, options='--enable-tvm-ffi')(out, pointer)"
CASE = {"rows": 3, "columns": 40, "seed": 1}


@pytest.fixture(scope="module")
def run():
    with Session(find_problem(str(ROW_NORM)), "B200", device="cpu") as session:

        def run(old, new, method="verify"):
            assert old in SOURCE
            path = session.snapshot(SOURCE.replace(old, new).encode())
            return getattr(session, method)(path, CASE)

        yield run


def line_with(text):
    return SOURCE[: SOURCE.index(text)].count("\n") + 1


@pytest.mark.parametrize("call", [DIRECT, f"{COMPILED}(x, pointer)", THROUGH_TVM])
def test_a_kernel_is_compiled_for_the_target_and_runs(run, call):
    result = run(DIRECT, call)
    assert result.verdict == "pass" and not result.findings, result.findings
    (launch,) = result.launches
    assert (launch.name, launch.grid) == ("scale", (3, 1, 1))
    assert (launch.compiled.target, launch.compiled.shared_bytes) == ("sm_100", 4096)


def test_a_check_has_the_grid_that_the_host_code_works_out(run):
    result = run(DIRECT, DIRECT, "trace")
    assert result.verdict == "pass" and result.launches[0].grid == (3, 1, 1)


def test_an_edit_is_not_hidden_by_an_earlier_compile(run):
    assert codes(run("factors[row]", "factors[0]")) == ["mismatch"]


def test_a_file_still_gets_the_ptx_that_it_asks_for(run):
    asking = "assert '.entry' in cute.compile[cute.KeepPTX](start, x, pointer).__ptx__"
    assert run(DIRECT, f"{asking}; {DIRECT}").verdict == "pass"


def test_a_race_fails_at_the_files_own_lines(run):
    (race,) = (x for x in run("cute.arch.barrier()", "pass").findings if x.code == "race")
    assert {place.line for place in race.places} == {
        line_with("shared[0] = "),
        line_with("* shared[0]"),
    }


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x[row, column] *", "x[row, column, 0] *"),
        ("Float32, 1024", "Float32, 100_000"),
        ("block=(32,", "block=(2048,"),
        ("grid=(x.shape[0], 1, 1)", "grid=(x.shape[0], 1, 1), cluster=(2, 1, 1)"),
        (DIRECT, f"{COMPILED}()"),
    ],
)
def test_what_the_board_would_refuse_fails(run, old, new):
    assert run(old, new).verdict == "fail"
