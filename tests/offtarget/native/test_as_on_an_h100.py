"""Kernels and calls of the runtime whose verdict on an H100 is known, all in one extension."""

import re

import pytest

from harness.evaluate.session import Session
from tests.boards import codes, make_board
from tests.compilers import needs_nvcc
from tests.offtarget.native.sources import CASES

pytestmark = needs_nvcc

SOURCE = (CASES / "as_on_an_h100.cu").read_text()
GRAY = """
    def generate_input(name, seed):
        torch.manual_seed(seed)
        return name, torch.rand(4096, 3, device="cuda"), torch.empty(4096, device="cuda")

    def ref_kernel(data):
        return data[1] @ torch.tensor([0.2989, 0.587, 0.114], device="cuda")
"""
FILE = f"""
from torch.utils.cpp_extension import load_inline

module = load_inline(
    "gray", "void run(std::string, torch::Tensor, torch::Tensor);", {SOURCE!r}, functions=["run"],
    extra_cuda_cflags=["--use_fast_math", "-gencode=arch=compute_90a,code=sm_90a"],
)

def custom_kernel(data):
    module.run(*data)
    return data[2]
"""
FAULTS = {
    "aligned_path_bad": "mismatch",
    "cluster_grid_bad": "cuda-launch",
    "fast_division_bad": "mismatch",
    "ldg_of_shared_bad": "wrong-address-space",
    "occupancy_before_opt_in_bad": "cuda-launch",
    "shared_misaligned_bad": "misaligned-access",
    "unset_register_bad": "mismatch",
    "two_barriers_bad": "deadlock",
    "unread_error_bad": "cuda-launch",
    "empty_tail_bad": "cuda-launch",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    board = make_board(tmp_path_factory.mktemp("gray"), GRAY)
    with Session(board, "H100", device="cpu") as session:
        path = session.snapshot(FILE.encode())

        def run(name):
            session.lasting_findings.clear()  # Here each case stands for a file of its own.
            return session.verify(path, {"name": name, "seed": 1}, calls=1)

        yield run


@pytest.mark.parametrize("name", re.findall(r"^CASE\((\w+_bad)", SOURCE, re.MULTILINE))
def test_what_an_h100_fails_fails(run, name):
    result = run(name)
    assert result.verdict == "fail" and FAULTS[name] in codes(result), result.findings


@pytest.mark.parametrize("name", re.findall(r"^CASE\((\w+_ok)", SOURCE, re.MULTILINE))
def test_what_an_h100_passes_passes(run, name):
    result = run(name)
    assert result.verdict == "pass", result.findings
