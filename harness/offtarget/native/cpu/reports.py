"""The engine's faults as findings, each with its line, thread and block."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness.emulate.checks import faults
from harness.evaluate.codes import OUT_OF_MEMORY
from harness.findings import Finding
from harness.offtarget.native import codes
from harness.offtarget.native.build.lines import place_of
from harness.offtarget.native.build.units import Unit
from harness.offtarget.native.cpu.engine import Access, Fault, FaultKind, Space
from harness.offtarget.native.cpu.program import Site

_VERBS = {
    Access.READ: "reads",
    Access.WRITE: "writes",
    Access.SAME_WRITE: "writes",
    Access.ATOMIC_READ: "atomically reads",
}
_AN_OFFSET = 4096
"""A pointer this close to a tensor was made from it."""


@dataclass(frozen=True)
class Region:
    address: int
    bytes: int
    space: Space
    name: str
    element_bytes: int = 1

    def distance_to(self, address: int) -> int:
        return max(self.address - address, address - self.address - self.bytes, 0)

    def place(self, address: int) -> str:
        unit = "element" if self.element_bytes > 1 else "byte"
        return f"{unit} {(address - self.address) // self.element_bytes:,} of {self.name}"


@dataclass(frozen=True)
class Scene:
    """The launch in which the faults were seen."""

    kernel: str
    unit: Unit
    sites: Sequence[Site]
    grid: Sequence[int]
    block: Sequence[int]
    regions: Sequence[Region]
    words: Sequence[int]
    """Each eight bytes of its arguments: any of them may be a pointer."""

    def finding(self, fault: Fault) -> Finding:
        where, who = self._where(fault.site), self._who(fault.thread, fault.block)
        lead = f"{where}: in {self.kernel}, {who}"
        verb = _VERBS.get(Access(fault.access), "atomically updates")
        match FaultKind(fault.kind):
            case FaultKind.NEAR_READ | FaultKind.FAR_READ | FaultKind.STRAY_WRITE:
                return self._stray(fault, f"{lead} {verb}")
            case FaultKind.STRAY_LOCAL_WRITE:
                return faults.STRAY_WRITE(f"{lead} writes outside its local arrays.")
            case FaultKind.MISALIGNED:
                place, what = self._place(fault.address), self.sites[fault.site].instruction
                return codes.MISALIGNED(f"{lead} {verb} {place}, which is not aligned for {what}.")
            case FaultKind.UNSET_READ:
                return faults.UNSET_READ(
                    f"{lead} {verb} {self._place(fault.address)}, which nothing has set."
                )
            case FaultKind.ABSENT_LANE:
                return faults.UNSET_READ(f"{lead} shuffles from a lane that does not take part.")
            case FaultKind.RACE:
                return self._race(fault, faults.Party(where, who, verb))
            case FaultKind.DIVERGENT_BARRIER | FaultKind.DIVERGENT_LANES:
                other = f"{self._who(fault.other_thread)} waits at {self._where(fault.other_site)}"
                return codes.DIVERGENT(f"{lead} waits for its warp, whose {other}.")
            case FaultKind.TRAP:
                return codes.TRAP(f"{lead} fails an assertion or traps.")
            case FaultKind.NO_MEMORY:
                return OUT_OF_MEMORY(f"there is too little memory to check {self.kernel}.")
            case FaultKind.LOCKSTEP:
                reason = f"at {where} it counts on a wave's lockstep to order plain accesses"
            case FaultKind.WAITS_FOREVER:
                reason = f"at {where} it waits for a later block, and here blocks run in turn"
            case FaultKind.UNMODELLED:
                reason = (
                    f"at {where} it uses {self.sites[fault.site].instruction}, which needs a GPU"
                )
        return codes.not_run(reason, [self.kernel])

    def _stray(self, fault: Fault, lead: str) -> Finding:
        address, region = fault.address, self._nearest(fault.address)
        if region and region.name == "the launch's record":
            return codes.not_run("it prints, asserts or allocates on the GPU", [self.kernel])
        if region and region.space is Space.HOST and not region.distance_to(address):
            return codes.WRONG_SIDE(f"{lead} {region.name}, which is on the host.")
        if any(
            0 <= address - word < faults.FAR_BYTES and self._is_foreign(word) for word in self.words
        ):
            return codes.WRONG_SIDE(
                f"{lead} through a pointer to the host's memory, or to freed memory."
            )
        is_far = fault.kind == FaultKind.FAR_READ
        code = faults.stray_code(fault.kind == FaultKind.STRAY_WRITE, faults.FAR_BYTES * is_far)
        if not region or address < _AN_OFFSET:
            return code(f"{lead} through a null pointer.")
        if region.distance_to(address) >= faults.FAR_BYTES:
            return code(f"{lead} far from any tensor.")
        side = "before the start" if address < region.address else "past the end"
        return code(f"{lead} {side}: {region.place(address)}.")

    def _is_foreign(self, word: int) -> bool:
        nearest = self._nearest(word)
        return word >= 4 << 20 and (not nearest or nearest.distance_to(word) > _AN_OFFSET)

    def _race(self, fault: Fault, second: faults.Party) -> Finding:
        verb = _VERBS.get(Access(fault.other_access), "atomically updates")
        who = self._who(fault.other_thread, fault.other_block)
        first = faults.Party(self._where(fault.other_site), who, verb)
        is_one_block = fault.block == fault.other_block
        why = "No barrier lies between them." if is_one_block else "Blocks run in any order."
        return faults.race(self.kernel, self._place(fault.address), first, second, why)

    def _nearest(self, address: int) -> Region | None:
        def remoteness(region: Region) -> tuple[bool, int]:
            distance = region.distance_to(address)
            return region.space is Space.HOST and distance > 0, distance

        return min(self.regions, key=remoteness, default=None)

    def _place(self, address: int) -> str:
        region = self._nearest(address)
        is_inside = region and not region.distance_to(address)
        return region.place(address) if region and is_inside else "an address"

    def _where(self, site: int) -> str:
        return place_of(self.unit, self.sites[site].line)

    def _who(self, thread: int, block: int | None = None) -> str:
        of_block = "" if block is None else f" of block {_position(block, self.grid)}"
        return f"thread {_position(thread, self.block)}{of_block}"


def _position(index: int, sizes: Sequence[int]) -> str:
    x, y, z = index % sizes[0], index // sizes[0] % sizes[1], index // sizes[0] // sizes[1]
    return f"({x}, {y}, {z})" if sizes[2] > 1 else f"({x}, {y})" if sizes[1] > 1 else str(x)
