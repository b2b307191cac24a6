from importlib.util import find_spec

import pytest

from harness.evaluate.session import Session
from harness.problems import find_problem
from tests.paths import ROW_NORM

pytestmark = pytest.mark.skipif(not find_spec("cutlass"), reason="needs the extra `cute`")

SOURCE = """
import cutlass
import cutlass.cute as cute
from cutlass.cute.runtime import from_dlpack

@cute.kernel
def double(x: cute.Tensor):
    thread, _, _ = cute.arch.thread_idx()
    x[0, thread] = x[0, thread] * 2

@cute.jit
def start(x: cute.Tensor):
    assert x.memspace == cute.AddressSpace.gmem
    double(x).launch(grid=(2, 1, 1), block=(32, 1, 1), smem=4096)

def custom_kernel(data):
    assert cutlass.utils.HardwareInfo().get_max_active_clusters(2) == 74
    out = data.clone()
    start(from_dlpack(out))
    return out
"""
DIRECT = "start(from_dlpack(out))"
COMPILED = "cute.compile(start, from_dlpack(out))"


@pytest.fixture(scope="module")
def run():
    problem = find_problem(str(ROW_NORM))
    with Session(problem, "B200", device="cpu") as session:

        def run(old, new, method="verify"):
            assert old in SOURCE
            path = session.snapshot(SOURCE.replace(old, new).encode())
            return getattr(session, method)(path, problem.tests[0])

        yield run


@pytest.mark.parametrize("call", [DIRECT, f"{COMPILED}(from_dlpack(out))"])
def test_a_kernel_is_compiled_for_the_target_and_its_result_is_unchecked(run, call):
    result = run(DIRECT, call)
    assert [found.code for found in result.findings] == ["cute-not-run"], result.findings
    (launch,) = result.launches
    assert (launch.name, launch.grid) == ("double", (2,))
    assert (launch.compiled.target, launch.compiled.shared_bytes) == ("sm_100", 4096)
    assert run(DIRECT, call, "trace").verdict == "pass"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("x[0, thread] * 2", "x[0, thread, 0] * 2"),
        ("smem=4096", "smem=300_000"),
        ("block=(32,", "block=(2048,"),
        (DIRECT, f"{COMPILED}()"),
    ],
)
def test_what_the_board_would_refuse_fails(run, old, new):
    assert run(old, new).verdict == "fail"
