"""A result says so when the tests never launch the kernel that is ranked."""

import pytest

from harness.evaluate.evaluation import evaluate
from harness.targets import resolve_target
from harness.workspace import Workspace
from tests.paths import ROW_NORM

SOURCE = """
import triton, triton.language as tl

@triton.jit
def fast(x, COLUMNS: tl.constexpr):
    at = x + tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    tl.store(at, tl.load(at) * tl.rsqrt(tl.sum(tl.load(at) * tl.load(at)) / COLUMNS))

def custom_kernel(x):
    if x.shape[1] != 8192:
        return x * x.square().mean(1, keepdim=True).rsqrt()
    fast[len(x),](out := x.clone(), 8192)
    return out
"""


def notes(folder, source, mode):
    (folder / "mine.py").write_text(source)
    target = resolve_target(str(folder / "mine.py"), Workspace(folder), str(ROW_NORM))
    evaluation = evaluate(target, mode=mode)
    assert evaluation.verdict == "pass"
    return [found.message for found in evaluation.findings if found.code == "tests-miss-kernel"]


@pytest.mark.parametrize("mode", ["test", None])
def test_the_kernel_and_its_case_are_named(tmp_path, mode):
    (note,) = notes(tmp_path, SOURCE, mode)
    assert note.startswith("no test launches fast, which the ranked case ") and "8192" in note
    assert ("not been run" in note) == (mode == "test")


def test_a_kernel_that_no_case_launches_is_no_cause(tmp_path):
    assert not notes(tmp_path, SOURCE.replace("!= 8192", "!= 0"), "test")
