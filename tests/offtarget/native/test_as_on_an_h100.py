"""Kernels and calls of the runtime whose verdict on an H100 is known, all in one extension."""

import re

import pytest

from harness.evaluate.session import Session
from tests.boards import codes, make_board, verify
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

HOST = '''
void run(std::string, torch::Tensor, torch::Tensor);
bool has_waited() {{ return torch::cuda::synchronize(), torch::cuda::is_available(); }}
'''
module = load_inline(
    "gray", HOST, {SOURCE!r}, functions=["run", "has_waited"],
    extra_cuda_cflags=["--use_fast_math", "-gencode=arch=compute_90a,code=sm_90a"],
)

def custom_kernel(data):
    module.run(*data)
    return data[2] if module.has_waited() else None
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
    "pitch_in_elements_bad": "cuda-launch",
    "symbol_by_its_address_bad": "cuda-launch",
    "second_gpu_bad": "cuda-launch",
    "reused_temporary_bad": "wrong-side-pointer",
}


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    board = make_board(tmp_path_factory.mktemp("gray"), GRAY)
    with Session(board, "H100", device="cpu") as session:
        yield session


@pytest.fixture(scope="module")
def run(session):
    path = session.snapshot(FILE.encode())

    def run(name):
        session.lasting_findings.clear()  # Here each case stands for a file of its own.
        return session.verify(path, {"name": name, "seed": 1}, calls=1)

    return run


@pytest.mark.parametrize("name", re.findall(r"^CASE\((\w+_bad)", SOURCE, re.MULTILINE))
def test_what_an_h100_fails_fails(run, name):
    result = run(name)
    assert result.verdict == "fail" and FAULTS[name] in codes(result), result.findings


@pytest.mark.parametrize("name", re.findall(r"^CASE\((\w+_ok)", SOURCE, re.MULTILINE))
def test_what_an_h100_passes_passes(run, name):
    result = run(name)
    assert result.verdict == "pass", result.findings


WITH_CTYPES = """
    import ctypes, os, pathlib
    pathlib.Path("k.cu").write_text('''
        VARIABLE float red = 0.2989f;
        __global__ void mix(float* rg, float* b, float* y) {
            const int i = blockIdx.x * 256 + threadIdx.x;
            y[i] = red * rg[2 * i] + 0.587f * rg[2 * i + 1] + 0.114f * b[2 * i + 1];
        }
        extern "C" void run(float* rg, float* b, float* y) { mix<<<16, 256>>>(rg, b, y); }
    ''')
    os.system("nvcc -shared -Xcompiler -fPIC -arch=sm_90 k.cu -o k.so")
    library = ctypes.CDLL("./k.so")

    def custom_kernel(data):
        _, x, y = data
        parts = KEPT(x[:, at : at + 2].contiguous() for at in (0, 1))
        addresses = [*map(torch.Tensor.data_ptr, parts), y.data_ptr()]
        library.run(*map(ctypes.c_void_p, addresses))
        return y
"""


@pytest.mark.parametrize(
    ("variable", "kept", "found"),
    [
        ("__device__", "list", []),
        ("__device__", "iter", ["wrong-side-pointer"]),
        ("__managed__", "list", ["cuda-not-run"]),
    ],
)
def test_a_temporary_must_be_kept_and_a_managed_variable_is_unchecked(
    session, variable, kept, found
):
    body = WITH_CTYPES.replace("VARIABLE", variable).replace("KEPT", kept)
    assert codes(verify(session, body, {"name": "", "seed": 1}))[:1] == found
