"""`/` misses a whole quotient exactly where an H100 does. On an NVIDIA card these run there."""

import pytest
import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

from tests.patched import patched


@triton.jit
def quotients(out, width, WIDTH: tl.constexpr):
    first = tl.zeros((1,), tl.int32)
    x, held = (first + width).to(tl.float32), WIDTH
    for _ in range(width // WIDTH):
        tl.store(out + first, x / width)
        tl.store(out + first + 1, x / WIDTH)
        tl.store(out + first + 2, x / held)
        tl.store(out + first + 3, x * (1.0 / width))
        tl.store(out + first + 4, tl.math.div_rn(x, x))
        tl.store(out + first + 5, (x.to(tl.float64) / width).to(tl.float32))


@triton.jit
def fast_quotient(out, width):
    tl.store(out, libdevice.fast_dividef(tl.load(out), width))


def whole_parts(width):
    out = torch.zeros(6, device="cuda")
    quotients[(1,)](out, width, width)
    return out.int().tolist()


# The card's reciprocal of 37 is lower than the nearest float, and that of 61 higher.
@pytest.mark.parametrize(
    ("width", "expected"),
    [(41, [0, 0, 0, 0, 1, 1]), (37, [0, 1, 1, 0, 1, 1]), (61, [1, 0, 0, 1, 1, 1]), (7, [1] * 6)],
)
@patched("any", gpu="H100")
def test_a_width_over_itself_on_nvidia(width, expected):
    assert whole_parts(width) == expected
    out = torch.full((1,), float(width), device="cuda")
    fast_quotient[(1,)](out, float(width))
    assert int(out) == expected[0]


@patched()
def test_amd_divides_exactly():
    assert whole_parts(41) == [1, 1, 1, 0, 1, 1]
