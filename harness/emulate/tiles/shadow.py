"""The history of every address that a launch may write."""

from collections.abc import Callable

import numpy as np

from harness.emulate.tiles.races import History

Step = Callable[[History, bool, int], tuple[History, bool]]
"""Takes a history, whether the value changes, and a lane that it stands for."""


class Shadow:
    """Covers a span of bytes in cells, which are as wide as the narrowest access so far.

    A cell holds the number of its history. The lanes of an access mostly share one, so the work
    in Python is by the access and not by the lane.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._shift = -1
        self._cells = np.zeros(0, np.int32)
        self._histories = [History()]

    def cells_of(self, offsets: np.ndarray, width: int) -> np.ndarray:
        """Return the cells of each lane in turn, for an access of `width` bytes."""
        bits = int(np.bitwise_or.reduce(offsets)) | width
        shift = (bits & -bits).bit_length() - 1
        if self._shift < 0:
            self._cells, self._shift = np.zeros((self._size >> shift) + 1, np.int32), shift
        elif shift < self._shift:
            self._cells, self._shift = self._cells.repeat(1 << self._shift - shift), shift
        cells, span = offsets >> self._shift, width >> self._shift
        return cells if span == 1 else (cells[:, None] + np.arange(span)).ravel()

    def advance(
        self, cells: np.ndarray, lanes: int, step: Step, changed: np.ndarray | None = None
    ) -> np.ndarray | None:
        """Apply `step` to each cell's history. Return which lanes raced, or None if none did."""
        span = len(cells) // lanes
        keys = self._cells.take(cells) << 1
        if changed is not None:
            keys |= changed if span == 1 else changed.repeat(span)
        if len(keys) == 1 or (keys == keys[0]).all():
            number, raced = self._next(int(keys[0]), 0, step)
            if number != keys[0] >> 1:
                self._cells[cells] = number
            return np.ones(lanes, bool) if raced else None
        distinct, firsts, which = np.unique(keys, return_index=True, return_inverse=True)
        pairs = zip(distinct.tolist(), firsts.tolist(), strict=True)
        results = np.array([self._next(key, first // span, step) for key, first in pairs])
        self._cells[cells] = results[which, 0]
        return results[which, 1].reshape(lanes, span).any(1) if results[:, 1].any() else None

    def _next(self, key: int, lane: int, step: Step) -> tuple[int, bool]:
        past = self._histories[key >> 1]
        history, raced = step(past, bool(key & 1), lane)
        if history is past:
            return key >> 1, raced
        self._histories.append(history)
        return len(self._histories) - 1, raced
