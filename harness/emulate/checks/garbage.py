"""The bytes that stand for memory which nothing has set, or which lies outside every tensor."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

POISON = 0xFF
"""NaN in every float type."""
LARGE_POISON = 0x5A
"""Finite and positive in every type, where POISON is NaN, negative or the largest code."""

_byte = POISON


def byte() -> int:
    """Return what a stray or unset read now gives, in each of its bytes."""
    return _byte


def values(count: int, dtype: type) -> np.ndarray:
    return np.full(count * np.dtype(dtype).itemsize, _byte, np.uint8).view(dtype)


@contextmanager
def other_garbage() -> Iterator[None]:
    """Give other garbage for a while. If a result changes with it, the garbage has reached it."""
    global _byte
    _byte = LARGE_POISON
    try:
        yield
    finally:
        _byte = POISON
