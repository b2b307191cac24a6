import os
from pathlib import Path

import pytest
import yaml

from harness import api
from harness.code.tools import clang, run_tool
from harness.offtarget.native.build.tools import find_nvcc
from tests.boards import make_board
from tests.compilers import needs_nvcc

REFERENCE = """
    def generate_input(size, seed):
        x = torch.randn(size, 2 * size, device="cuda")
        return x.T, x.half(), [x], 3

    def ref_kernel(data):
        turned, float, _, scale = data
        return turned * scale, float[0]
"""


@pytest.fixture
def board(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return make_board(tmp_path / "board", REFERENCE).address


@needs_nvcc
def test_a_cuda_start_passes_and_a_fault_in_it_names_its_own_line(board):
    made = api.new(board, name="mine", lang="cuda")
    assert "data: (float32[16, 8] with strides [1, 16], float16[8, 16]" in made.to_json()["outline"]
    assert api.evaluate("mine", mode="test").verdict == "pass"
    ptx, sass = sorted(api.check("mine", cases=[1], asm="asm").written)
    run_tool(find_nvcc().with_name("ptxas"), "-arch=sm_90", ptx, "-o", "cubin")
    assert "STG.E" in sass.read_text()
    flags = yaml.safe_load(Path("src/.clangd").read_text())["CompileFlags"]["Add"]
    run_tool(clang(), *flags, "--cuda-device-only", "-nocudalib", "-E", "-x", "cuda", os.devnull)
    lines = made.editable.read_text().split("\n")
    number = next(n for n, line in enumerate(lines, 1) if "i < result_1_size" in line)
    lines[number - 1] = lines[number - 1].replace("i <", "i <=")
    made.editable.write_text("\n".join(lines))
    findings = api.evaluate("mine", mode="test").to_json()["findings"]
    [stray] = [one for one in findings if one["code"] == "write-outside-tensor"]
    assert f"src/mine.cu:{number}" in stray["message"]


def test_agents_are_told_of_each_board_once_and_a_users_own_file_is_kept(board):
    api.init(".")
    assert Path("AGENTS.md") in api.new(board, name="a").files
    told = Path("AGENTS.md").read_text()
    assert "## The loop" in told and "## The board board" in told and "size: 16" in told
    assert Path("AGENTS.md") not in api.new(board, name="b").files
    Path("AGENTS.md").write_text("# Mine\n")
    api.new(board, name="c")
    assert Path("AGENTS.md").read_text() == "# Mine\n"
