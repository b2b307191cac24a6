"""Loads, stores and atomics, each shown to the race detector if the kernel writes its tensor.

In the order `LATE`, every write becomes visible as late as its ordering allows. For volatile loads
that also holds in the order `REVERSED`.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from harness.emulate.checks import garbage
from harness.emulate.tiles.bounds import Guard
from harness.emulate.tiles.ordering import Program
from harness.emulate.tiles.races import COMMUTING, Access, Detector, History, Kind
from harness.emulate.tiles.regions import Part, Region, Regions
from harness.emulate.tiles.shadow import Shadow
from harness.trace import Order

Change = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Gives an atomic's new values from the old ones and their lanes."""
Reading = tuple[np.ndarray, np.ndarray]
"""Addresses, and the values that were read from them."""

_MOST_DELAYED = 4096


class StartOver(Exception):
    """The kernel has done something that had to be watched for from the start of the launch."""


@dataclass
class Watchlist:
    """What a kernel has been seen to do. Watching for nothing else keeps most loads free."""

    writes: set[str] = field(default_factory=set)
    synchronises: bool = False
    leaves_views: bool = False
    """It reaches the memory beside an argument that is a view of a larger tensor."""


@dataclass(eq=False)
class _Delayed:
    access: Access
    low: int
    high: int
    apply: Callable[[], object]


