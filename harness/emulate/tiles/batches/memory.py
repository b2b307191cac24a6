"""A batch's loads, stores and atomics, and the proof that their order cannot matter."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import prod

import numpy as np

from harness.emulate.checks import garbage
from harness.emulate.tiles.batches.turns import Turns
from harness.emulate.tiles.bounds import Guard
from harness.emulate.tiles.memory import Change, Memory, Watchlist
from harness.emulate.tiles.ordering import Program
from harness.emulate.tiles.races import COMMUTING, Access, Detector, Kind
from harness.emulate.tiles.regions import Region, Span
from harness.trace import Order

Index = np.ndarray | slice
_Piece = tuple[Region, Index, np.ndarray | None]
"""A region, an index into its view, and the lanes that go there (None for all)."""


class NotBatchable(Exception):
    """The launch must be run one program at a time."""


@dataclass(frozen=True)
class _Use:
    """The one way in which a launch uses a span that it writes."""

    width: int
    operation: str
    """Of atomics that commute, or one of the two below."""


_PLAIN, _IN_TURNS = "loads and stores", "polls and other atomics"


class BatchMemory(Memory):
    """Each element of a written tensor belongs to the first lane that touches it."""

    def __init__(
        self, guard: Guard, detector: Detector, watchlist: Watchlist, grid: tuple[int, ...]
    ) -> None:
        super().__init__(guard, detector, watchlist)
        self.programs = np.zeros(0, np.int64)
        """The batch, by each one's flat index."""
        self.mask = np.ones((1, 1), bool)
        """Of the access that comes next, in the shape of its pointers."""
        self._grid, self._next_number = grid, 1
        self._first_numbers: dict[int, int] = {}
        self._uses: dict[Span, _Use] = {}
        self._owners: dict[Span, np.ndarray] = {}
        self._turns: dict[Span, Turns] = {}
        self._overwritten: list[tuple[np.ndarray, Index, np.ndarray]] = []

    def begin(self, programs: np.ndarray) -> None:
        self.programs, self.program, self._overwritten = programs, Program((0, 0, 0)), []

    def undo_batch(self) -> None:
        """Put back what the batch has written. Its lanes will claim the same elements again."""
        for view, index, old in reversed(self._overwritten):
            view[index] = old

    def forget(self) -> None:
        super().forget()
        self._uses, self._owners, self._turns, self._overwritten = {}, {}, {}, []

    def load(
        self, addresses: np.ndarray, dtype: type, describe: Callable[[], Access]
    ) -> np.ndarray:
        values, width = None, np.dtype(dtype).itemsize
        for region, index, lanes in self._pieces(addresses, dtype, writing=False):
            region.span.was_read = True
            if region.span.shadow and (access := describe()).kind is Kind.POLL:
                self._take_turns(region, index, lanes, width, access)
            elif region.span.shadow:
                self._claim(region, index, lanes, width)
            if lanes is None:
                return _gathered(region.view(dtype), index)
            values = garbage.values(addresses.size, dtype) if values is None else values
            values[lanes] = region.view(dtype)[index]
        return garbage.values(addresses.size, dtype) if values is None else values

    def store(self, addresses: np.ndarray, values: np.ndarray, access: Access) -> None:
        bits = values.view(f"u{values.itemsize}")
        for region, index, lanes in self._pieces(addresses, bits.dtype.type, writing=True):
            self._watch(region)
            self._claim(region, index, lanes, bits.itemsize)
            view = region.view(bits.dtype.type)
            self._overwritten.append((view, index, _gathered(view, index)))
            view[index] = bits if lanes is None else bits[lanes]

    def update(
        self, addresses: np.ndarray, dtype: type, change: Change, atomic: Access
    ) -> np.ndarray:
        before = garbage.values(addresses.size, dtype)
        for region, offsets, some in self._resolve(addresses, dtype, writing=True):
            self._watch(region)
            region.span.was_read = True
            if atomic.operation in COMMUTING and not atomic.returns:
                self._require(region.span, _Use(before.itemsize, atomic.operation))
            elif len(np.unique(offsets)) == len(offsets):
                self._take_turns(region, offsets, some, before.itemsize, atomic)
            else:
                raise NotBatchable
            view = region.view(dtype)
            self._overwritten.append((view, offsets, view[offsets]))
            lanes = np.arange(addresses.size) if some is None else some
            self._update(region, offsets, lanes, change, before, atomic)
        return before

    def _pieces(self, addresses: np.ndarray, dtype: type, writing: bool) -> list[_Piece]:
        """Split addresses by region. Those that rise in even steps become a slice."""
        first, last, gaps = int(addresses[0]), int(addresses[-1]), len(addresses) - 1
        step = int(addresses[1]) - first if gaps else np.dtype(dtype).itemsize
        region = self.regions.holding(first)
        if region and step > 0 and last - first == step * gaps:
            start, end = first - region.start, last - region.start + 1
            is_inside = start >= 0 and end <= len(region.view(dtype))
            if is_inside and (addresses[1:] - addresses[:-1] == step).all():
                return [(region, slice(start, end, step), None)]
        return list(self._resolve(addresses, dtype, writing))

    def _require(self, span: Span, use: _Use) -> None:
        if self._uses.setdefault(span, use) != use:
            raise NotBatchable

    def _claim(self, region: Region, index: Index, lanes: np.ndarray | None, width: int) -> None:
        span, numbers = region.span, self._numbers()
        self._require(span, _Use(width, _PLAIN))
        if span not in self._owners:
            self._owners[span] = np.zeros(span.size // width, np.uint32)
        owners, cells = self._owners[span], _cells(index, region.lead, width)
        numbers = numbers if lanes is None else numbers[lanes]
        if (earlier := owners[cells]).any() and ((earlier != numbers) & (earlier != 0)).any():
            raise NotBatchable
        owners[cells] = numbers
        if not isinstance(cells, slice) and (owners[cells] != numbers).any():
            raise NotBatchable

    def _take_turns(
        self, region: Region, index: Index, lanes: np.ndarray | None, width: int, access: Access
    ) -> None:
        span = region.span
        self._require(span, _Use(width, _IN_TURNS))
        if self.order is not Order.FORWARD or len(self.mask) != len(self.programs):
            raise NotBatchable
        if span not in self._turns:
            self._turns[span] = Turns(span.size // width, self._grid)
        offsets = np.r_[index]
        programs = self.programs[self.mask.nonzero()[0]]

        def suspect(first: Access, second: Access, lane: int) -> None:
            self.detector.place = partial(region.element, int(offsets[lane]))
            self.detector.suspect(first, second, atomic=True)

        cells = np.asarray(_cells(offsets, region.lead, width))
        self._turns[span].take(
            access, cells, programs if lanes is None else programs[lanes], suspect
        )

    def _watch(self, region: Region) -> None:
        super()._watch(region)
        region.span.earlier = None  # no load gets a stale value here

    def _numbers(self) -> np.ndarray:
        """Return a number for each active lane, by its program, its place and its tile's size."""
        size = prod(self.mask.shape[1:])
        if size not in self._first_numbers:
            self._first_numbers[size] = self._next_number
            self._next_number += prod(self._grid) * size
        # One row of addresses stands for all programs, which then all meet.
        if self._next_number >> 32 or len(self.mask) != len(self.programs):
            raise NotBatchable
        firsts = (self._first_numbers[size] + self.programs * size).astype(np.uint32)
        numbers = (firsts[:, None] + np.arange(size, dtype=np.uint32)).ravel()
        return numbers if self.mask.all() else numbers[self.mask.ravel()]


def _gathered(view: np.ndarray, index: Index) -> np.ndarray:
    return view[index].copy() if isinstance(index, slice) else view[index]


def _cells(index: Index, lead: int, width: int) -> Index:
    """Turn an index of a region's bytes into one of its span's elements."""
    if isinstance(index, slice):
        start, stop, bits = index.start + lead, index.stop + lead, index.start | index.step
        cells: Index = slice(start // width, stop // width + (width > 1), index.step // width)
    else:
        cells, bits = (index + lead) >> width.bit_length() - 1, int(np.bitwise_or.reduce(index))
    if (bits | lead) % width:
        raise NotBatchable
    return cells
