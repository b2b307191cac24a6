"""The pages behind a CPU tensor: which are in use, and giving them back to the system."""

import ctypes
import mmap

from torch import Tensor

_PIECE_BYTES = 64 << 20
_madvise, _mincore = ctypes.CDLL(None).madvise, ctypes.CDLL(None).mincore
_madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_mincore.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_char_p]


def touched_pieces(raw: Tensor) -> list[Tensor]:
    """Return the pieces of these bytes that have a page in memory."""

    def is_touched(piece: Tensor) -> bool:
        lead = piece.data_ptr() % mmap.PAGESIZE
        states = ctypes.create_string_buffer(_PIECE_BYTES // mmap.PAGESIZE + 1)
        return _mincore(piece.data_ptr() - lead, lead + len(piece), states) or 1 in states.raw

    return list(filter(is_touched, raw.split(_PIECE_BYTES)))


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
