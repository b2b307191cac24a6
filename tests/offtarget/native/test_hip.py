import os
import runpy
import shutil
import sys
import tempfile
import textwrap
import types

import pytest

from harness import trace
from harness.evaluate.session import Session
from harness.findings import Verdict
from harness.offtarget.native.build.link import compile_devices
from harness.offtarget.native.build.units import Unit
from harness.offtarget.native.codes import BuildError
from harness.problems.mxfp4_mm import PROBLEM
from tests.compilers import needs_compilers
from tests.offtarget.native.sources import message
from tests.paths import ROOT

RENDERED = ROOT / "submissions" / "hip-quant.py"
CASE = {"m": 5, "n": 64, "k": 512, "seed": 1}

# A hand-written file. Its kernel copies A through LDS, and torch takes over if the build fails.
COPY = '''
import ctypes, functools, os, shutil, subprocess, tempfile
import aiter, torch
from aiter.ops.triton.quant import dynamic_mxfp4_quant

SOURCE = """
#include <hip/hip_runtime.h>
#include <hip/amd_detail/amd_hip_bf16.h>
template <int N> __global__ void copy(const __hip_bfloat16* in, __hip_bfloat16* out) {
    __shared__ float tile[N];
    tile[N - 1 - threadIdx.x] = __bfloat162float(in[blockIdx.x * N + N - 1 - threadIdx.x]);
    __syncthreads();
    float value = tile[threadIdx.x];
    out[blockIdx.x * N + threadIdx.x] = __float2bfloat16(value);
}
extern "C" void launch(const __hip_bfloat16* in, __hip_bfloat16* out, int size, int lds) {
    hipLaunchKernelGGL(copy<128>, dim3(size / 128), dim3(128), lds, 0, in, out);
}
"""


@functools.cache
def library():
    folder = tempfile.mkdtemp()
    source, built = f"{folder}/k.hip", f"{folder}/k.so"
    with open(source, "w") as file:
        file.write(SOURCE)
    subprocess.run(["hipcc", "-shared", "-fPIC", source, "-o", built])
    return ctypes.CDLL(built) if os.path.exists(built) else None


def custom_kernel(data):
    a = data[0].clone()
    if library():
        a.zero_()
        library().launch(*(ctypes.c_void_p(t.data_ptr()) for t in (data[0], a)), a.numel(), 0)
    codes, scales = dynamic_mxfp4_quant(a)
    codes = codes.view(aiter.dtypes.fp4x2)
    return aiter.gemm_a4w4(codes, data[3], aiter.fp4_utils.e8m0_shuffle(scales), data[4])
'''
BUILD = 'subprocess.run(["hipcc", "-shared", "-fPIC", source, "-o", built])'


@pytest.fixture(scope="module")
def session():
    with Session(PROBLEM, "MI355X") as session:
        yield session


def changed(session, old="", new=""):
    assert old in COPY
    return session.snapshot(COPY.replace(old, new).encode())


@needs_compilers
def test_the_rendered_quantiser_runs_and_has_gfx950_figures(session):
    result = session.verify(RENDERED, CASE)
    assert (result.verdict, result.mismatched) == (Verdict.PASS, 0)
    launch = result.launches[0]
    assert (launch.kind, launch.name, launch.grid) == ("hip", "quantise_and_shuffle", (2, 1, 1))
    assert (launch.compiled.target, launch.compiled.spills) == ("gfx950", 0)
    assert 8 <= launch.compiled.registers <= 64
    assert session.trace(RENDERED, CASE).launches == result.launches


@pytest.mark.parametrize(
    "build",
    [
        BUILD,
        BUILD.replace('"hipcc"', '"/opt/rocm/llvm/bin/amdclang++", "-x", "hip"'),
        "os.system(f\"{shutil.which('hipcc')} -shared {source} -L/opt/rocm/lib -o {built} 2>&1\")",
    ],
)
@needs_compilers
def test_a_hand_written_kernel_with_lds_and_a_barrier_runs(session, build):
    result = session.verify(changed(session, BUILD, build), CASE)
    assert result.verdict == Verdict.PASS
    assert result.launches[0].compiled.shared_bytes == 512


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("float value = tile[", "float value = K_half[", "submission.py:13: the gfx950 compile"),
        ("float tile[N];", "volatile float tile[400 * N];", "local memory (204800) exceeds"),
        ('"-fPIC"', '"--offload-arch=gfx942"', "the GPU is gfx950"),
    ],
)
@needs_compilers
def test_a_file_that_falls_back_is_told_of_its_failed_build_in_each_case(session, old, new, cause):
    path = changed(session, old, new)
    for _ in range(2):
        result = session.verify(path, CASE)
        assert result.verdict == Verdict.PASS
        assert cause in message(result, "failed-build")


