"""Flags, variables and headers decide a build here as they do on the board."""

import pytest
import torch

from harness import trace
from harness.evaluate.session import Session
from harness.offtarget.native.build import host
from harness.offtarget.native.build.errors import Rejected
from harness.offtarget.native.build.units import Unit
from tests.boards import TEST, codes, make_board
from tests.compilers import needs_nvcc
from tests.offtarget.native.sources import line_with, message

pytestmark = needs_nvcc

SOURCE = """
#ifndef FACTOR
#define FACTOR 2
#endif
__global__ void scale(const float* x, float* y) { y[threadIdx.x] = FACTOR * x[threadIdx.x]; }
extern "C" void run(const float* x, float* y) { scale<<<1, 64>>>(x, y); }
"""
FILE = '''
import ctypes, os, pathlib, subprocess, torch
from torch.utils.cpp_extension import load_inline
{before}
SOURCE = r"""{source}"""
{build}
library = ctypes.CDLL(path)
def custom_kernel(x):
    y = torch.empty_like(x)
    library.run(ctypes.c_void_p(x.data_ptr()), ctypes.c_void_p(y.data_ptr()))
    return y
'''
BARE = "is_python_module=False, no_implicit_headers=True"


def inline(*flags, options=BARE):
    return f"path = load_inline('scale', '', SOURCE, extra_cuda_cflags={list(flags)}, {options})"


