"""Division and the reciprocal as NVIDIA's GPUs approximate them.

`div.full` and `div.approx` multiply by a reciprocal that may be one step from the nearest float. So
41 / 41 can come out below 1, and `int(i / float(w))` a whole row off.
"""

from functools import cache
from pathlib import Path

import numpy as np

TABLE = Path(__file__).with_name("reciprocal_errors.npz")
SHIFT = 6
"""The table leaves out this many low bits of the fraction, so it has each whole number to 2^18.
Other values get the nearest float, which is at most one step from the GPU's."""
_SMALLEST = np.finfo(np.float32).smallest_normal


@cache
def reciprocal_errors() -> np.ndarray:
    """Return by how many steps an H100's reciprocal lies above the nearest, for each fraction."""
    return np.load(TABLE)["errors"]


def reciprocal(values: np.ndarray) -> np.ndarray:
    """Return `rcp.approx.ftz.f32` of float32 values that are not subnormal."""
    values = np.asarray(values, np.float32)
    with np.errstate(all="ignore"):
        exact = np.asarray(np.float32(1) / values)
        index, rest = np.divmod(values.view(np.uint32) & 0x7FFFFF, 1 << SHIFT)
        errors = reciprocal_errors()[index] * ((rest == 0) & np.isfinite(exact))
        rough = (exact.view(np.int32) + errors).view(np.float32)
        return np.where(np.abs(exact) < _SMALLEST, exact * 0, rough)


def quotient(dividends: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """Return `div.full.f32`. A divisor that is a constant gets the nearest reciprocal instead."""
    size = np.abs(divisors)
    scale = np.select([size < _SMALLEST, size > 2.0**126], [2.0**24, 0.25], 1).astype(np.float32)
    with np.errstate(all="ignore"):
        return dividends * scale * reciprocal(divisors * scale)
