"""A run on a GPU also gets the CPU's checks. Here the GPU's run is made up."""

from harness.evaluate.records import CaseResult
from harness.evaluate.second_look import SecondLook
from harness.targets import resolve_target
from harness.trace import Compiled, Launch
from harness.workspace import Workspace
from tests.boards import codes
from tests.paths import ROW_NORM

SOURCE = """
import torch, triton, triton.language as tl

@triton.jit
def mark(scratch, ROWS: tl.constexpr):
    if ROWS == 3:
        tl.inline_asm_elementwise("mov.u32 $0, %pm0;", "=r", [], tl.int32, False, 1)
    tl.store(scratch + ROWS // 4, 0)

def custom_kernel(x):
    mark[1,](x.new_zeros(1), len(x))
    return x * x.square().mean(1, keepdim=True).rsqrt()
"""


def passed_on_a_gpu(rows, code):
    launch = Launch("triton", "mark", {}, (1,), Compiled("sm_90", code, "", 0, 0, 0), {}, rows)
    return CaseResult({"rows": rows, "columns": 8, "seed": 1}, launches=[launch])


def test_the_smallest_case_of_each_kernel_is_run_on_the_cpu(tmp_path):
    (tmp_path / "mine.py").write_text(SOURCE)
    target = resolve_target(str(tmp_path / "mine.py"), Workspace(tmp_path), str(ROW_NORM))
    results = [passed_on_a_gpu(*one) for one in ((2, "a"), (3, "b"), (5, "c"), (4, "c"))]
    with SecondLook(target, None) as look:
        look.begin(results[:2])
        look.begin(results)
        look.add_findings()
    assert list(map(codes, results)) == [[], ["races-not-checked"], [], ["write-outside-tensor"]]