def nvcc(*flags):
    return (
        "pathlib.Path('scale.cu').write_text(SOURCE); path = os.path.abspath('scale.so')\n"
        f"subprocess.run(['nvcc', '-shared', *{flags}, 'scale.cu', '-o', path], check=True)"
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with Session(make_board(tmp_path_factory.mktemp("board")), "H100", device="cpu") as session:

        def run(build=inline(), before="", source=SOURCE):  # noqa: B008
            run.text = FILE.format(before=before, source=source, build=build)
            try:
                return session.verify(session.snapshot(run.text.encode()), TEST, calls=1)
            finally:
                if "environ" in before:
                    session.restart()

        yield run


def test_a_build_that_outlasts_the_servers_first_run_is_unchecked_even_from_the_cache(run):
    limit = "import sys; sys.modules['harness.runners'].SCRIPT_LIMIT_S = {}"
    assert codes(run()) == []
    result = run(before=limit.format(0.01))
    assert (result.verdict, codes(result)[0]) == ("unchecked", "slow-build")
    assert run(inline("-DFACTOR=3")).verdict == "fail"
    assert codes(run(before=limit.format(120))) == []


def test_a_variable_that_adds_flags_is_not_hidden_by_an_earlier_build(run):
    assert codes(run()) == []
    assert codes(run(before="os.environ['NVCC_APPEND_FLAGS'] = '-DFACTOR=3'")) == ["mismatch"]


@pytest.mark.parametrize(
    ("flags", "include"),
    [
        (("-include", "{}/factor.h"), ""),
        (("-I", "{}/below"), '#include "../factor.h"'),
        (("-I{}",), '#define HEADER "factor.h"\n#include HEADER'),
    ],
    ids=["-include", "parent folder", "macro"],
)
def test_a_changed_header_is_built_again(run, tmp_path, flags, include):
    (tmp_path / "below").mkdir()
    build = inline(*(flag.format(tmp_path) for flag in flags))
    for factor, found in ((2, []), (3, ["mismatch"])):
        write = f"pathlib.Path('{tmp_path}/factor.h').write_text('#define FACTOR {factor}')"
        assert codes(run(build, write, include + SOURCE)) == found


def test_a_library_needs_fpic_only_where_the_linker_does(run):
    assert codes(run(nvcc("-arch=sm_90"))) == []
    with_a_global = "int calls;" + SOURCE.replace("{ scale<<<", "{ ++calls; scale<<<")
    assert "-fPIC" in message(run(nvcc("-arch=sm_90"), source=with_a_global), "cuda-compile")


@pytest.mark.parametrize("build", [nvcc("-Xcompiler", "-fPIC"), inline("-arch=sm_80")])
def test_ptx_alone_may_be_too_new_for_the_boards_driver(run, build):
    result = run(build)
    assert result.verdict == "unchecked" and "-arch=sm_90" in message(result, "cuda-ptx-only")


def test_torch_reads_its_own_list_of_architectures(run):
    listing = "os.environ['TORCH_CUDA_ARCH_LIST'] = '{}'"
    assert "Unknown CUDA arch" in message(run(before=listing.format("sm_90")), "exception")
    assert codes(run(before=listing.format("Hopper"))) == []


@pytest.mark.parametrize(
    ("build", "start", "text"),
    [
        (inline("-std=c++14"), "#include <torch/types.h>", "#error"),
        (inline("-Dtype=4"), "#include <type_traits>", "stops"),
        (inline("-Werror", "all-warnings"), "__global__ void f() { int unused; }", "unused"),
        (inline("-rdc=true"), "", "-rdc=true"),
        (inline(options=f"{BARE}, extra_ldflags=['--use_fast_math']"), "", "--use_fast_math"),
        (
            inline(),
            "#if __CUDA_ARCH__\n__device__ void f() {}\n#endif\n__global__ void g() { f(); }",
            '"f" is undefined',
        ),
    ],
    ids=["c++14", "macro", "warning", "rdc", "linker", "host pass"],
)
def test_what_the_boards_build_refuses_fails(run, build, start, text):
    result = run(build, source=start + SOURCE)
    assert result.verdict == "fail" and text in message(result, "cuda-compile")


def test_a_library_that_the_board_may_lack_is_unchecked(run):
    result = run(inline(options=f"{BARE}, extra_ldflags=['-lcublas', '-L/opt/x', '-lmagma']"))
    assert result.verdict == "unchecked" and "magma" in message(result, "build-needs-unknown")


def test_a_call_of_the_driver_needs_its_library(run):
    source = "#include <cuda.h>\nvoid start() { cuInit(0); }" + SOURCE
    assert "cuInit with no -lcuda" in message(run(source=source), "build-needs-unknown")
    assert codes(run(inline(options=f"{BARE}, extra_ldflags=['-lcuda']"), source=source)) == []


def test_a_missing_header_is_named_so_that_one_beside_the_file_can_fail(run):
    (finding, *_) = run(source='#include "helpers.cuh"' + SOURCE).findings
    assert (finding.code, finding.sought) == ("cuda-not-compiled", "helpers.cuh")
    assert finding.places[0].line == line_with(run.text, "helpers.cuh")


def test_the_toolkits_own_folder_and_functions_that_clang_lacks_do_no_harm(run):
    start = """#include <cuda_fp16.h>
    #include <cooperative_groups.h>
    #define DEVICE __device__ __forceinline__
    DEVICE float rank() { return __tanhf(cooperative_groups::this_cluster().block_rank()); }
    __global__ void unused(float* x) { *x = rank(); }"""
    assert codes(run(inline("-I/usr/local/cuda/include"), source=start + SOURCE)) == []


def test_what_only_nvcc_takes_runs_with_the_check_of_host_code(run):
    start = "__device__ auto smooth(float x) { return __tanhf(x); }"
    assert codes(run(source=start + SOURCE)) == []
    reading = start + SOURCE.replace("{ scale<<<", "{ if (*x < 99)\nscale<<<")
    found = message(run(source=reading), "wrong-side-pointer")
    assert f".py:{line_with(run.text, '*x < 99')}: " in found


def test_an_error_stays_in_the_runtime_of_a_library_that_nvcc_links(run):
    empty_tail = SOURCE.replace("(x, y); }", "(x, y); scale<<<0, 1>>>(x, y); }")
    assert run(nvcc("-arch=sm_90", "-Xcompiler=-fPIC"), source=empty_tail).verdict == "pass"


@pytest.mark.parametrize(
    "text",
    [
        "#include <cuda.h>\nvoid f() { alignas(64) CUtensorMap map; }",
        "__global__ void __cluster_dims__(16) wide() {}",
    ],
)
def test_what_clang_would_refuse_needs_no_slow_build(monkeypatch, text):
    monkeypatch.setattr(trace.mode, "gpu", "H100")
    assert host.compile_quickly(Unit("quick.cu", text, True, ())).exists()


@pytest.mark.skipif(not torch.version.cuda, reason="NVTX's header comes with a torch for CUDA")
def test_ranges_for_a_profiler_do_no_harm(run):
    ranged = SOURCE.replace("{ scale<<<", '{ nvtxRangePushA("run"); nvtxRangePop(); scale<<<')
    assert codes(run(source="#include <nvtx3/nvToolsExt.h>" + ranged)) == []


def test_clang_is_not_asked_twice_about_what_it_refuses(monkeypatch):
    monkeypatch.setattr(trace.mode, "gpu", "H100")
    unit = Unit("typo.cpp", "int f() { return missing; }", False, ())
    for _ in range(2):
        with pytest.raises(Rejected) as refusal:
            host.compile_quickly(unit)
        assert "undeclared identifier 'missing'" in refusal.value.reason
        monkeypatch.setattr(host, "run_tool", None)
