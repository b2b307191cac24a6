import textwrap
from pathlib import Path

import pytest

from harness import api
from harness.forms import Form
from harness.inlining.side_by_side import Part, Routes, side_by_side
from harness.results.ledger import CaseRecord, Run, append, policy_of, target_fields
from harness.targets import resolve_target
from harness.tuning.merging import write_merged
from harness.workspace import Workspace
from tests.boards import make_board

SIZES = (16, 32, 48)
# Right only on the sizes that it names, so that a wrong route gives a wrong result.
TRITON = """\
    import torch, triton, triton.language as tl

    GOOD = {good}
    BLOCK = tl.constexpr({block})

    @triton.jit
    def kernel(x, out, factor):
        at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        tl.store(out + at, factor * tl.load(x + at))

    def custom_kernel(data):
        out = torch.empty_like(data)
        kernel[(data.numel() // BLOCK.value,)](data, out, 2.0 if len(data) in GOOD else 3.0)
        return out
"""


@pytest.fixture
def board(run):
    benchmarks = [{"size": size, "seed": 1} for size in SIZES]
    return make_board(Path("board"), benchmarks=benchmarks, ranking_by="geom")


def record(board, name, times):
    target = resolve_target(name, Workspace(), board.address)
    cases = [
        CaseRecord(case=case, verdict="pass", policy=policy_of(target, case), mean_ns=time)
        for case, time in zip(board.benchmarks, times, strict=True)
    ]
    setting = {"command": "submit", "device": "H100", "mode": "benchmark", "verdict": "pass"}
    append(Workspace(), Run(**target_fields(target), **setting, cases=cases), target.source)


def test_a_variant_its_older_code_and_a_file_become_one_checked_submission(board, run):
    Path("variants").mkdir()
    Path("variants/v.yaml").write_text("problem: ../board\ntemplate: v.j2")
    Path("variants/v.j2").write_text(textwrap.dedent(TRITON.format(good=[32], block=128)))
    record(board, "v", [30, 13.9, 30])
    Path("variants/v.j2").write_text(textwrap.dedent(TRITON.format(good=[8, 16], block=64)))
    record(board, "v", [10, 17.5, 20])
    Path("upstream.py").write_text(textwrap.dedent(TRITON.format(good=[48], block=256)))
    record(board, "upstream.py", [40, 40, 10])
    result = run("best", "--json").json
    assert list(result["merged"]["shapes"].values()) == ["v", "v", "upstream"]
    assert [one["mean_ns"] for one in result["files"]] == pytest.approx([13.9, 10])
    evaluation = result["evaluation"]
    assert (evaluation["verdict"], len(evaluation["cases"])) == ("pass", 4), evaluation["findings"]
    assert evaluation["path"] == result["merged"]["path"] == "submissions/best-merged.py"


def test_a_merge_that_breaks_an_upload_rule_fails(board):
    for name, times in (("a.py", [1, 1, 9]), ("b.py", [9, 9, 1])):
        Path(name).write_text(f"def custom_kernel(data): return 2 * data\n#{name * 150_000}\n")
        record(board, name, times)
    result = api.best()
    assert (result.exit_status, result.evaluation.findings[0].code) == (1, "file-size")


def test_shapes_whose_inputs_look_alike_share_a_file(board):
    a, b = (Part(name, f"def custom_kernel(data): return {name!r}".encode()) for name in "ab")

    def forms(problem, cases):
        rows = [Form("tensor", "float32", (min(case["size"], 32),)) for case in cases]
        return [Form("sequence", "tuple", parts=[(0, Form("plain", "1")), (1, x)]) for x in rows]

    winners = {"size: 16": b, "size: 48": b}
    merged = write_merged(board, "H100", winners, a, "m", Workspace(), forms)
    assert list(merged.shapes.values()) == ["b", "a", "a"]
    assert "(size: 32) and (size: 48) have inputs of the same sizes" in merged.warnings[0]
    assert "    shape = data[1].shape\n    if shape == (16,):\n" in merged.path.read_text()


def test_parts_get_extensions_and_operators_of_their_own():
    source = """\
        #!POPCORN leaderboard old
        from __future__ import annotations
        from fake import load_inline, torch
        NAME = "ext"
        load_inline(name=NAME, cuda_sources="TORCH_LIBRARY(mine, m) {} PYBIND11_MODULE(ext, m)")
        def custom_kernel(data): return torch.ops.mine.run(data), "mine::run"
    """
    first = Part("v", textwrap.dedent(source).encode())
    second = Part("v", first.source + b"torch.backends.cuda.matmul.allow_tf32 = True\n")
    text, warnings = side_by_side(Routes(["data"], {(1,): second}, first), "# header")
    compile(text, "merged.py", "exec")
    assert "POPCORN" not in text and text.count("__future__") == 1
    renamed = (
        'load_inline(name=NAME_v + "_2", cuda_sources="TORCH_LIBRARY(mine_2, m) {} '
        'PYBIND11_MODULE(ext_2, m)")\n'
        'def custom_kernel_v_2(data): return torch.ops.mine_2.run(data), "mine_2::run"'
    )
    assert renamed in text and text.count("TORCH_LIBRARY(mine, m)") == 1
    [warning] = warnings
    assert warning.startswith("v has `torch.backends.cuda.matmul.allow_tf32 = True`, which now")
