"""`load_inline` with no GPU. Each function of the extension should give a copy of its input."""

import pytest
import torch

from harness import trace
from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.offtarget.native.build import passes, tools
from harness.offtarget.native.build.units import Unit
from harness.offtarget.native.codes import BuildError
from harness.problems import find_problem
from tests.compilers import needs_nvcc
from tests.offtarget.native.sources import KERNELS, line_with, message

pytestmark = needs_nvcc

EXTENSION = '''
import re
import torch
from torch.utils.cpp_extension import load_inline

BLOCK = 256
SOURCE = f"""
template <class T> __global__ void copy(const T* in, T* out) {{
    out[blockIdx.x * {BLOCK} + threadIdx.x] = in[blockIdx.x * {BLOCK} + threadIdx.x];
}}
static torch::Tensor copied(torch::Tensor x, torch::Tensor out) {{
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "copy", [&] {{
        copy<<<4, {BLOCK}>>>(x.const_data_ptr<scalar_t>(), out.data_ptr<scalar_t>());
    }});
    TORCH_CHECK(cudaGetLastError() == cudaSuccess);
    return out;
}}
""" + r"""
torch::Tensor checks_its_tensors(torch::Tensor x) {
    auto out = torch::empty({1024}, torch::dtype(torch::kFloat32).device(torch::kCUDA));
    TORCH_CHECK(x.is_cuda() && out.device() == x.device() && !x.cpu().is_cuda());
    return copied(x, out);
}
torch::Tensor uses_operators(torch::Tensor x) {
    auto wide = x.cpu().to(torch::kCUDA).to(torch::kFloat64).view({32, 32}).t().contiguous();
    auto out = copied(wide, torch::zeros_like(wide)).t().reshape({-1}).to(torch::kFloat32);
    TORCH_CHECK(out[3].item<float>() == x.cpu().data_ptr<float>()[3]);
    return out;
}
torch::Tensor wraps_pointers(torch::Tensor x) {
    float* memory;
    cudaMalloc(&memory, 2048 * sizeof(float));
    const auto freeing = [=](void*) { cudaFree(memory); };
    auto first = torch::from_blob(x.data_ptr(), {1}, x.options());
    auto out = torch::from_blob(memory + 1024, {1024}, freeing, x.options());
    TORCH_CHECK(first.is_cuda() && out.is_cuda());
    return copied(first, out);
}
torch::Tensor forgets_the_device(torch::Tensor x) { return copied(x, torch::empty({1024})); }
torch::Tensor reads_on_the_host(torch::Tensor x) {
    return x.data_ptr<float>()[0] > 99 ? x : x.clone();
}
torch::Tensor wants_halves(torch::Tensor x) { return x.data_ptr<at::Half>() ? x : x; }
extern "C" int cufftCreate(void**);
torch::Tensor calls_cufft(torch::Tensor x) {
    void* handle;
    cufftCreate(&handle);
    return x.clone();
}
TORCH_LIBRARY(ours, library) { library.def("as_an_operator(Tensor x) -> Tensor"); }
TORCH_LIBRARY_IMPL(ours, CUDA, library) { library.impl("as_an_operator", &checks_its_tensors); }
"""
NAMES = re.findall(r"^torch::Tensor (\\w+)", SOURCE, re.MULTILINE)
DECLARATIONS = [f"torch::Tensor {name}(torch::Tensor);" for name in NAMES]
module = load_inline("ours", DECLARATIONS, "#include <torch/library.h>" + SOURCE, functions=NAMES)


def custom_kernel(data):
    name, x = data
    with torch.inference_mode(name.startswith("inferring_")):
        owner = torch.ops.ours if "an_operator" in name else module
        return getattr(owner, name.removeprefix("inferring_"))(x)
'''
BARE = '''
import ctypes
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
__global__ void wait() { asm("nanosleep.u32 1;"); }
void pause(int count) { wait<<<1, 1>>>(); }
"""
HOST = """
void pause(int count);
extern "C" void start() { pause(1); }
"""
path = load_inline("bare", HOST, SOURCE, is_python_module=False, no_implicit_headers=True)


def custom_kernel(data):
    ctypes.CDLL(path).start()
    return data[1].clone()
'''


@pytest.fixture(scope="module")
def session():
    with Session(find_problem(str(KERNELS)), "H100", device="cpu") as session:
        yield session


@pytest.fixture(scope="module")
def call(session):
    path = session.snapshot(EXTENSION.encode())

    def call(name):
        session.lasting_findings.clear()  # here each case stands for a file of its own
        return session.verify(path, {"kernel": name, "seed": 1}, calls=1)

    return call


def bare(session, old="", new=""):
    assert old in BARE
    path = session.snapshot(BARE.replace(old, new).encode())
    return session.verify(path, {"kernel": "copy", "seed": 1}, calls=1)


