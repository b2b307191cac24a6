import pytest

from harness.evaluate.session import Session
from harness.problems import find_problem
from tests.paths import ROW_NORM

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="comes with torch's CUDA build")
SOURCE = """
from cuda.bindings import nvrtc

nvrtc.nvrtcVersion = lambda: (0, {major}, 0)
_, program = nvrtc.nvrtcCreateProgram(b"__global__ void k() {{ {body} }}", b"k.cu", 0, [], [])
assert not nvrtc.nvrtcCompileProgram(program, 0, [])[0]
"""


@pytest.mark.parametrize(
    ("major", "body", "verdict"),
    [
        (12, "__newer();", "unchecked"),
        (13, "__newer();", "fail"),
        (12, "int x", "fail"),
        (12, "typo();", "fail"),
    ],
)
def test_only_a_typo_is_certain_with_an_older_nvrtc(major, body, verdict):
    problem = find_problem(str(ROW_NORM))
    with Session(problem, "H100", device="cpu") as session:
        path = session.snapshot(SOURCE.format(major=major, body=body).encode())
        assert session.trace(path, problem.tests[0]).verdict == verdict
