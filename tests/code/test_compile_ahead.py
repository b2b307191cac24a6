"""nvcc's outcomes are kept, and an edited kernel is compiled before anything asks for it."""

import os
import time

import pytest

from harness.code import nvcc
from harness.code.compile_ahead import compiling_ahead, guesses
from harness.offtarget.native.build import tools
from tests.compilers import needs_nvcc

pytestmark = needs_nvcc

KERNEL = "__global__ void fill(int* x) { *x = 1; }"


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KETTLE_CACHE_DIR", str(tmp_path / "cache"))


def job(kernel):
    command = [str(tools.nvcc()), "-cubin", "-arch=sm_90", "fill.cu"]
    return nvcc.Job(command, {"fill.cu": f"// torch adds this.\n{kernel}"})


def file_with(kernel, rest=""):
    return f"{rest}\nSOURCE = {kernel!r}".encode()


def forbid_compiling(monkeypatch):
    monkeypatch.setattr(nvcc, "run_tool", lambda *_, **__: pytest.fail("nvcc ran again"))


def test_an_edit_is_compiled_by_the_time_that_the_file_asks(tmp_path, monkeypatch):
    path, edited = tmp_path / "mine.py", KERNEL.replace("1", "12345")
    with compiling_ahead(path, file_with(KERNEL), os.environ):
        nvcc.run(job(KERNEL))
    forbid_compiling(monkeypatch)
    with compiling_ahead(path, file_with(edited, rest="import os"), os.environ):
        deadline = time.monotonic() + 60
        while len(list(tmp_path.glob("cache/native/*/outcome"))) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert "12345" in nvcc.run(job(edited)).ptx
    assert guesses(file_with(edited), file_with(edited, rest="size = 2")) == []
    assert guesses(file_with(edited), b"not Python (") == []


def test_a_typo_is_kept_and_a_missing_header_is_not(tmp_path, monkeypatch):
    including = job(f'#include "{tmp_path}/later.h"\n{KERNEL}')
    assert nvcc.run(including).is_refused
    (tmp_path / "later.h").touch()
    assert not nvcc.run(including).is_refused
    typo = job(KERNEL.replace("*x =", "*y ="))
    first = nvcc.run(typo)
    forbid_compiling(monkeypatch)
    assert first.is_refused and '"y" is undefined' in first.log and nvcc.run(typo) == first
