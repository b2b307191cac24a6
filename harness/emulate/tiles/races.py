"""Find pairs of accesses to one address that nothing puts in order.

Such a pair is only a suspect. The judge decides, from further calls with the programs in other
orders, whether the result depends on it.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import NamedTuple, cast

from harness import trace
from harness.emulate.checks import faults
from harness.emulate.tiles.ordering import NOTHING, Lanes, Program, Stretches
from harness.findings import Place
from harness.trace import Order

COMMUTING = frozenset({"ADD", "FADD", "MIN", "MAX", "UMIN", "UMAX", "AND", "OR", "XOR"})
_RECENT = 8


class Kind(StrEnum):
    LOAD = "loads"
    POLL = "polls"
    """A volatile load, or an atomic that only reads."""
    STORE = "stores to"
    ATOMIC = "updates"


@dataclass(slots=True, eq=False)
class Access:
    kind: Kind
    program: Program
    where: Place
    lanes: Lanes
    stretch: Stretches
    cached: bool = False
    operation: str = ""
    returns: bool = False
    """Of an atomic: the kernel uses the old value."""
    acquires: bool = False
    private: bool = False
    """Its scope is the program, so it orders nothing between programs."""
    published: Stretches | None = None


class Chain:
    """Accesses to an address, the latest first."""

    __slots__ = ("_stretches", "access", "rest")

    def __init__(self, access: Access, rest: "Chain | None") -> None:
        self.access, self.rest = access, rest
        self._stretches: Stretches | None = None

    def stretches(self) -> Stretches:
        """Return those of all its accesses. Few chains are asked, so none works them out ahead."""
        unknown, link = [], cast("Chain | None", self)
        while link and not link._stretches:
            unknown.append(link)
            link = link.rest
        known = link._stretches or NOTHING if link else NOTHING
        for link in reversed(unknown):
            link._stretches = known = Stretches(link.access.stretch, known)
        return known

    def __iter__(self) -> Iterator[Access]:
        link: Chain | None = self
        while link:
            yield link.access
            link = link.rest


class History(NamedTuple):
    """What has been done to an address since a store last changed it, that store included."""

    stores: Chain | None = None
    loads: Chain | None = None
    polls: Chain | None = None
    atomics: Chain | None = None
    published: Stretches = NOTHING
    as_at_launch: bool = True
    contested: bool = False
    """The last store overwrote another with which it is in no order."""


class Detector:
    """Each step takes an address's history, and returns the next and whether the access raced."""

    def __init__(
        self, kernel: str, grid: tuple[int, ...], wave: int, amd: bool, order: Order
    ) -> None:
        """`wave` is the number of lanes that run in step: all of them, with a single warp."""
        self.kernel, self.wave, self.amd, self.order = kernel, wave, amd, order
        self.axes = max((axis + 1 for axis, size in enumerate(grid) if size > 1), default=1)
        self.synchronises = False
        """Whether any program reads what another has released. If none does, less is kept."""
        self.place: Callable[[], str] = str
        """Names the address that the current step is about."""
        self._numbers = itertools.count()
        self._suspected: set[tuple] = set()

    def load(self, past: History, load: Access, _changed: bool) -> tuple[History, bool]:
        other = self._rival(past.atomics, load) or self.unseen_store(past, load)
        if other:
            self.suspect(other, load)
        loads = self._extended(past.loads, load)
        return past if loads is past.loads else past._replace(loads=loads), other is not None

    def poll(self, past: History, poll: Access, _changed: bool) -> tuple[History, bool]:
        stores, loads, polls, atomics, _, as_at_launch, contested = past
        if other := stores and self.unseen_store(past, poll):
            self.suspect(other, poll)
        self._note_turns(atomics, poll)
        self._learn(past, poll)
        polls, published = Chain(poll, polls), self._published(past, poll)
        return History(stores, loads, polls, atomics, published, as_at_launch, contested), bool(
            other
        )

    def store(self, past: History, store: Access, changed: bool) -> tuple[History, bool]:
        """It counts as racing if an earlier store is to land after it."""
        if not changed and not past.atomics:
            stores = self._extended(past.stores, store)
            return past._replace(stores=stores, published=self._published(past, store)), False
        overwritten = self._rival(past.stores, store)
        rivals = (self._unordered(c, store) for c in (past.loads, past.polls, past.atomics) if c)
        for other in filter(None, (overwritten, *rivals)):
            self.suspect(other, store)
        contested = overwritten is not None and not past.atomics
        published = store.published or NOTHING
        history = History(Chain(store, None), None, None, None, published, False, contested)
        # Forward the last store wins, late the first, and reversed one between, if there is one.
        loses = self.order is Order.LATE or (self.order is Order.REVERSED and past.contested)
        return history, contested and loses

    def overtakes(self, past: History, store: Access, changed: bool) -> tuple[History, bool]:
        """Whether a store changes what another warp of its program may have yet to load."""
        other = self._other_warp(past.loads, store) if changed else None
        if other:
            self.suspect(other, store)
        return past, other is not None

    def atomic(self, past: History, atomic: Access, _changed: bool) -> tuple[History, bool]:
        """It counts as racing if it can be lost: to a store, or by too narrow a scope."""
        wiped = self._rival(past.stores, atomic)
        for other in filter(None, (wiped, self._unordered(past.loads, atomic))):
            self.suspect(other, atomic)
        # NVIDIA has one L2 cache, in which every atomic is done. AMD has one for each die.
        torn = self._unordered(past.atomics, atomic) if atomic.private and self.amd else None
        if torn:
            self.suspect(torn, atomic)
        self._note_turns(past.atomics, atomic)
        self._note_turns(past.polls, atomic)
        self._learn(past, atomic)
        atomics, published = self._extended(past.atomics, atomic), self._published(past, atomic)
        if atomics is not past.atomics or published is not past.published:
            past = past._replace(atomics=atomics, published=published)
        return past, torn is not None or (wiped is not None and not atomic.returns)

    def comes_before(self, earlier: Access, access: Access) -> bool:
        if earlier.program is access.program:
            return True
        if access.program.observed is NOTHING:
            return False
        known = access.program.knows(self._numbers, access.cached)
        return bool(earlier.stretch.bits(self._numbers) & known)

    def _rival(self, chain: Chain | None, access: Access) -> Access | None:
        return self._unordered(chain, access) or self._other_warp(chain, access)

    def _other_warp(self, chain: Chain | None, access: Access) -> Access | None:
        """Return a recent access by other warps of the same program, with no barrier since."""
        recent = itertools.islice(chain, _RECENT) if chain else ()
        return next((other for other in recent if self._between_warps(other, access)), None)

    def _unordered(self, chain: Chain | None, access: Access) -> Access | None:
        """Return an access of the chain that may come after this one."""
        if chain is None:
            return None
        if access.program.observed is not NOTHING:
            known = access.program.knows(self._numbers, access.cached)
            if not chain.stretches().bits(self._numbers) & ~known:
                return None
        return next((other for other in chain if not self.comes_before(other, access)), None)

    def unseen_store(self, past: History, read: Access) -> Access | None:
        """Return a store that a read may miss. Of stores of equal values, one is enough."""
        if past.as_at_launch or not past.stores:
            return None
        latest = past.stores.access
        if self._between_warps(latest, read):
            return latest
        return None if any(self.comes_before(store, read) for store in past.stores) else latest

    def _between_warps(self, earlier: Access, access: Access) -> bool:
        return earlier.program is access.program and earlier.lanes.cross(access.lanes, self.wave)

    def _extended(self, chain: Chain | None, access: Access) -> Chain:
        if not chain or self.synchronises:
            return Chain(access, chain)
        # With nothing to order them, two programs stand for any number.
        latest = chain.access
        if latest.program is access.program:
            return Chain(access, chain if self._between_warps(latest, access) else chain.rest)
        is_third = chain.rest and chain.rest.access.program is not latest.program
        if access.kind is Kind.ATOMIC and is_third and latest.operation == access.operation:
            return chain
        return Chain(access, Chain(latest, None))

    def _published(self, past: History, access: Access) -> Stretches:
        if access.published is None:
            return past.published
        return Stretches(past.published, access.published)

    def _learn(self, past: History, access: Access) -> None:
        if access.returns and not access.private and past.published is not NOTHING:
            access.program.learn(past.published, access.acquires)

    def _note_turns(self, chain: Chain | None, access: Access) -> None:
        """Suspect atomics whose outcome may depend on which goes first."""
        if chain is None:
            return
        other: Access | None = chain.access
        if chain.access.program is access.program:
            recent = itertools.islice(chain, _RECENT)
            other = next((one for one in recent if one.program is not access.program), None)
        if other and (
            other.returns
            or access.returns
            or other.operation != access.operation
            or access.operation not in COMMUTING
        ):
            self.suspect(other, access, atomic=True)

    def suspect(self, first: Access, second: Access, atomic: bool = False) -> None:
        """Record the first pair of each two lines. With `first is second`, two lanes collide."""
        if (
            pair := (first.where, first.kind, second.where, second.kind, atomic)
        ) in self._suspected:
            return
        self._suspected.add(pair)
        lines = " ".join(sorted([f"{x.where} {x.kind}" for x in (first, second)]))
        kept = trace.current.suspects
        if any(one.lines == lines and one.atomic == atomic for one in kept):
            return
        one, other = (
            faults.Party(x.where, self.name_of(x.program), x.kind) for x in (first, second)
        )
        if first.program is second.program:
            one = replace(one, who=f"another {'lane' if first is second else 'warp'} of it")
        finding = faults.race(
            self.kernel, self.place(), one, other, self._why(first, second, atomic)
        )
        kept.append(trace.Suspect(finding, lines, atomic))

    def name_of(self, program: Program) -> str:
        return f"program {program.id[: self.axes] if self.axes > 1 else program.id[0]}"

    def _why(self, first: Access, second: Access, atomic: bool) -> str:
        if atomic or first is second:
            return "Either may come first."
        if first.program is second.program:
            return "No tl.debug_barrier() lies between the two."
        if second.private:
            return 'Its scope is "cta", which does not reach other programs.'
        if self.synchronises:
            return (
                "To order them takes tl.debug_barrier(), then a release, then an acquire whose"
                " result is used, both with the GPU as their scope."
            )
        return "Nothing orders the two."
