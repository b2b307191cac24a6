"""A batch's loads, stores and atomics, and the proof that their order cannot matter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import NoReturn

import numpy as np

from harness.emulate.checks import garbage
from harness.emulate.tiles.batches.boxes import Boxes
from harness.emulate.tiles.batches.turns import Turns
from harness.emulate.tiles.bounds import Guard
from harness.emulate.tiles.memory import Change, Memory, StartOver, Watchlist
from harness.emulate.tiles.ordering import Program
from harness.emulate.tiles.races import COMMUTING, Access, Detector, Kind
from harness.emulate.tiles.regions import Region, Span
from harness.trace import Order


class NotBatchable(Exception):
    """The launch must be run one program at a time."""


@dataclass(frozen=True)
class _Use:
    """The one way in which a launch uses a span that it writes."""

    width: int
    operation: str
    """Of atomics that commute, or one of the two below."""


@dataclass
class _Tally:
    """If as many elements were stored to as lanes have stored, no two lanes have met."""

    stored: np.ndarray
    lanes: int = 0


_PLAIN, _IN_TURNS = "loads and stores", "polls and other atomics"


class BatchMemory(Memory):
    """Each element of a written tensor belongs to the first lane that touches it."""

    def __init__(
        self,
        guard: Guard,
        detector: Detector,
        watchlist: Watchlist,
        grid: tuple[int, ...],
        revisited: set[str],
    ) -> None:
        """`revisited` has the arguments whose elements the kernel has been seen to touch twice."""
        super().__init__(guard, detector, watchlist)
        self.programs = np.zeros(0, np.int64)
        """The batch, by each one's flat index."""
        self.mask = np.ones((1, 1), bool)
        """Of the access that comes next, in the shape of its pointers."""
        self._grid, self._next_number, self._revisited = grid, 1, revisited
        self._first_numbers: dict[int, int] = {}
        self._uses: dict[Span, _Use] = {}
        self._owners: dict[Span, np.ndarray] = {}
        self._tallies: dict[Span, _Tally] = {}
        self._turns: dict[Span, Turns] = {}
        self._undo: list[Callable[[], None]] = []

    def begin(self, programs: np.ndarray) -> None:
        self.programs, self.program, self._undo = programs, Program((0, 0, 0)), []

    @contextmanager
    def only(self, chosen: np.ndarray) -> Iterator[None]:
        """Let some of the batch's programs be the batch for a while."""
        whole = self.programs, self.program
        self.programs, self.program = self.programs[chosen], copy(self.program)
        try:
            yield
        finally:
            self.programs, self.program = whole

    def undo_batch(self) -> None:
        """Put back what the batch has written. Its lanes will claim the same elements again."""
        for step in reversed(self._undo):
            step()

    def settle(self) -> None:
        """Start over if an element that was only tallied has been stored to twice."""
        for span, tally in self._tallies.items():
            if np.count_nonzero(tally.stored) != tally.lanes:
                self._revisit(span)

    def forget(self) -> None:
        super().forget()
        self._uses, self._owners, self._tallies, self._turns, self._undo = {}, {}, {}, {}, []

    def load_boxes(self, boxes: Boxes, dtype: type, shape: tuple[int, ...]) -> np.ndarray:
        """Load for every lane of a tile of this shape. The result repeats no more than `boxes`."""
        span = boxes.region.span
        span.was_read = True
        values = np.ascontiguousarray(boxes.read(span.elements(dtype)))
        if span.shadow:
            self._require_all_lanes(boxes, shape)
            self._claim(boxes, values.itemsize, self._numbers(shape))
        return values

    def store_boxes(self, boxes: Boxes, values: np.ndarray, shape: tuple[int, ...]) -> None:
        """Store for every lane of a tile of this shape."""
        self._require_all_lanes(boxes, shape)
        self._store_in(boxes, values, partial(self._numbers, shape))

    def load(
        self, addresses: np.ndarray, dtype: type, describe: Callable[[], Access]
    ) -> np.ndarray:
        values, width = garbage.values(addresses.size, dtype), np.dtype(dtype).itemsize
        for region, offsets, lanes in self._resolve(addresses, dtype, writing=False):
            region.span.was_read = True
            if region.span.shadow and (access := describe()).kind is Kind.POLL:
                self._take_turns(region, offsets, lanes, width, access)
            elif region.span.shadow:
                self._claim(_scattered(region, offsets, width), width, self._active_numbers(lanes))
            if lanes is None:
                return region.view(dtype)[offsets]
            values[lanes] = region.view(dtype)[offsets]
        return values

    def store(self, addresses: np.ndarray, values: np.ndarray, access: Access) -> None:
        for region, offsets, lanes in self._resolve(addresses, values.dtype.type, writing=True):
            boxes = _scattered(region, offsets, values.itemsize)
            stored = values if lanes is None else values[lanes]
            self._store_in(boxes, stored, partial(self._active_numbers, lanes))

    def _store_in(
        self, boxes: Boxes, values: np.ndarray, numbers: Callable[[], np.ndarray]
    ) -> None:
        span, bits = boxes.region.span, values.view(f"u{values.itemsize}")
        self._watch(boxes.region)
        elements = span.elements(bits.dtype.type)
        if span in self._owners or boxes.region.name in self._revisited:
            self._claim(boxes, bits.itemsize, numbers())
            self._undo.append(partial(boxes.write, elements, boxes.read(elements)))
        else:
            self._tally(boxes, bits.itemsize)
        boxes.write(elements, bits)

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
            self._undo.append(partial(view.__setitem__, offsets, view[offsets]))
            lanes = np.arange(addresses.size) if some is None else some
            self._update(region, offsets, lanes, change, before, atomic)
        return before

    def _require(self, span: Span, use: _Use) -> None:
        if self._uses.setdefault(span, use) != use:
            raise NotBatchable

    def _require_all_lanes(self, boxes: Boxes, shape: tuple[int, ...]) -> None:
        """Give way if one address stands for several programs or lanes, which then meet."""
        if boxes.size != len(self.programs) * prod(shape):
            raise NotBatchable

    def _tally(self, boxes: Boxes, width: int) -> None:
        """Count stores to a span that nothing has read, which costs less than to claim it."""
        span = boxes.region.span
        self._require(span, _Use(width, _PLAIN))
        if span not in self._tallies:
            self._tallies[span] = _Tally(np.zeros(span.size // width, bool))
        tally = self._tallies[span]
        boxes.write(tally.stored, np.ones([1] * boxes.starts.ndim, bool))
        tally.lanes += boxes.size
        self._undo.append(partial(self._take_back, span, boxes.size))

    def _take_back(self, span: Span, lanes: int) -> None:
        """Undo tallied stores. Their programs will make them again, unless a flag has changed."""
        if self._turns:
            self._revisit(span)
        self._tallies[span].lanes -= lanes

    def _revisit(self, span: Span) -> NoReturn:
        self._revisited.update(region.name for region in self.regions if region.span is span)
        raise StartOver

    def _claim(self, boxes: Boxes, width: int, numbers: np.ndarray) -> None:
        span = boxes.region.span
        self._require(span, _Use(width, _PLAIN))
        if span in self._tallies:
            self._revisit(span)
        if span not in self._owners:
            self._owners[span] = np.zeros(span.size // width, np.uint32)
        owners = self._owners[span]
        earlier = boxes.read(owners)
        if (earlier == numbers).all():
            return
        if earlier.any() and ((earlier != numbers) & (earlier != 0)).any():
            raise NotBatchable
        boxes.write(owners, numbers)
        if (boxes.read(owners) != numbers).any():
            raise NotBatchable

    def _take_turns(
        self,
        region: Region,
        offsets: np.ndarray,
        lanes: np.ndarray | None,
        width: int,
        access: Access,
    ) -> None:
        span = region.span
        self._require(span, _Use(width, _IN_TURNS))
        if self.order is not Order.FORWARD or len(self.mask) != len(self.programs):
            raise NotBatchable
        if span not in self._turns:
            self._turns[span] = Turns(span.size // width, self._grid)
        programs = self.programs[self.mask.nonzero()[0]]

        def suspect(first: Access, second: Access, lane: int) -> None:
            self.detector.place = partial(region.element, int(offsets[lane]))
            self.detector.suspect(first, second, atomic=True)

        cells = _scattered(region, offsets, width).starts
        self._turns[span].take(
            access, cells, programs if lanes is None else programs[lanes], suspect
        )

    def _watch(self, region: Region) -> None:
        super()._watch(region)
        region.span.earlier = None  # no load gets a stale value here

    def _numbers(self, shape: tuple[int, ...]) -> np.ndarray:
        """Return a number for each lane, by its program, its place and its tile's size."""
        size = prod(shape)
        if size not in self._first_numbers:
            self._first_numbers[size] = self._next_number
            self._next_number += prod(self._grid) * size
        if self._next_number >> 32:
            raise NotBatchable
        firsts = (self._first_numbers[size] + self.programs * size).astype(np.uint32)
        return (firsts[:, None] + np.arange(size, dtype=np.uint32)).reshape(-1, *shape)

    def _active_numbers(self, lanes: np.ndarray | None) -> np.ndarray:
        # One row of addresses stands for all programs, which then all meet.
        if len(self.mask) != len(self.programs):
            raise NotBatchable
        numbers = self._numbers(self.mask.shape[1:])[self.mask]
        return numbers if lanes is None else numbers[lanes]


def _scattered(region: Region, offsets: np.ndarray, width: int) -> Boxes:
    """Return the elements at these bytes of a region, each as a box of its own."""
    if (int(np.bitwise_or.reduce(offsets)) | region.lead) % width:
        raise NotBatchable
    return Boxes(region, (offsets + region.lead) >> width.bit_length() - 1, [])
