"""Reuse the outcome of an interpreted launch, where all that it can depend on is the same.

Only the interpreter's work is saved. The file's host code, the compiler, the reference and the
comparison run every time, so nothing about them has to be known here.
"""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from harness import cache, overtime, trace
from harness.emulate.tiles import Interpreter
from harness.emulate.tiles.memo.keys import Key, key_of
from harness.emulate.tiles.memo.store import Outcome, Store
from harness.emulate.tiles.memo.values import Unkeyed
from harness.findings import Finding
from harness.trace import Order

_FREE_S, _SHARE = 1.0, 0.1
"""Keys and files may cost this long, plus this share of the time that the launches stand for."""


class Memo:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._allowance_s = _FREE_S

    def launch(
        self, interpreter: Interpreter, grid: tuple[int, ...], values: tuple, order: Order
    ) -> Finding | None:
        with self._overhead():
            key = self._key(interpreter, grid, values, order)
            known = key and self._store.read(key.digest)
            if key and known and known.places in (None, key.places):
                self._repeat(known, key, interpreter)
                return None
        started, left_views = time.process_time(), interpreter.watchlist.leaves_views
        with _traced_apart() as seen:
            obstacle = interpreter.launch(grid, values, order)
        seconds = time.process_time() - started
        self._allowance_s += _SHARE * seconds
        # The launch that first leaves a view has read memory that its key does not cover.
        is_whole = not obstacle and not trace.current.sample
        if key and is_whole and left_views == interpreter.watchlist.leaves_views:
            with self._overhead():
                self._store.write(key.digest, _outcome(key, interpreter, seen, seconds))
        return obstacle

    def _key(
        self, interpreter: Interpreter, grid: tuple[int, ...], values: tuple, order: Order
    ) -> Key | None:
        if self._allowance_s <= 0 or _has_other_threads():
            return None
        try:
            return key_of(interpreter, grid, values, order)
        except Unkeyed:
            return None

    def _repeat(self, known: Outcome, key: Key, interpreter: Interpreter) -> None:
        for index, contents in known.written.items():
            key.spans[index].data[:] = np.frombuffer(contents, np.uint8)
        interpreter.watchlist.writes.update(known.watchlist.writes)
        interpreter.watchlist.synchronises = known.watchlist.synchronises
        _report(known.findings, known.suspects)
        trace.reused_s.append(known.seconds)
        self._allowance_s += _SHARE * known.seconds

    @contextmanager
    def _overhead(self) -> Iterator[None]:
        started = time.process_time()
        with overtime.excused():
            yield
        self._allowance_s -= time.process_time() - started


_memo: Memo | None = None


def enable() -> None:
    """Reuse launches from here on, unless the user has said not to."""
    global _memo
    _memo = (
        None if os.environ.get("KETTLE_REUSE") == "0" else Memo(Store(cache.section("launches")))
    )


def interpret(
    interpreter: Interpreter, grid: tuple[int, ...], values: tuple, order: Order
) -> Finding | None:
    """Do what `Interpreter.launch` does, from an earlier outcome where there is one."""
    if trace.current.sample:
        return None  # It would work on garbage, and seem to be at fault.
    if _memo:
        return _memo.launch(interpreter, grid, values, order)
    return interpreter.launch(grid, values, order)


def _has_other_threads() -> bool:
    """One could change a tensor between its hash and the run. torch.compile leaves tqdm's idle."""
    return sum(not type(one).__module__.startswith("tqdm.") for one in threading.enumerate()) > 1


@contextmanager
def _traced_apart() -> Iterator[trace.Trace]:
    """Collect all that a block reports, even what the call's trace had already."""
    whole, seen = trace.current, trace.Trace()
    before = whole.findings, whole.suspects
    whole.findings, whole.suspects = [], []
    try:
        yield seen
    finally:
        seen.findings, seen.suspects = whole.findings, whole.suspects
        whole.findings, whole.suspects = before
        _report(seen.findings, seen.suspects)


def _report(findings: list[Finding], suspects: list[trace.Suspect]) -> None:
    trace.report(*findings)
    pairs = {(one.lines, one.atomic) for one in trace.current.suspects}
    trace.current.suspects += [one for one in suspects if (one.lines, one.atomic) not in pairs]


def _outcome(key: Key, interpreter: Interpreter, seen: trace.Trace, seconds: float) -> Outcome:
    places = key.places if seen.findings or seen.suspects else None
    written = {index: key.spans[index].data.data for index in key.changed_spans()}
    return Outcome(seen.findings, seen.suspects, places, interpreter.watchlist, seconds, written)