@needs_compilers
def test_a_launch_that_the_gpu_would_refuse_fails(session):
    result = session.verify(changed(session, "a.numel(), 0", "a.numel(), 163840"), CASE)
    assert "164,352 bytes of LDS" in message(result, "hip-launch")


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ('"hipcc"', '"/opt/rocm/bin/amdclang"', "copy did not run: it is built by /opt/rocm"),
        ('"hipcc"', '"nvcc"', "built by nvcc"),
        ('"-shared"', '"--genco"', "hipcc -shared"),
        ("__syncthreads();", "__builtin_amdgcn_s_memtime();", "amdgcn.s.memtime"),
        (BUILD, "ctypes.CDLL('libhipblas.so')", "libhipblas.so"),
    ],
)
@needs_compilers
def test_a_build_that_cannot_run_here_is_unchecked_in_every_case(session, old, new, cause):
    if session.machine.kind == "rocm":
        pytest.skip("these all run on ROCm")
    path = changed(session, old, new)
    for _ in range(2):
        result = session.verify(path, CASE)
        assert result.verdict == Verdict.UNCHECKED
        assert cause in message(result, "hip-not-run")


def test_a_file_that_looks_for_rocm_and_never_builds_is_unchecked(session):
    guarded = f'if os.path.isdir("/opt/rocm-0.0"):\n        {BUILD}'
    result = session.verify(changed(session, BUILD, guarded), CASE)
    assert result.verdict == Verdict.UNCHECKED
    assert "looks for /opt/rocm-0.0" in message(result, "sought-on-board")


@needs_compilers
def test_a_file_that_looks_for_hipcc_finds_it_where_the_board_has_it(session):
    places = '["/opt/rocm-0.0/bin/hipcc", "/opt/rocm/bin/hipcc"]'
    guarded = f"if any(map(os.path.isfile, {places})):\n        {BUILD}"
    result = session.verify(changed(session, BUILD, guarded), CASE)
    assert (result.verdict, result.launches[0].kind) == (Verdict.PASS, "hip")


def test_with_no_compiler_for_gfx950_the_finding_says_what_to_install(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(trace.mode, "gpu", "MI355X")
    with pytest.raises(BuildError) as refusal:
        compile_devices([Unit("k.hip", "// no compiler", True, ())])
    finding = refusal.value.finding
    assert finding.severity == "unchecked" and "apt install clang-22" in finding.message


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
def test_the_rendered_file_builds_once_for_each_source_and_raises_on_failure(monkeypatch, tmp_path):
    """Its own logic, with no hook: a script in place of hipcc builds a launcher that fails."""
    hipcc = tmp_path / "hipcc"
    script = f"""\
        #!/bin/sh
        for output; do :; done
        echo built >> "{tmp_path}/log"
        echo 'int quantise() {{ return 98; }}' | gcc -shared -fPIC -x c - -o "$output"
    """
    hipcc.write_text(textwrap.dedent(script))
    hipcc.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setitem(sys.modules, "aiter", types.SimpleNamespace(dtypes=0, gemm_a4w4_asm=0))
    a = PROBLEM.generate(CASE, "cpu")[0]

    def quantise(comment=""):
        function = runpy.run_path(str(RENDERED))["quantise_with_hip"]
        function.__globals__["HIP_SOURCE"] += comment
        function(a)

    for comment in ("", "", "// changed"):
        with pytest.raises(RuntimeError, match="error 98"):
            quantise(comment)
    assert (tmp_path / "log").read_text().count("built") == 2
    hipcc.write_text("#!/bin/sh\nexit 1\n")
    with pytest.raises(Exception, match="non-zero exit status 1"):
        quantise("// broken")
