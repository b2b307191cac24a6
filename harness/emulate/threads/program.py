"""What the two translators have in common: device code that is ready for the engine."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from harness.code.lines import Line
from harness.code.symbols import demangled, qualified_name
from harness.emulate.threads.engine.records import ARRAY_SHIFT, Effect, Scope, SiteFacts, Space
from harness.findings import Place

_MOST_NUMBERED_ARRAYS = 15


class Unmodelled(NotImplementedError):
    """Its text names what the engine lacks."""


class SourceMap(Protocol):
    """Leads from the lines that a compiler names to the user's."""

    def own_file(self, path: str) -> str | None:
        """Return the name of the user's file at this path, or None for a library's."""

    def place(self, line: Line | None) -> Place:
        """Return where a line of such a file stands. With no line, return the running one."""


@dataclass(frozen=True)
class Site:
    """An instruction that calls the engine."""

    line: Line | None = None
    instruction: str = ""
    rank: int = 0
    space: Space = Space.GENERIC
    scope: Scope = Scope.GPU
    acquires: bool = False
    releases: bool = False
    uses_result: bool = False
    operation: str = ""
    """Of an atomic."""
    effect: Effect = Effect.COMPARES
    steers_loop: bool = False
    is_read_only: bool = False
    is_loose: bool = False
    is_in_pure_wait: bool = False
    is_asynchronous: bool = False
    is_unmodelled: bool = False


@dataclass(frozen=True)
class Parameter:
    bytes: int
    format: str | None
    """Its letter for `struct.unpack`. None for a struct."""


@dataclass(frozen=True)
class DeviceVariable:
    """A `__device__`, `__constant__` or `__shared__` one."""

    symbol: str
    address: int
    bytes: int | None
    """None for dynamic shared memory."""
    is_constant: bool = False

    @property
    def name(self) -> str:
        return demangled(self.symbol).rpartition("::")[2]


@dataclass(frozen=True)
class Runnable:
    entry: int
    sites: Sequence[Site]
    shared: Sequence[DeviceVariable]
    variables: Sequence[DeviceVariable]

    @cached_property
    def site_facts(self) -> ctypes.Array[SiteFacts]:
        return self.facts_with(held_back=())

    def facts_with(self, held_back: Collection[Line]) -> ctypes.Array[SiteFacts]:
        operations = list({site.operation for site in self.sites})
        facts = [
            SiteFacts(
                *(x.rank, x.space, x.scope, x.acquires, x.releases, x.uses_result),
                *(operations.index(x.operation), x.is_in_pure_wait, x.is_asynchronous),
                *(x.line in held_back, x.steers_loop, x.is_read_only, x.is_loose, x.effect),
            )
            for x in self.sites
        ]
        return (SiteFacts * len(facts))(*facts)


class DeviceModule(ABC):
    """Loaded device code, with its own copy of its variables."""

    def __init__(self, sources: SourceMap) -> None:
        self.sources = sources
        self._runnables: dict[str, Runnable] = {}

    def runnable(self, kernel: str) -> Runnable:
        """Translate a kernel and load it, the first time that it is asked for."""
        if kernel not in self._runnables:
            self._runnables[kernel] = self._translate(kernel)
        return self._runnables[kernel]

    @abstractmethod
    def parameters(self, kernel: str) -> list[Parameter]: ...

    @abstractmethod
    def _translate(self, kernel: str) -> Runnable: ...

    @abstractmethod
    def variable(self, symbol: str) -> DeviceVariable:
        """Return the variable that the host code knows by this symbol."""


def same_symbol(wanted: str, symbols: Sequence[str]) -> str | None:
    """Find the host's symbol among the device's. Two compilers may spell one name differently."""
    if wanted in symbols:
        return wanted
    for name in (demangled, qualified_name):
        if len(alike := [symbol for symbol in symbols if name(symbol) == name(wanted)]) == 1:
            return alike[0]
    return None


def lay_out_shared(
    arrays: Iterable[tuple[str, int | None, int]], start: int, numbered: bool = True
) -> dict[str, DeviceVariable]:
    """Give addresses to shared arrays, from the symbol, size and alignment of each.

    As on a GPU they are packed in order from `start`, and all dynamic ones are the same memory
    after those. Each may also get a number, in the bits above its offset.
    """
    placed: dict[str, DeviceVariable] = {}
    offset, number = 0, 1
    for symbol, size, alignment in sorted(
        arrays, key=lambda x: (x[1] is None, x[1] is None and -x[2])
    ):
        offset += -offset % alignment
        address = start + (number * numbered << ARRAY_SHIFT) + offset
        placed[symbol] = DeviceVariable(symbol, address, size)
        if size is not None:
            offset, number = offset + size, min(number + 1, _MOST_NUMBERED_ARRAYS)
    return placed