@pytest.mark.parametrize(
    "name",
    [
        *("checks_its_tensors", "uses_operators", "inferring_uses_operators"),
        *("as_an_operator", "wraps_pointers"),
    ],
)
def test_host_code_runs_as_written(call, name):
    result = call(name)
    assert (result.verdict, result.findings) == (Verdict.PASS, [])
    assert result.launches[0].name.startswith("copy<")


@pytest.mark.parametrize(
    ("name", "line", "text"),
    [
        ("forgets_the_device", "out[blockIdx.x", "float32[1024] tensor, which is on the host"),
        ("reads_on_the_host", "[0] > 99", "host code touches a float32[1024] tensor"),
    ],
)
def test_a_pointer_on_the_wrong_side_fails_at_its_line(call, name, line, text):
    found = message(call(name), "wrong-side-pointer")
    assert f"submission.py:{line_with(EXTENSION, line)}: " in found and text in found


def test_torchs_own_checks_raise(call):
    assert "Half but found Float" in message(call("wants_halves"), "exception")


def test_a_call_of_a_library_is_unchecked_by_name(call):
    result = call("calls_cufft")
    assert result.verdict == Verdict.UNCHECKED
    assert "cufftCreate" in message(result, "cuda-not-run")


def test_the_bare_extension_passes(session):
    assert bare(session).findings == []


@pytest.mark.parametrize(
    ("old", "new", "line", "text"),
    [
        ("pause(int count) {", "pause(long count) {", "void pause(int count);", "never defined"),
        ("nanosleep.u32 1", "nanosleep.u32", "nanosleep", "ptxas stops"),
        ("pause(1)", "pause(one)", "void start()", "g++ stops"),
        ("headers=True", "headers=True, extra_cuda_cflags=['--fast']", "load_inline(", "--fast"),
        ("headers=True", "headers=True, extra_cflags=['--use_fast_math']", "load_inline(", "g++"),
    ],
)
def test_what_the_boards_toolchain_refuses_fails_at_its_line(session, old, new, line, text):
    result = bare(session, old, new)
    found = message(result, "cuda-compile")
    assert result.verdict == Verdict.FAIL
    assert f"submission.py:{line_with(BARE, line)}: " in found and text in found


def test_a_header_that_this_machine_lacks_is_unchecked(session):
    result = bare(session, "__global__", "#include <cublasdx.hpp>\n__global__")
    assert result.verdict == Verdict.UNCHECKED
    assert "cublasdx.hpp" in message(result, "cuda-not-compiled")


@pytest.mark.skipif(not torch.version.cuda, reason="cuBLAS's headers come with a torch for CUDA")
@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("CUBLAS_OP_T", Verdict.FAIL),
        ("cusolverDnSgeqrfBatched", Verdict.FAIL),
        ("cusolverDnXstedc", Verdict.UNCHECKED),
        ("CUFFT_NEWER", Verdict.UNCHECKED),
    ],
)
def test_a_name_that_only_a_newer_library_may_declare_is_unchecked(session, name, verdict):
    result = bare(session, "__global__", f"int operation = {name};\n__global__")
    assert result.verdict == verdict and name in result.findings[0].message


@pytest.mark.parametrize("line", ["path = ", "def custom_kernel"])
def test_an_error_after_a_vain_search_for_the_boards_library_is_unchecked(session, line):
    search = """import os
places = os.environ.get("CPLUS_INCLUDE_PATH", "").split(":")
assert any(os.path.isfile(f"{place}/cublasdx.hpp") for place in places)
"""
    result = bare(session, line, search + line)
    assert result.verdict == Verdict.UNCHECKED and "/opt/" in message(result, "sought-on-board")


def test_a_newer_torch_gets_its_standard_unless_the_code_needs_it_too(monkeypatch):
    monkeypatch.setattr(trace.mode, "gpu", "H100")
    monkeypatch.setattr(tools, "_NEEDS_CPP20", True)
    monkeypatch.setattr(tools.devices, "on_cpu", lambda: True)

    def build(text):
        flags = ("-std=c++17", "-fno-rtti")  # The second rules out the quick way.
        text = f"#include <c10/macros/Macros.h>\n{text}"
        return passes.compile_units([Unit("main.cpp", text, False, flags)], with_host=True)

    assert build("static_assert(__cplusplus > 201703);")[1][0].exists()
    with pytest.raises(BuildError, match="may refuse that in C"):
        build("consteval int one() { return 1; }")


def test_code_for_another_gpu_fails_when_it_is_launched(session):
    result = bare(session, "headers=True", "headers=True, extra_cuda_cflags=['-arch=sm_100']")
    assert "builds for sm_100, and the H100 is sm_90" in message(result, "cuda-wrong-gpu")
