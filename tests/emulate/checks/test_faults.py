import pytest

from harness.emulate.checks import faults, limits
from harness.gpus import GPUS
from harness.trace import Launch


@pytest.mark.parametrize(
    ("gpu", "fits", "too_large"),
    [
        ("H100", (2**31 - 1, 65_535, 65_535), (2**31, 1, 1)),
        ("H100", (1, 65_535), (1, 65_536)),
        ("T4", (1, 1, 65_535), (1, 1, 65_536)),
        ("MI355X", (2**24 - 1, 70_000, 70_000), (2**24, 1, 1)),
    ],
)
def test_each_vendor_has_its_own_grid_limits(gpu, fits, too_large):
    def refusal(grid):
        launch = Launch("cuda", "k", grid=grid, block=(256,))
        return limits.refusal(GPUS[gpu], launch, limits.Bounds(), None)

    assert refusal(fits) is None
    assert refusal(too_large).finding.code == "grid-too-large"


def test_only_a_near_read_is_a_warning():
    assert faults.stray_code(False, 224 << 10).severity == "warning"
    assert faults.stray_code(False, 1 << 20).severity == "error"
    assert faults.stray_code(True, 0).severity == "error"
