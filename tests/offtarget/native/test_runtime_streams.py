"""Streams, events, and pinned and managed memory, as a file's C++ uses them."""

import pytest

from harness.evaluate.session import Session
from harness.findings import FailKind, fail_kind
from tests.boards import BENCHMARK, codes, make_board, snapshot
from tests.compilers import needs_nvcc
from tests.paths import DATA

pytestmark = needs_nvcc

SOURCE = (DATA / "streams.cu").read_text()
FILE = '''
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
{source}"""
declared = "torch::Tensor run(std::string, torch::Tensor, bool);"
module = load_inline("streams", declared, SOURCE, functions=["run"])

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
        *("fork", "join", "pool", "freed_too_soon"),
    ],
)
def test_a_missing_wait_fails(run, name):
    result = run(name, waits=0)
    assert (codes(result), fail_kind(result.findings)) == (["not-awaited"], FailKind.LUCK)
    assert run(name, waits=1).findings == []


@pytest.mark.parametrize("name", ["blocking_stream"])
def test_what_needs_no_wait_passes(run, name):
    assert run(name, waits=0).findings == []
