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


THROUGH_TMA = """
import cutlass
import cutlass.cute as cute
from cutlass.cute.nvgpu import cpasync
from cutlass.cute.runtime import from_dlpack

TILE = (4, 32)

def partition(atom, shared, tensor):
    tile = cute.local_tile(tensor, TILE, (0, cute.arch.block_idx()[0]))
    sides = (cute.group_modes(shared, 0, 2), cute.group_modes(tile, 0, 2))
    return cpasync.tma_partition(atom, 0, cute.make_layout(1), *sides)

@cute.kernel
def copy(load: cute.CopyAtom, x: cute.Tensor, store: cute.CopyAtom, out: cute.Tensor):
    memory = cutlass.utils.SmemAllocator()
    tile = memory.allocate_tensor(cutlass.Float32, cute.make_layout(TILE, stride=(32, 1)), 128)
    full = memory.allocate_array(cutlass.Int64, 1)
    with cute.arch.elect_one():
        cute.arch.mbarrier_init(full, 1)
        cute.arch.mbarrier_arrive_and_expect_tx(full, 512)
    cute.arch.barrier()
    shared, source = partition(load, tile, x)
    cute.copy(load, source, shared, tma_bar_ptr=full)
    cute.arch.mbarrier_wait(full, 0)
    cute.copy(store, *partition(store, tile, out))
    cute.arch.cp_async_bulk_commit_group()
    cute.arch.cp_async_bulk_wait_group(0)

@cute.jit
def start(x: cute.Tensor, out: cute.Tensor):
    layout = cute.make_layout(TILE, stride=(32, 1))
    load = cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileG2SOp(), x, layout, TILE)
    store = cpasync.make_tiled_tma_atom(cpasync.CopyBulkTensorTileS2GOp(), out, layout, TILE)
    copy(load[0], load[1], store[0], store[1]).launch(grid=(2, 1, 1), block=(32, 1, 1))

def custom_kernel(data):
    x = data * data.square().mean(1, keepdim=True).rsqrt()
    out = x.new_empty(x.shape)
    start(from_dlpack(x, assumed_align=16), from_dlpack(out, assumed_align=16))
    return out
"""


def test_tma_works_from_the_maps_that_the_host_code_builds(run):
    result = run(SOURCE, THROUGH_TMA)
    assert result.verdict == "pass" and not result.findings, result.findings


def test_a_wait_for_too_many_bytes_is_a_deadlock_at_its_line(run):
    (hang,) = run(SOURCE, THROUGH_TMA.replace("full, 512", "full, 1024")).findings
    assert hang.code == "deadlock"
    assert "mbarrier_wait" in THROUGH_TMA.split("\n")[hang.places[0].line - 1]
