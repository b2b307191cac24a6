"""The engine's faults as findings, each with its line, thread and block."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from harness.emulate.checks import faults
from harness.emulate.threads import codes
from harness.emulate.threads.engine.records import (
    AGENT_SHIFT,
    CLUSTER_BARRIER,
    FORGOTTEN_BLOCK,
    RANK_SHIFT,
    SHARED_WINDOW,
    TENSOR_WINDOW,
    Access,
    Accessor,
    Agent,
    Fault,
    FaultKind,
    Space,
)
from harness.emulate.threads.program import Site, SourceMap
from harness.errors import shortlist
from harness.findings import Code, Finding, Place
from harness.gpus import Gpu
from harness.trace import Launch, Suspect

_VERBS = {
    Access.READ: "reads",
    Access.WRITE: "writes",
    Access.SAME_WRITE: "writes",
    Access.STRONG_READ: "reads",
    Access.STRONG_WRITE: "writes",
}
_SUSPECTS = (
    *(FaultKind.RACE, FaultKind.TURNS, FaultKind.EARLY_EXIT),
    *(FaultKind.UNFENCED, FaultKind.READ_BEFORE_WAIT, FaultKind.OUTSIDE_MASK),
)
_GAPS = (FaultKind.UNMODELLED, FaultKind.NO_MEMORY, FaultKind.LOCKSTEP, FaultKind.WRITE_BEFORE_WAIT)
_AFTER_SET_UP = "After mbarrier.init, let the block meet, or the cluster if others use it too"
_MOST_WAITERS = 4
_AN_OFFSET = 4096
"""A pointer this close to a tensor was made from it."""
LAUNCH_RECORD = "the launch's record"


@dataclass(frozen=True)
class Gap:
    """Why the engine cannot settle a launch."""

    reason: str
    place: Place | None = None


@dataclass(frozen=True)
class Region:
    address: int
    bytes: int
    space: Space
    name: str
    element_bytes: int = 1

    def distance_to(self, address: int) -> int:
        return max(self.address - address, address - self.address - self.bytes, 0)

    def describe(self, address: int) -> str:
        unit = "element" if self.element_bytes > 1 else "byte"
        return f"{unit} {(address - self.address) // self.element_bytes:,} of {self.name}"


@dataclass(frozen=True)
class Scene:
    """The launch in which the faults were seen."""

    launch: Launch
    gpu: Gpu
    sources: SourceMap
    sites: Sequence[Site]
    regions: Sequence[Region]
    words: Sequence[int]
    """Each eight bytes of its arguments: any of them may be a pointer."""

    def sort_out(self, seen: Sequence[Fault]) -> tuple[list[Finding], list[Suspect], Gap | None]:
        """Return the findings, the suspects and any gap. Each line's first of a kind counts."""
        by_line: dict[object, Fault] = {}
        for fault in seen:
            lines = frozenset(self.sites[party.site].line for party in (fault.party, fault.other))
            by_line.setdefault((fault.kind, lines), fault)
        kept = list(by_line.values())
        races = [self._race(fault) for fault in kept if fault.kind == FaultKind.RACE]
        gap = next(filter(None, map(self._gap, kept)), None)
        if any(fault.kind == FaultKind.LOCKSTEP for fault in kept):
            # Lanes out of lockstep may have caused the other faults, and spoil a run in any order.
            return races, [], None if races else gap
        waits = [fault for fault in seen if fault.kind == FaultKind.STUCK_AT_MBARRIER]
        apart = (*_SUSPECTS, *_GAPS, FaultKind.STUCK_AT_MBARRIER)
        findings = [self._finding(x) for x in kept if x.kind not in apart and not self._gap(x)]
        findings += [self._hang(waits)] if waits else []
        return findings, [self._suspect(fault) for fault in kept if fault.kind in _SUSPECTS], gap

    def _gap(self, fault: Fault) -> Gap | None:
        place = self._place(fault.party) if fault.kind in _GAPS else None
        match fault.kind:
            case FaultKind.NO_MEMORY:
                return Gap("there is too little memory to check it")
            case FaultKind.LOCKSTEP:
                return Gap(
                    f"at {place} it counts on a wave's lockstep to order plain accesses", place
                )
            case FaultKind.WRITE_BEFORE_WAIT:
                used = f"{self._describe(fault.address)}, which the kernel before it may still use"
                return Gap(f"at {place}, before griddepcontrol.wait, it writes {used}", place)
            case FaultKind.UNMODELLED:
                reached = (fault.reason or b"").decode() or self.sites[fault.party.site].instruction
                unknown = dict.fromkeys(x.instruction for x in self.sites if x.is_unmodelled)
                others = [name for name in unknown if name != reached]
                also = f". It also has {shortlist(others)}" if others else ""
                return Gap(f"at {place} it uses {reached}, which needs a GPU{also}", place)
            case (
                FaultKind.NEAR_READ
                | FaultKind.FAR_READ
                | FaultKind.NEAR_WRITE
                | FaultKind.FAR_WRITE
            ):
                records = (x for x in self.regions if x.name == LAUNCH_RECORD)
                if any(0 <= fault.address - x.address < _AN_OFFSET for x in records):
                    return Gap("it prints, asserts or allocates on the GPU")
        return None

    def _finding(self, fault: Fault) -> Finding:
        party, other, verb = fault.party, fault.other, _verb(fault.party)
        what, instruction = self._describe(fault.address), self.sites[party.site].instruction
        match fault.kind:
            case FaultKind.STRAY_LOCAL_WRITE:
                return _certain(
                    self._at(party, faults.STRAY_WRITE, "writes outside its local arrays")
                )
            case FaultKind.MISALIGNED:
                text = f"{verb} {what}, which is not aligned for {instruction}"
                return self._at(party, codes.MISALIGNED, text)
            case FaultKind.WRONG_SPACE:
                target = what if fault.address >= SHARED_WINDOW else "a local variable"
                text = f"{verb} {target} with {instruction}, which cannot reach it"
                return self._at(party, codes.WRONG_SPACE, text)
            case FaultKind.ENDED_BLOCK:
                text = f"{verb} {what} in {self._block(other)}, which has ended"
                return self._at(party, faults.RACE, f"{text}. Let the cluster meet before it ends")
            case FaultKind.UNSET_READ:
                return self._at(party, faults.UNSET_READ, f"{verb} {what}, which nothing has set")
            case FaultKind.ABSENT_LANE:
                return self._at(
                    party, faults.UNSET_READ, "shuffles from a lane that does not take part"
                )
            case FaultKind.DIVERGENT_BARRIER | FaultKind.DIVERGENT_LANES:
                whose = f"whose {self._thread(other)} waits at {self._place(other)}"
                return self._at(party, codes.DIVERGENT, f"waits for its warp, {whose}", other)
            case FaultKind.SUM_BEFORE_WAIT:
                text = "uses a sum of a wgmma that it has not waited for"
                return self._at(party, codes.SUM_BEFORE_WAIT, text)
            case FaultKind.PARTIAL_WARP:
                text = f"comes to {instruction} without lane {fault.figures[0]} of its warp"
                return self._at(party, codes.DIVERGENT, f"{text}. It needs all 32 lanes")
            case FaultKind.STUCK_AT_BARRIER:
                return self._stuck(fault)
            case FaultKind.WAITS_FOREVER:
                return self._waiting(party, *fault.figures[:2])
            case FaultKind.ILLEGAL:
                return self._at(party, codes.ILLEGAL, fault.reason.decode().format(*fault.figures))
            case FaultKind.OVERWRITTEN_MBARRIER:
                text = f"overwrites the mbarrier at {what}, which is used afterwards"
                text += f". It was set up at {self._place(other)}"
                return replace(self._at(party, codes.ILLEGAL, text, other), by_luck=True)
            case FaultKind.NO_MBARRIER:
                text = f"uses {what} as an mbarrier before it is set up. {_AFTER_SET_UP}"
                return self._at(party, faults.RACE, text)
            case FaultKind.EXTRA_ARRIVAL:
                full = f"whose phase may have had all {fault.figures[0]:,} of its arrivals"
                return self._at(party, faults.RACE, f"arrives at the mbarrier at {what}, {full}")
            case FaultKind.OTHER_SWIZZLE:
                read, written = (f"a {x}-byte" if x > 16 else "no" for x in fault.figures[:2])
                copy = f"the copy at {self._place(other)} wrote it with {written} swizzle"
                text = f"reads a tile with {read} swizzle, and {copy}"
                return self._at(party, codes.OTHER_SWIZZLE, text, other)
            case FaultKind.FOREIGN_COLUMNS:
                text = "uses tensor memory that it has not allocated, and another block may hold"
                return self._at(party, faults.STRAY_WRITE, text)
            case FaultKind.TRAP:
                return self._at(party, codes.TRAP, "fails an assertion or traps")
        return self._stray(fault)

    def _stray(self, fault: Fault) -> Finding:
        party, verb = fault.party, _verb(fault.party)
        address = _without_rank(fault.address)
        region = self._nearest(address)
        if region and region.space is Space.HOST and not region.distance_to(address):
            return self._at(party, codes.WRONG_SIDE, f"{verb} {region.name}, which is on the host")
        if any(0 <= address - x < faults.FAR_BYTES and self._is_foreign(x) for x in self.words):
            text = f"{verb} through a pointer to the host's memory, or to freed memory"
            return self._at(party, codes.WRONG_SIDE, text)
        is_far = fault.kind in (FaultKind.FAR_READ, FaultKind.FAR_WRITE)
        writes = fault.kind in (FaultKind.NEAR_WRITE, FaultKind.FAR_WRITE)
        if not region or address < _AN_OFFSET:
            where = "through a null pointer"
        elif region.distance_to(address) >= faults.FAR_BYTES:
            where = "far from any tensor"
        else:
            side = "before the start" if address < region.address else "past the end"
            where = f"{side}: {region.describe(address)}"
        finding = self._at(
            party, faults.stray_code(writes, faults.FAR_BYTES * is_far), f"{verb} {where}"
        )
        return _certain(finding) if is_far else finding

    def _stuck(self, fault: Fault) -> Finding:
        number, arrived, expected = fault.figures[:3]
        barrier = "its cluster's barrier" if number == CLUSTER_BARRIER else f"barrier {number}"
        text = f"waits at {barrier} for ever: {arrived:,} of {expected:,} threads have come"
        if not fault.other.site:
            return self._at(fault.party, faults.DEADLOCK, text)
        other = f"{self._who(fault.other)} waits at {self._place(fault.other)}"
        return self._at(fault.party, faults.DEADLOCK, f"{text}, and {other}", fault.other)

    def _hang(self, waits: Sequence[Fault]) -> Finding:
        """Name first the wait that is likeliest to hold up the others: one for bytes."""

        def remoteness(wait: Fault) -> tuple[bool, bool]:
            _, lacking, expected, bytes = wait.figures
            return not bytes, lacking == expected

        def awaited(wait: Fault) -> str:
            phase, lacking, expected, bytes = wait.figures
            wanted = [f"{lacking:,} of {expected:,} arrivals"] * bool(lacking)
            wanted += [f"{bytes:,} bytes"] * (bytes > 0)
            state = [f"lacks {' and '.join(wanted)}"] * bool(wanted)
            state += [f"has had {-bytes:,} bytes more than it expects"] * (bytes < 0)
            barrier = f"the mbarrier at {self._describe(wait.address)}"
            return f"for phase {phase:,} of {barrier}, which {' and '.join(state)}"

        first, *others = sorted(waits, key=remoteness)[:_MOST_WAITERS]
        text = f"waits for ever {awaited(first)}" + "".join(
            f". At {self._place(x.party)}, {self._who(x.party)} waits {awaited(x)}" for x in others
        )
        return self._at(first.party, faults.DEADLOCK, text, *(x.party for x in others))

    def _waiting(self, party: Accessor, resident: int, unstarted: int) -> Finding:
        if not unstarted:
            return self._at(party, faults.DEADLOCK, "waits for a value that it will never read")
        others = f"all {resident:,} blocks that the {self.gpu.name} holds at once"
        text = f"waits, as do {others}, so the other {unstarted:,} never start"
        return self._at(party, faults.DEADLOCK, text)

    def _suspect(self, fault: Fault) -> Suspect:
        if fault.kind == FaultKind.EARLY_EXIT:
            text = f"uses the shared memory of {self._block(fault.other)}, which may have ended"
            finding = self._at(fault.party, faults.RACE, text)
        elif fault.kind == FaultKind.OUTSIDE_MASK:
            text = "shuffles with a mask that leaves out its own lane, or the one that it reads"
            finding = replace(self._at(fault.party, codes.DIVERGENT, text), by_luck=True)
        elif fault.kind == FaultKind.READ_BEFORE_WAIT:
            what = f"{self._describe(fault.address)}, which the kernel before it may still write"
            finding = self._at(
                fault.party, faults.RACE, f"reads {what}. Call griddepcontrol.wait first"
            )
        else:
            finding = self._race(fault)
        lines = " ".join(sorted(f"{self._place(x)} {_verb(x)}" for x in (fault.party, fault.other)))
        return Suspect(finding, lines, fault.kind == FaultKind.TURNS, can_keep_pace=True)

    def _is_asynchronous(self, fault: Fault) -> bool:
        return any(self.sites[party.site].is_asynchronous for party in (fault.party, fault.other))

    def _race(self, fault: Fault) -> Finding:
        first, second = (
            faults.Party(self._place(x), self._who(x), _verb(x)) for x in (fault.other, fault.party)
        )
        if fault.kind == FaultKind.TURNS:
            why = "Either may come first."
        elif fault.kind == FaultKind.UNFENCED:
            why = "No fence.proxy.async lies between them."
        elif self.sites[fault.other.site].instruction.startswith("mbarrier.init"):
            why = f"No barrier lies between an mbarrier's set-up and its use. {_AFTER_SET_UP}."
        elif {_agent(fault.party), _agent(fault.other)} == {Agent.MBARRIER, Agent.TENSOR_CORE}:
            why = (
                "Wait for the tile with the right parity and for all its bytes, and release its "
                "stage only once the product has ended."
            )
        elif self._is_asynchronous(fault):
            why = "Asynchronous work owns its memory until it is awaited, and no wait lies between."
        elif fault.party.block == fault.other.block:
            why = "No barrier lies between them."
        elif self.sites[fault.party.site].is_read_only:
            why = "`__ldg` and `const __restrict__` promise that the kernel does not write it."
        else:
            why = "Blocks run in any order, and no fence with an atomic or a flag orders these two."
        return faults.race(self.launch.name, self._describe(fault.address), first, second, why)

    def _at(self, party: Accessor, code: Code, text: str, *others: Accessor) -> Finding:
        places = [self._place(one) for one in (party, *others)]
        return code(f"{places[0]}: in {self.launch.name}, {self._who(party)} {text}.", *places)

    def _is_foreign(self, word: int) -> bool:
        nearest = self._nearest(word)
        return word >= 4 << 20 and (not nearest or nearest.distance_to(word) > _AN_OFFSET)

    def _nearest(self, address: int) -> Region | None:
        def remoteness(region: Region) -> tuple[bool, int, bool]:
            distance, is_its_end = (
                region.distance_to(address),
                address - region.address == region.bytes,
            )
            return region.space is Space.HOST and distance > 0, distance, is_its_end

        return min(self.regions, key=remoteness, default=None)

    def _describe(self, address: int) -> str:
        if address >> 32 == TENSOR_WINDOW >> 32:
            return f"lane {address >> 16 & 0xFFFF}, column {address & 0xFFFF} of tensor memory"
        region = self._nearest(address := _without_rank(address))
        return (
            region.describe(address) if region and not region.distance_to(address) else "an address"
        )

    def _place(self, party: Accessor) -> Place:
        return self.sources.place(self.sites[party.site].line)

    def _who(self, party: Accessor) -> str:
        if party.block == FORGOTTEN_BLOCK:
            return "a much earlier thread"
        agent = {
            Agent.THREAD: self._thread(party),
            Agent.MBARRIER: "a copy",
            Agent.TENSOR_CORE: "the tensor core",
        }[_agent(party)]
        return f"{agent} of {self._block(party)}"

    def _thread(self, party: Accessor) -> str:
        return f"thread {_position(party.thread, self.launch.block or ())}"

    def _block(self, party: Accessor) -> str:
        return f"block {_position(party.block % (1 << AGENT_SHIFT), self.launch.grid or ())}"


def _verb(party: Accessor) -> str:
    return _VERBS.get(Access(party.access), "atomically updates")


def _agent(party: Accessor) -> Agent:
    return Agent(party.block >> AGENT_SHIFT)


def _certain(finding: Finding) -> Finding:
    """Return a fault that has ended the run, so that nothing says that the rest is right."""
    return replace(finding, by_luck=False)


def _without_rank(address: int) -> int:
    is_shared = address >> 32 == SHARED_WINDOW >> 32
    return address & ~(0xF << RANK_SHIFT) if is_shared else address


def _position(index: int, sizes: Sequence[int]) -> str:
    width, height, depth = (*sizes, 1, 1, 1)[:3]
    x, y, z = index % width, index // width % height, index // width // height
    return f"({x}, {y}, {z})" if depth > 1 else f"({x}, {y})" if height > 1 else str(x)
