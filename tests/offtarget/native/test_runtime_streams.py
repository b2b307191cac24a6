"""Streams, events, and pinned and managed memory, as a file's C++ uses them."""

import pytest

from harness.evaluate.session import Session
from harness.findings import FailKind, fail_kind
from tests.boards import BENCHMARK, codes, make_board, snapshot
from tests.compilers import needs_nvcc
from tests.paths import DATA

pytestmark = needs_nvcc

SOURCE = (DATA / "streams.cpp").read_text()
FILE = '''
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
{source}"""
KERNELS = """
__global__ void scaling(const float* x, float* y, float by) {{
    y[threadIdx.x] = by * x[threadIdx.x];
}}
__global__ void adding(const float* x, float* y) {{ atomicAdd(y + threadIdx.x, x[threadIdx.x]); }}

void scale(const float* x, float* y, float by, int count, cudaStream_t stream) {{
    scaling<<<1, count, 0, stream>>>(x, y, by);
}}
void add(const float* x, float* y, int count, cudaStream_t stream) {{
    adding<<<1, count, 0, stream>>>(x, y);
}}
"""
module = load_inline("streams", SOURCE, KERNELS, functions=["run"])

def custom_kernel(data):
    name, waits, x = data
    return module.run(name, x, waits)
'''
PROBLEM = """
    def generate_input(size, seed, name="", waits=1):
        return name, bool(waits), torch.randn(size, size, device="cuda")

    def ref_kernel(data):
        return 2 * data[2]
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    board = make_board(tmp_path_factory.mktemp("board"), PROBLEM)
    with Session(board, "H100", device="cpu") as session:
        path = snapshot(session, FILE.format(source=SOURCE))
        yield lambda name, waits: session.verify(
            path, BENCHMARK | {"name": name, "waits": waits}, calls=1
        )


@pytest.mark.parametrize(
    "name",
    [
        *("pinned", "managed", "event", "item_waits", "aten_copy", "aten_move", "aten_pinned"),
        *("fork", "join", "pool", "two_kernels", "freed_too_soon", "query", "torchs_wait"),
    ],
)
def test_a_missing_wait_fails(run, name):
    result = run(name, waits=0)
    assert (codes(result), fail_kind(result.findings)) == (["not-awaited"], FailKind.LUCK)
    assert run(name, waits=1).findings == []


@pytest.mark.parametrize("name", ["blocking_stream", "halves"])
def test_what_needs_no_wait_passes(run, name):
    assert run(name, waits=0).findings == []


def test_atomics_on_two_streams_do_not_fail(run):
    assert codes(run("atomics", waits=0))[0] == "streams-share-memory"
