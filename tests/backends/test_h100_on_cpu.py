"""The bundled variants for the H100, run on the thread engine with all its checks."""

import pytest

from harness.evaluate.session import Session
from harness.problems import moe_mxfp4, mxfp4_mm
from tests.backends.test_fused_moe import case_of, source_of
from tests.compilers import needs_nvcc

pytestmark = needs_nvcc


@pytest.mark.parametrize(
    ("variant", "problem", "cases", "kernels"),
    [
        (
            "h100",
            mxfp4_mm.PROBLEM,
            [{"m": m, "n": 208, "k": 448, "seed": 1} for m in (24, 72)],
            {"hopper_mma", "hopper_wgmma"},
        ),
        (
            "moe-h100",
            moe_mxfp4.PROBLEM,
            [case_of(512, 256, 3, 2, 1, 19)],
            {"moe_prepare", "moe_experts"},
        ),
    ],
    ids=["h100", "moe-h100"],
)
def test_it_passes_on_small_cases(variant, problem, cases, kernels):
    with Session(problem, "H100", device="cpu") as session:
        path = session.snapshot(source_of(variant).encode())
        results = [session.verify(path, case) for case in cases]
    for result in results:
        assert (result.verdict, result.mismatched) == ("pass", 0), result.findings
    assert kernels <= {launch.name for result in results for launch in result.launches}
