"""CUTLASS's C++ headers: their installation, and a file that includes them."""

import subprocess

import pytest

from harness.code.symbols import short_name
from harness.emulate.threads.program import same_symbol
from harness.evaluate.session import Session
from harness.offtarget import cutlass_headers
from harness.problems import find_problem
from tests.compilers import needs_nvcc
from tests.in_process import run_command
from tests.paths import ROW_NORM

SOURCE = '''
import torch
from torch.utils.cpp_extension import load_inline

CODE = """
#include <cute/layout.hpp>
#include <cutlass/cluster_launch.hpp>
#include <cutlass/fast_math.h>
#include <cutlass/kernel_hardware_info.h>
__global__ void scale(float* x, const float* factors, int rows, int columns) {
    auto layout = cute::make_layout(cute::make_shape(rows, columns), cute::LayoutRight{});
    if (threadIdx.x < columns) x[layout(blockIdx.x, threadIdx.x)] *= factors[blockIdx.x];
}
extern "C" void start(float* x, const float* factors, int rows, int columns) {
    void* arguments[] = {&x, &factors, &rows, &columns};
    const dim3 block(cutlass::round_up(columns, 32));
    int version = 0;
    cudaDriverGetVersion(&version);
    using Hardware = cutlass::KernelHardwareInfo;
    const int pairs = Hardware::query_device_max_active_clusters(dim3(2), 1024, (void*)scale);
    if (version < 13000 || pairs != 148) return;
    cutlass::ClusterLauncher::launch(rows, dim3(1), block, 0, 0, (void*)scale, arguments);
}
"""
import ctypes
library = ctypes.CDLL(load_inline(
    "with_cutlass", "", CODE, is_python_module=False, no_implicit_headers=True,
    extra_include_paths=["/opt/cutlass/include", "/opt/cutlass/tools/util/include"],
))

def custom_kernel(data):
    out, factors = data.clone(), data.square().mean(1).rsqrt()
    library.start(*(ctypes.c_void_p(x.data_ptr()) for x in (out, factors)), *data.shape)
    return out
'''


@needs_nvcc
@pytest.mark.skipif(not cutlass_headers.installed_release(), reason="needs `install-cutlass`")
def test_a_file_with_the_boards_include_paths_builds_and_runs():
    with Session(find_problem(str(ROW_NORM)), "B200", device="cpu") as session:
        case = {"rows": 3, "columns": 40, "seed": 1}
        result = session.verify(session.snapshot(SOURCE.encode()), case)
    assert result.verdict == "pass" and result.launches[0].name == "scale", result.findings


def test_the_tag_is_installed_and_a_failed_download_keeps_it(tmp_path, monkeypatch, capsys):
    upstream = tmp_path / "upstream"
    for name in ("include/cutlass", "tools/util/include"):
        (upstream / name).mkdir(parents=True)
        parts = zip(("MAJOR", "MINOR", "PATCH"), (4, 5, 2), strict=True)
        text = "".join(f"#define CUTLASS_{part} {number}\n" for part, number in parts)
        (upstream / name / "version.h").write_text(text)
    git = ["git", "-C", upstream, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for step in ("init", "add .", "commit -m headers", "tag v4.5.2"):
        subprocess.run([*git, *step.split()], check=True, capture_output=True)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.delenv("CUTLASS_PATH", raising=False)
    monkeypatch.setattr(cutlass_headers, "_REPOSITORY", upstream.as_uri())
    assert cutlass_headers.environment()["CUTLASS_PATH"] == "/opt/cutlass"
    assert run_command(capsys, "install-cutlass", "--json").json["release"] == "4.5.2"

    monkeypatch.setattr(cutlass_headers, "_REPOSITORY", (tmp_path / "gone").as_uri())
    assert "--from-pypi" in run_command(capsys, "install-cutlass").stderr
    assert cutlass_headers.installed_release() == "4.5.2"
    assert cutlass_headers.environment()["CUTLASS_PATH"] == str(tmp_path / "kettle/cutlass")


@needs_nvcc
def test_a_kernel_with_a_very_long_symbol_is_found_under_either_spelling():
    arguments = "I" + "Li7E" * 300 + "EEvv"
    on_host, on_device = (f"_ZN7cutlass{x}13device_kernel{arguments}" for x in ("L", ""))
    assert same_symbol(on_host, [on_device, on_device.replace("7E", "8E")]) == on_device
    assert short_name(on_device) == "device_kernel"
