"""Whether `tl.multiple_of`, `tl.max_contiguous` and `tl.max_constancy` tell the truth.

Each function takes a hint of one number for each axis, and returns what contradicts it, or None.
`step` is the distance between neighbours: 1 for integers, and an element's bytes for pointers.
"""

import numpy as np


def multiple_of(values: np.ndarray, hint: list[int], step: int) -> str | None:
    """The hint is about the first of each run of consecutive values, as in `16, 17, 18, 19`."""
    starts = [_starts_a_run(values, axis, step) for axis in range(values.ndim)]
    # Where a tile has runs, the compiler reads along them, and the other axes' numbers are idle.
    axes = [axis for axis, first in enumerate(starts) if not first.all()] or range(values.ndim)
    for axis in axes:
        firsts = values[starts[axis]]
        if hint[axis] > 1 and (wrong := firsts[firsts % hint[axis] != 0]).size:
            over = int(wrong[0]) % hint[axis]
            return f"a run of values starts {over} past a multiple of {hint[axis]}"
    return None


def max_contiguous(values: np.ndarray, hint: list[int], step: int) -> str | None:
    return _broken_group(values, hint, step, "consecutive")


def max_constancy(values: np.ndarray, hint: list[int], step: int) -> str | None:
    return _broken_group(values, hint, 0, "equal")


def _starts_a_run(values: np.ndarray, axis: int, step: int) -> np.ndarray:
    first = values.take([0], axis)
    return np.diff(values, axis=axis, prepend=first) != step


def _broken_group(values: np.ndarray, hint: list[int], step: int, wanted: str) -> str | None:
    for axis, group in enumerate(hint):
        if group > 1:
            lanes = np.nonzero(np.diff(values, axis=axis) != step)[axis] + 1
            if (inside := lanes[lanes % group != 0]).size:
                lane = int(inside[0])
                return f"lanes {lane - 1} and {lane} of axis {axis} are not {wanted}"
    return None
