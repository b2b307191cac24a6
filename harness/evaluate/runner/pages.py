"""Give a CPU tensor's memory back to the system, and keep its address."""

import ctypes
import mmap

from torch import Tensor

_PIECE_BYTES = 64 << 20
_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


def give_back(raw: Tensor) -> None:
    """Free the whole pages among these bytes. They then read as zeros."""
    start = raw.data_ptr() + -raw.data_ptr() % mmap.PAGESIZE
    size = (raw.data_ptr() + len(raw) - start) // mmap.PAGESIZE * mmap.PAGESIZE
    _madvise(start, max(0, size), mmap.MADV_DONTNEED)


def move(to: Tensor, raw: Tensor) -> None:
    """Copy bytes that are not needed afterwards, without ever holding all of them twice."""
    for target, source in zip(to.split(_PIECE_BYTES), raw.split(_PIECE_BYTES), strict=True):
        target.copy_(source)
        give_back(source)
