from importlib.util import find_spec

import pytest

from harness.evaluate.session import Session
from harness.problems import find_problem
from tests.paths import ROW_NORM

pytestmark = pytest.mark.skipif(not find_spec("helion"), reason="needs the extra `helion`")

SOURCE = """
import helion
import helion.language as hl
import torch

@helion.kernel(config=helion.Config(block_sizes=[2]))
def custom_kernel(x):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        values = x[rows, :]
        out[rows, :] = values * torch.rsqrt((values * values).mean(1))[:, None]
    return out
"""
PINNED = "config=helion.Config(block_sizes=[2])"


@pytest.fixture(scope="module")
def verify():
    problem = find_problem(str(ROW_NORM))
    with Session(problem, "B200", device="cpu") as session:

        def run(old="", new=""):
            assert old in SOURCE
            path = session.snapshot(SOURCE.replace(old, new).encode())
            return session.verify(path, problem.tests[0])

        yield run


def test_a_kernel_runs_as_the_triton_that_it_becomes(verify):
    result = verify()
    assert result.verdict == "pass", result.findings
    assert [(one.kind, one.compiled.target) for one in result.launches] == [("triton", "sm_100")]


def test_a_config_is_judged_by_the_targets_features(verify):
    assert verify("[2]", "[2], range_warp_specializes=[None]").verdict == "pass"


@pytest.mark.parametrize(
    ("old", "new", "verdict", "code"),
    [
        ("rsqrt", "sqrt", "fail", "mismatch"),
        ("[2]", "[2, 2, 2]", "fail", "exception"),
        (PINNED, "", "unchecked", "helion-search"),
        (PINNED, "configs=[{'block_sizes': [n]} for n in (1, 2)]", "unchecked", "helion-search"),
        ("[2]", "[2], advanced_controls_file='absent.acf'", "unchecked", "helion-gap"),
        (PINNED, f"{PINNED}, backend='cute'", "unchecked", "helion-gap"),
    ],
)
def test_what_is_wrong_or_left_open_is_named(verify, old, new, verdict, code):
    result = verify(old, new)
    assert (result.verdict, result.findings[0].code) == (verdict, code), result.findings
