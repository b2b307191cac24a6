"""Tell a `while` loop that waits for another program from one that works."""

from collections.abc import Callable
from typing import Any

import triton.language as tl

from harness.emulate.tiles.memory import Memory, Reading
from harness.trace import Order

Pause = Callable[[Callable[[], bool], bool], None]
"""Lets other programs run until a condition holds. The flag says that nothing else can help."""

_STALE_ROUNDS = (1, 8)
"""How long old values last in a loop that is not idle, for even and for odd programs. A look-back
that read nothing else would go all the way, and never use a new flag with an old value."""
_PATIENCE = 64
_FAIRNESS = 1000
_MOST_IDLE_ROUNDS = 10_000


class Loop:
    """One run of a loop. A round is idle if it changes no memory and reads what the last did."""

    def __init__(self, memory: Memory, pause: Pause) -> None:
        self._memory, self._pause = memory, pause
        self._outer, memory.readings = memory.readings, []
        self._readings: list[Reading] = []
        self._variables: dict[str, Any] = {}
        self._changes = memory.program.changes
        self._rounds = self._idle_rounds = self._stale_rounds = 0
        self._sight = sight = memory.program.sight
        self._outer_held, self._outer_open, sight.held = sight.held, sight.open, {}

    def end_round(self, variables: dict[str, Any]) -> None:
        memory = self._memory
        readings, memory.readings = memory.readings or [], []
        idle = memory.program.changes == self._changes and _same_readings(readings, self._readings)
        self._rounds += 1
        self._idle_rounds = self._idle_rounds + 1 if idle else 0
        if self._idle_rounds > _MOST_IDLE_ROUNDS:
            raise NotImplementedError("a loop that counts while it waits, and goes on so long")
        stuck = idle and are_as_before(variables, self._variables)
        # A loop that counts its rounds may be waiting too, and so may one that changes memory.
        may_wait = self._idle_rounds % _PATIENCE == 0 if idle else self._rounds % _FAIRNESS == 0
        if self._sight.held:
            self._let_a_store_arrive(idle)
        elif stuck or (may_wait and memory.watchlist.synchronises):
            changed = memory.watch_for_change(readings)
            # A plain load that is stale stays so, whatever memory holds.
            stale = memory.order is Order.LATE and self._idle_rounds > _PATIENCE and changed()
            self._pause((lambda: False) if stale else changed, stuck)
        self._readings, self._variables = readings, dict(variables)
        self._changes = memory.program.changes

    def _let_a_store_arrive(self, idle: bool) -> None:
        """End a round that read old values. If the loop needs new ones, open one route to them.

        Only the kernel knows which load is the flag and which the data. So one order of programs
        begins with the round's first load and the other with its last.
        """
        sight = self._sight
        routes, sight.held = list(sight.held), {}
        self._outer_held |= dict.fromkeys(routes)
        self._stale_rounds += 1
        if idle or self._stale_rounds % _STALE_ROUNDS[sum(self._memory.program.id) % 2] == 0:
            sight.open |= {routes[0 if self._memory.order is Order.LATE else -1]}

    def end(self) -> None:
        self._sight.held, self._sight.open = self._outer_held | self._sight.held, self._outer_open
        if self._outer is not None:
            self._outer += self._memory.readings or []
        self._memory.readings = self._outer


def are_as_before(variables: dict[str, Any], before: dict[str, Any]) -> bool:
    return all(_same(value, before.get(name)) for name, value in variables.items())


def _same_readings(these: list[Reading], those: list[Reading]) -> bool:
    return 0 < len(these) == len(those) and all(
        a[0] == b[0] and a.tobytes() == b.tobytes() and x.tobytes() == y.tobytes()
        for (a, x), (b, y) in zip(these, those, strict=True)
    )


def _same(value: Any, other: Any) -> bool:
    if value is other:
        return True
    if type(value) is not type(other) or type(value) not in (tl.tensor, tl.constexpr):
        return False
    if type(value) is tl.constexpr:
        return bool(value.value == other.value)
    return hasattr(value.handle, "data") and (
        value.handle.data.tobytes() == other.handle.data.tobytes()
    )
