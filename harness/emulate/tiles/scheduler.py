"""Run a launch's programs one at a time, in a given order, setting aside those that wait.

A program that is set aside keeps its place on a thread of its own. Only one thread ever runs, so
every run is the same, and a launch in which nothing waits uses none.
"""

import contextvars
import itertools
import random
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from harness import trace
from harness.findings import Place
from harness.trace import Order

_TOGETHER = 64
"""How many programs take turns in an order other than the GPU's own."""
_LATELY = 8


class Waiter(NamedTuple):
    where: Place
    who: str


class Deadlock(Exception):
    """Every running program waits, and no other can start."""

    def __init__(self, waiter: Waiter, running: int, unstarted: int) -> None:
        self.waiter, self.running, self.unstarted = waiter, running, unstarted


class _Unwound(BaseException):
    """Ends a program that was set aside, once another has raised."""


@dataclass(eq=False)
class _Paused:
    ready: Callable[[], bool]
    waiter: Waiter | None
    """None if the program may yet go on by itself."""
    baton: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))


class Scheduler:
    def __init__(self, count: int, order: Order, resident: int, run: Callable[[int], None]) -> None:
        """`resident` is how many programs the GPU holds at once."""
        self._run, self._count, self._resident = run, count, resident
        self._as_on_a_gpu = order in (Order.FORWARD, Order.LATE)
        self._wakes_early = order not in (Order.INTERLEAVED, Order.OVERTAKING)
        self._last_first, self._has_woken = order is Order.OVERTAKING, False
        self._started: set[int] = set()
        self._in_order = self._unstarted(_sequence(count, order))
        self._lowest_first = self._unstarted(range(count))
        self._paused: deque[_Paused] = deque()
        self._woken: _Paused | None = None
        self._urgent: list[_Paused] = []
        """A waiter that was just woken, and below it the programs that gave way for one."""
        self._threads: list[threading.Thread] = []
        self._error: BaseException | None = None
        self._done = threading.Event()

    def run(self) -> None:
        self._work(None)
        self._done.wait()
        for thread in self._threads:
            thread.join()
        if self._error:
            raise self._error

    @property
    def started(self) -> int:
        return len(self._started)

    def keep_to(self, indices: Iterable[int]) -> None:
        """From now on, start only these programs."""
        self._in_order, self._lowest_first = self._unstarted(indices), iter(())

    def pause(self, ready: Callable[[], bool] = lambda: True, waiter: Waiter | None = None) -> None:
        """Let other programs run, until `ready`."""
        paused = _Paused(ready, waiter)
        self._paused.append(paused)
        if self._woken:
            self._urgent += [paused, self._woken]
            self._woken = None
        try:
            choice = self._choose()
            if isinstance(choice, int):
                context = contextvars.copy_context()  # numpy keeps its error state there
                thread = threading.Thread(
                    target=context.run, args=(self._work, choice), daemon=True
                )
                thread.start()
                self._threads.append(thread)
            elif choice:
                choice.baton.release()
        except Exception:
            self._paused.remove(paused)
            raise
        paused.baton.acquire()
        if self._error:
            raise _Unwound

    def wake_waiter(self) -> bool:
        """If a wait that began lately is over, let it go on at the next pause, and return True."""
        latest = itertools.islice(reversed(self._paused), _LATELY)
        self._woken = next((one for one in latest if one.waiter and one.ready()), None)
        return self._woken is not None

    def _work(self, first: int | None) -> None:
        choice: int | _Paused | None = None
        try:
            choice = self._choose() if first is None else first
            while isinstance(choice, int):
                self._run(choice)
                choice = self._choose()
        except BaseException as error:
            self._error = self._error or error
            choice = self._paused.pop() if self._paused else None
        if choice:
            choice.baton.release()
        else:
            self._done.set()

    def _choose(self) -> int | _Paused | None:
        """Return a program to start, or one to go on with. None when all have ended."""
        if self._urgent:
            self._paused.remove(self._urgent[-1])
            return self._urgent.pop()
        # A wait that ends too soon shows only if the waiter goes on at once. Waking one between
        # starts does that, where waking all would take a grid barrier quadratic time.
        self._has_woken = self._wakes_early and not self._has_woken
        if self._has_woken and (chosen := self._first_ready()):
            self._paused.remove(chosen)
            return chosen
        self._has_woken = False
        room = self._resident if self._as_on_a_gpu else _TOGETHER
        if len(self._paused) < room and (index := next(self._in_order, None)) is not None:
            return index
        if not self._paused:
            return None
        chosen = self._first_ready()
        # A GPU starts programs from the lowest, so it is safe to wait for a lower one.
        may_start = not chosen and not self._as_on_a_gpu
        if may_start and (index := next(self._lowest_first, None)) is not None:
            return index
        chosen = chosen or next((p for p in reversed(self._paused) if p.waiter is None), None)
        if not chosen:
            unstarted = self._count - len(self._started)
            waiter = next(paused.waiter for paused in self._paused if paused.waiter)
            raise Deadlock(waiter, len(self._paused), unstarted)
        self._paused.remove(chosen)
        return chosen

    def _first_ready(self) -> _Paused | None:
        in_turn = reversed(self._paused) if self._last_first else self._paused
        return next((paused for paused in in_turn if paused.ready()), None)

    def _unstarted(self, indices: Iterable[int]) -> Iterator[int]:
        for index in indices:
            if index not in self._started:
                self._started.add(index)
                yield index


def _sequence(count: int, order: Order) -> Sequence[int]:
    if order is Order.INTERLEAVED:
        return random.Random(trace.current.seed).sample(range(count), count)
    return range(count)[:: -1 if order is Order.REVERSED else 1]
