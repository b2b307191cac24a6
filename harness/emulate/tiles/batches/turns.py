"""Flags that only atomics and volatile loads touch. Those cannot race, but they do take turns.

A batch is one order in which they may come. Its suspects have the others tried, program by program.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from harness.emulate.tiles.ordering import Program
from harness.emulate.tiles.races import Access, Kind

Suspicion = Callable[[Access, Access, int], None]
"""Takes an earlier access, a later one, and the lane of that at which they meet."""


class _Visits:
    """For each element, the lowest and the highest program that have come, and the last line."""

    def __init__(self, elements: int) -> None:
        self.lowest, self.highest = np.full(elements, 1 << 62), np.full(elements, -1)
        self.lines = np.full(elements, -1, np.int16)

    def add(self, cells: np.ndarray, programs: np.ndarray, line: int) -> None:
        np.minimum.at(self.lowest, cells, programs)
        np.maximum.at(self.highest, cells, programs)
        self.lines[cells] = line

    def others_than(self, cells: np.ndarray, programs: np.ndarray) -> np.ndarray:
        """Return another program for each cell that has been visited, if there is one."""
        return np.where(self.lowest[cells] == programs, self.highest[cells], self.lowest[cells])


class Turns:
    """The polls and the updates of one span."""

    def __init__(self, elements: int, grid: tuple[int, ...]) -> None:
        self._grid = grid
        self._visits = {kind: _Visits(elements) for kind in (Kind.POLL, Kind.ATOMIC)}
        self._examples: list[Access] = []
        """An access of each line."""
        self._reported: set[tuple[int, int]] = set()

    def take(
        self, access: Access, cells: np.ndarray, programs: np.ndarray, suspect: Suspicion
    ) -> None:
        """Note that each of these programs has touched its cell."""
        line = self._number_of(access)
        for number, example in enumerate(self._examples):
            if (number, line) in self._reported or example.kind is access.kind is Kind.POLL:
                continue
            visits = self._visits[example.kind]
            others = visits.others_than(cells, programs)
            for lane in np.flatnonzero((visits.lines[cells] == number) & (others != programs))[:1]:
                self._reported.add((number, line))
                suspect(self._by(example, others[lane]), self._by(access, programs[lane]), lane)
        self._visits[access.kind].add(cells, programs, line)

    def _number_of(self, access: Access) -> int:
        known = [(one.where, one.kind) for one in self._examples]
        if (access.where, access.kind) in known:
            return known.index((access.where, access.kind))
        self._examples.append(access)
        return len(known)

    def _by(self, access: Access, program: int) -> Access:
        x, y, z = map(int, np.unravel_index(program, self._grid, order="F"))
        return replace(access, program=Program((x, y, z)))
