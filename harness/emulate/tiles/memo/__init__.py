"""Reuse the outcome of an interpreted launch, where all that it can depend on is the same.

Only the interpreter's work is saved. The file's host code, the compiler, the reference and the
comparison run every time, so nothing about them has to be known here.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from harness import overtime, trace
from harness.emulate.tiles import Interpreter
from harness.emulate.tiles.memo.keys import Key, key_of
from harness.emulate.tiles.memo.store import Outcome, Store
from harness.emulate.tiles.memo.values import Unkeyed
from harness.files import cache_dir
from harness.findings import Finding
from harness.offtarget import launch

_FREE_S, _SHARE = 1.0, 0.1
"""Keys and files may cost this long, plus this share of the time that the launches stand for."""


class Memo:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._allowance_s = _FREE_S

    def launch(self, interpreter: Interpreter, grid: tuple[int, ...], values: tuple) -> None:
        with self._overhead():
            key = self._key(interpreter, grid, values)
            known = key and self._store.read(key.digest)
            if key and known and known.places in (None, key.places):
                self._repeat(known, key, interpreter)
                return
        started = time.process_time()
        if not key:
            interpreter.launch(grid, values)
            self._allowance_s += _SHARE * (time.process_time() - started)
            return
        seen = _traced_apart(lambda: interpreter.launch(grid, values))
        seconds = time.process_time() - started
        self._allowance_s += _SHARE * seconds
        if not seen.skipped:
            with self._overhead():
                self._store.write(key.digest, _outcome(key, interpreter, seen, seconds))

    def _key(self, interpreter: Interpreter, grid: tuple[int, ...], values: tuple) -> Key | None:
        # Another thread could change a tensor between its hash and the run.
        if self._allowance_s <= 0 or threading.active_count() > 1:
            return None
        try:
            return key_of(interpreter, grid, values)
        except Unkeyed:
            return None

    def _repeat(self, known: Outcome, key: Key, interpreter: Interpreter) -> None:
        for index, contents in known.written.items():
            key.spans[index].data[:] = np.frombuffer(contents, np.uint8)
        interpreter.habits.writes.update(known.habits.writes)
        interpreter.habits.synchronises = known.habits.synchronises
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
    _memo = None if os.environ.get("KETTLE_REUSE") == "0" else Memo(Store(cache_dir() / "launches"))


def interpret(interpreter: Interpreter, grid: tuple[int, ...], values: tuple) -> None:
    """Leave the tensors and the trace as the interpreter does for this launch."""
    if _memo:
        _memo.launch(interpreter, grid, values)
    else:
        interpreter.launch(grid, values)


def _traced_apart(run: Callable[[], None]) -> trace.Trace:
    """Return all that `run` reports, even what the call's trace had already."""
    try:
        with launch.recording() as seen:
            run()
    finally:
        _report(seen.findings, seen.suspects)
        trace.current.skipped |= seen.skipped
    return seen


def _report(findings: list[Finding], suspects: list[trace.Suspect]) -> None:
    trace.report(*findings)
    pairs = {(one.lines, one.atomic) for one in trace.current.suspects}
    trace.current.suspects += [one for one in suspects if (one.lines, one.atomic) not in pairs]


def _outcome(key: Key, interpreter: Interpreter, seen: trace.Trace, seconds: float) -> Outcome:
    places = key.places if seen.findings or seen.suspects else None
    written = {index: key.spans[index].data.data for index in key.changed_spans()}
    return Outcome(seen.findings, seen.suspects, places, interpreter.habits, seconds, written)