class Memory:
    def __init__(self, guard: Guard, detector: Detector, watchlist: Watchlist) -> None:
        self.guard, self.detector, self.watchlist = guard, detector, watchlist
        self.regions = Regions(watchlist.leaves_views)
        self.order = detector.order
        detector.synchronises = watchlist.synchronises
        self.program = Program((0, 0, 0))
        self.readings: list[Reading] | None = None
        """Collected while a `while` loop runs."""
        self._delayed: deque[_Delayed] = deque()
        self._has_delayed_store = False

    def watch_known_writes(self) -> None:
        for region in self.regions:
            if region.name in self.watchlist.writes:
                self._watch(region)

    def restore(self) -> None:
        """Undo the launch so far."""
        for span in {region.span for region in self.regions}:
            if span.at_launch is not None:
                span.data[:] = span.at_launch

    def only_stored_to(self) -> list[tuple[int, int]]:
        """Return the spans that it writes, if all were unset and it has read none of them."""
        spans = {region.span for region in self.regions}
        written = {span: span.at_launch for span in spans if span.at_launch is not None}
        if any(
            x.was_read or not np.array_equal(old, [garbage.POISON]) for x, old in written.items()
        ):
            return []
        return [(span.address, span.size) for span in written]

    def forget(self) -> None:
        """Let go of the tensors now. The launch's closures are a cycle, which is collected late."""
        self.regions.clear()
        self.guard.arguments.clear()
        self._delayed.clear()
        self.detector.place = str

    def expect_synchronisation(self) -> None:
        if not self.watchlist.synchronises:
            self.watchlist.synchronises = True
            raise StartOver

    def _resolve(self, addresses: np.ndarray, dtype: type, writing: bool) -> list[Part]:
        """Split flat addresses by region. Stray lanes are reported and left out."""
        parts, strays = self.regions.resolve(addresses, dtype)
        for region, offsets in strays:
            if region.storage_holds_any(offsets, dtype):
                self.watchlist.leaves_views = True
                raise StartOver
            self.guard.report(region.name, region.tensor, offsets - region.before_tensor, writing)
        return parts

    def load(
        self, addresses: np.ndarray, dtype: type, describe: Callable[[], Access]
    ) -> np.ndarray:
        """Read the values at `addresses`, which is flat and not empty."""
        parts = self._resolve(addresses, dtype, writing=False)
        if len(parts) == 1 and parts[0][2] is None:
            values = self._load(*parts[0][:2], dtype, describe)
        else:
            values = garbage.values(addresses.size, dtype)
            for region, offsets, lanes in parts:
                values[lanes] = self._load(region, offsets, dtype, describe)
        if self.readings is not None:
            self.readings.append((addresses, values))
        return values

    def _load(
        self, region: Region, offsets: np.ndarray, dtype: type, describe: Callable[[], Access]
    ) -> np.ndarray:
        span = region.span
        span.was_read = True
        if span.shadow is None:
            return region.view(dtype)[offsets]
        access = describe()
        access.program.loads_since_barrier = True
        self._catch_up(region, offsets, access)
        values = region.view(dtype)[offsets]
        if access.kind is Kind.POLL:
            stale = self._poll(region, offsets, values, access, may_be_stale=True)
        else:
            raced = self._show(region, offsets, values.itemsize, self.detector.load, access)
            stale = raced if self.order is Order.LATE else None
        if stale is not None and span.earlier is not None:
            values[stale] = region.view_of(span.earlier, dtype)[offsets[stale]]
        return values

    def _poll(
        self,
        region: Region,
        offsets: np.ndarray,
        newest: np.ndarray,
        poll: Access,
        may_be_stale: bool,
    ) -> np.ndarray | None:
        """Show a poll to the detector, and return the lanes that are to miss the last store."""
        if region.span.earlier is None:
            self._show(region, offsets, newest.itemsize, self.detector.poll, poll)
            return None
        sight, has_raced = poll.program.sight, False

        def step(past: History, poll: Access, changed: bool) -> tuple[History, bool]:
            nonlocal has_raced
            held = False
            if store := self.detector.unseen_store(past, poll):
                has_raced = True
                held = may_be_stale and sight.holds_back((store.where, region.name, poll.where))
            # An old value tells nothing of what was released with the new one.
            seen = replace(poll, returns=False) if held else poll
            return self.detector.poll(past, seen, changed)[0], held

        held = self._show(region, offsets, newest.itemsize, step, poll)
        if not has_raced:
            return None
        addresses = region.span.address + region.lead + offsets
        return sight.read(addresses, newest, np.zeros(len(offsets), bool) if held is None else held)

    def store(self, addresses: np.ndarray, values: np.ndarray, access: Access) -> None:
        bits = values.view(f"u{values.itemsize}")
        for region, offsets, lanes in self._resolve(addresses, bits.dtype.type, True):
            self._store(region, offsets, bits if lanes is None else bits[lanes], access)

    def _store(self, region: Region, offsets: np.ndarray, bits: np.ndarray, store: Access) -> None:
        self._watch(region)
        self._catch_up(region, offsets, store)
        view, width, late = region.view(bits.dtype.type), bits.itemsize, self.order is Order.LATE
        old = view[offsets]
        changed = old != bits
        if store.program.loads_since_barrier:
            early = self._show(region, offsets, width, self.detector.overtakes, store, changed)
            if late and early is not None:  # what the other warp then computes cannot be known
                bits = np.where(early, garbage.values(len(bits), bits.dtype.type), bits)
        lost = self._show(region, offsets, width, self.detector.store, store, changed)
        if lost is not None:
            bits = np.where(lost, old, bits)
        self._write(region, offsets, bits, old)
        if len(bits) > 1 and (overruled := view[offsets] != bits).any():
            self.detector.place = partial(region.element, int(offsets[overruled][0]))
            self.detector.suspect(store, store)
            if late:
                view[offsets[overruled]] = bits[overruled]
        store.program.changes += bool(changed.any())

    def update(
        self, addresses: np.ndarray, dtype: type, change: Change, atomic: Access
    ) -> np.ndarray:
        """Atomically replace each value by `change(old, lanes)`, and return the old ones."""
        before = garbage.values(addresses.size, dtype)
        for region, offsets, some in self._resolve(addresses, dtype, writing=True):
            self._watch(region)
            region.span.was_read = True
            lanes = np.arange(addresses.size) if some is None else some
            if self.order is Order.REVERSED:
                offsets, lanes = offsets[::-1], lanes[::-1]
            apply = partial(self._update, region, offsets, lanes, change, before, atomic)
            show = partial(self._show, region, offsets, before.itemsize)
            if self.order is Order.LATE and _may_be_delayed(atomic):
                if show(self.detector.atomic, atomic) is None:
                    self._delay(_Delayed(atomic, *_extent(region, offsets), apply))
                continue
            self._catch_up(region, offsets, atomic)
            if apply() or not atomic.returns:
                torn = show(self.detector.atomic, atomic)
                if torn is not None and self.order is Order.LATE:
                    region.view(dtype)[offsets[torn]] = before[lanes[torn]]
            else:
                poll = replace(atomic, kind=Kind.POLL)
                self._poll(region, offsets, before[lanes], poll, may_be_stale=False)
        if self.readings is not None and atomic.returns:
            self.readings.append((addresses, before))
        return before

    def _update(
        self,
        region: Region,
        offsets: np.ndarray,
        lanes: np.ndarray,
        change: Change,
        before: np.ndarray,
        atomic: Access,
    ) -> bool:
        """Carry an atomic out, and return whether it changed anything."""
        view, changed = region.view(before.dtype.type), False
        turns = _turns(offsets)
        for turn in turns:
            places = offsets[turn]
            before[lanes[turn]] = old = view[places]
            new = change(old, lanes[turn])
            changed = changed or old.tobytes() != new.tobytes()
            self._write(region, places, new, old)
        if len(turns) > 1 and (atomic.returns or atomic.operation not in COMMUTING):
            self.detector.place = partial(region.element, int(offsets[turns[1]][0]))
            self.detector.suspect(atomic, atomic, atomic=True)
        atomic.program.changes += changed
        return changed

    def _write(self, region: Region, offsets: np.ndarray, new: np.ndarray, old: np.ndarray) -> None:
        if region.span.earlier is not None:
            changed = old != new
            region.view_of(region.span.earlier, old.dtype.type)[offsets[changed]] = old[changed]
        region.view(old.dtype.type)[offsets] = new

    def _watch(self, region: Region) -> None:
        span = region.span
        if span.shadow is None:
            self.watchlist.writes.add(region.name)
            if span.was_read:
                raise StartOver
            span.shadow, span.at_launch = Shadow(span.size), _copy_of(span.data)
            polls_late = self.order is Order.REVERSED and self.watchlist.synchronises
            span.earlier = span.data.copy() if self.order is Order.LATE or polls_late else None

    def _show(
        self,
        region: Region,
        offsets: np.ndarray,
        width: int,
        step: Callable[[History, Access, bool], tuple[History, bool]],
        access: Access,
        changed: np.ndarray | None = None,
    ) -> np.ndarray | None:
        """Take an access through a step of the detector, and return the lanes that raced."""
        at = 0
        self.detector.place = lambda: region.element(int(offsets[at]))

        def step_at(past: History, changes: bool, lane: int) -> tuple[History, bool]:
            nonlocal at
            at = lane
            return step(past, access, changes)

        shadow = region.span.shadow
        assert shadow
        cells = shadow.cells_of(offsets + region.lead if region.lead else offsets, width)
        return shadow.advance(cells, len(offsets), step_at, changed)

    # Atomics whose result is unused are held back in the order `LATE`.

    def _delay(self, delayed: _Delayed) -> None:
        self._delayed.insert(self._place_of(delayed), delayed)
        self._has_delayed_store |= delayed.access.operation == "XCHG"
        if len(self._delayed) > _MOST_DELAYED:
            self._delayed.popleft().apply()

    def _place_of(self, new: _Delayed) -> int:
        """Return its place in the queue: last, or before an exchange that may wipe it out."""
        place = len(self._delayed)
        for index, one in reversed([*enumerate(self._delayed)] if self._has_delayed_store else []):
            if one.low <= new.high and new.low <= one.high:
                if self.detector.comes_before(one.access, new.access):
                    break
                place = index if one.access.operation == "XCHG" else place
        return place

    def _catch_up(self, region: Region, offsets: np.ndarray, access: Access | None) -> None:
        """Apply the delayed atomics near these offsets that must come before `access`, or all."""
        if not self._delayed:
            return
        low, high = _extent(region, offsets)
        for delayed in [one for one in self._delayed if one.low <= high and low <= one.high]:
            if access is None or self.detector.comes_before(delayed.access, access):
                self._delayed.remove(delayed)
                delayed.apply()

    def settle(self) -> None:
        while self._delayed:
            self._delayed.popleft().apply()

    def watch_for_change(self, readings: list[Reading]) -> Callable[[], bool]:
        """Return a quick test of whether a program that waits would now read something else."""
        watched = []
        for addresses, values in readings:
            for region, offsets, lanes in self._resolve(addresses, values.dtype.type, False):
                seen = values if lanes is None else values[lanes]
                watched.append((region, region.view(values.dtype.type), offsets, seen.tobytes()))

        def has_changed() -> bool:
            for region, view, offsets, seen in watched:
                self._catch_up(region, offsets, None)
                if view[offsets].tobytes() != seen:
                    return True
            return False

        return has_changed


def _copy_of(data: np.ndarray) -> np.ndarray:
    """Return a copy to restore the bytes from. Where all are the same, one stands for them."""
    return data[:1].copy() if len(data) and data.min() == data.max() else data.copy()


def _may_be_delayed(atomic: Access) -> bool:
    is_relaxed_store = atomic.operation == "XCHG" and atomic.published is None
    return not atomic.returns and (atomic.operation in COMMUTING or is_relaxed_store)


def _extent(region: Region, offsets: np.ndarray) -> tuple[int, int]:
    start = region.span.address + region.lead
    return start + int(offsets.min()), start + int(offsets.max())


def _turns(offsets: np.ndarray) -> list[np.ndarray | slice]:
    """Split lanes into groups that share no address, keeping their order at each address."""
    if len(offsets) == 1 or (offsets[1:] > offsets[:-1]).all():
        return [slice(None)]
    order = offsets.argsort(kind="stable")
    ranks = np.arange(len(offsets)) - np.searchsorted(offsets[order], offsets[order])
    by_rank = order[ranks.argsort(kind="stable")]
    return list(np.split(by_rank, np.bincount(ranks).cumsum()[:-1]))
