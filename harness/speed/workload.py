"""What one launch asks of a GPU: how its blocks fill the chip, and what each warp executes."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from harness.code.listing import Kind, Listed, Listing, read_listing
from harness.gpus import Gpu
from harness.speed.loops import Loop, find_loops, trip_counts
from harness.trace import Compiled, Launch

SIMDS = 4
"""In a compute unit. An SM has as many schedulers."""
_WAIT = re.compile(r"vmcnt\((\d+)|async\.wait_group (\d+)")
_TRIPS_FOLLOWED = 12
"""Enough for the deepest software pipeline to settle."""


@dataclass(frozen=True)
class Filling:
    """How the blocks of a launch spread over the compute units."""

    blocks: int
    warps: int
    """In one block."""
    units: int
    resident: int
    """Blocks that one unit can hold at once."""

    @property
    def on_busiest_unit(self) -> int:
        return math.ceil(self.blocks / self.units)

    @property
    def rounds(self) -> int:
        return math.ceil(self.on_busiest_unit / self.resident)

    @property
    def warps_on_simd(self) -> int:
        """All that the busiest SIMD runs, over the whole launch."""
        return math.ceil(self.on_busiest_unit * self.warps / SIMDS)


@dataclass(frozen=True)
class Execution:
    """What one warp executes, loops included. Both sides of a branch are counted."""

    instructions: float
    scratch_operations: float
    round_trips: float
    """Waits for memory that follow one another."""
    is_complete: bool = True
    """False if it calls a function, or a loop of unknown length was counted only once."""


@dataclass(frozen=True)
class HotCode:
    instructions: list[Listed]
    is_loop: bool

    @property
    def place(self) -> str:
        return "in the loop" if self.is_loop else "in the kernel"

    @property
    def load_widths(self) -> list[int]:
        return [one.bytes_loaded for one in self.instructions if one.kind == Kind.LOAD]

    @property
    def others_per_matrix(self) -> float | None:
        matrix = sum(one.kind == Kind.MATRIX for one in self.instructions)
        return (len(self.instructions) - matrix) / matrix if matrix else None


def option_of(launch: Launch, name: str) -> int | None:
    """Return a launch option such as `num_stages`, if it was given as a number."""
    number = re.search(r"\d+", launch.constants.get(name, ""))
    return int(number[0]) if number else None


def filling_of(launch: Launch, gpu: Gpu) -> Filling | None:
    """Return how the launch fills the GPU, or None if its grid or its block is unknown."""
    compiled = launch.compiled
    if not compiled or not compiled.occupancy or not launch.grid or min(launch.grid) < 1:
        return None
    if not (threads := math.prod(launch.block) if launch.block else compiled.threads):
        return None
    warps, resident = math.ceil(threads / gpu.wave_size), compiled.occupancy
    if gpu.vendor == "amd":
        by_lds = gpu.shared_bytes // max(compiled.shared_bytes, 1)
        resident = max(1, min(compiled.occupancy * SIMDS // warps, by_lds))
    blocks = math.prod(launch.grid) * (option_of(launch, "num_ctas") or 1)
    return Filling(blocks, warps, gpu.compute_units, resident)


@lru_cache(maxsize=64)
def _code_of(compiled: Compiled) -> tuple[Listing, list[Loop]]:
    listing = read_listing(compiled)
    # A loop that only polls a barrier or a lock is none of the author's.
    return listing, [loop for loop in find_loops(listing) if len(loop) > 4]


@lru_cache(maxsize=64)
def hot_code(compiled: Compiled) -> HotCode:
    """Return the instructions that run most often.

    That is the innermost loop with the most matrix instructions, or failing those the most loads.
    Where no loop has any, it is the whole kernel.
    """
    listing, loops = _code_of(compiled)
    for kind in (Kind.MATRIX, Kind.LOAD):
        wanted = {index for index, one in enumerate(listing.instructions) if one.kind == kind}
        holders = [loop for loop in loops if loop & wanted]
        if inner := [loop for loop in holders if not any(other < loop for other in holders)]:
            hottest = max(inner, key=lambda loop: len(loop & wanted))
            return HotCode([listing.instructions[index] for index in sorted(hottest)], True)
        if wanted:
            break
    return HotCode(listing.instructions, False)


def execution_of(launch: Launch) -> Execution:
    """Estimate what a warp executes. Only Triton's loops have a known length."""
    assert launch.compiled
    listing, loops = _code_of(launch.compiled)
    counts = trip_counts(launch.compiled.scalar_ir, launch.arguments, launch.grid or ())
    trips = [1 if count is None else count for count in counts]
    while len(trips) > len(loops):
        trips.remove(min(trips))  # The compiler unrolls the shortest loops.
    schedule = dict(zip(loops, trips, strict=False))
    kinds: Counter[Kind] = Counter()
    for index, instruction in enumerate(listing.instructions):
        kinds[instruction.kind] += math.prod(n for loop, n in schedule.items() if index in loop)
    is_complete = None not in counts and len(trips) == len(loops) and not kinds[Kind.CALL]
    round_trips = _round_trips(listing, schedule)
    return Execution(kinds.total(), kinds[Kind.SCRATCH], round_trips, is_complete)


def _round_trips(listing: Listing, schedule: dict[Loop, int]) -> float:
    """Count the waits that are for a load made since the last such wait."""
    total, depth = 0.0, 0
    queue: list[int] = []  # The depth of each access that a wait can name, oldest first.
    unnamed = copying = 0
    for one, weight in _unrolled(listing, range(len(listing.instructions)), schedule, 1):
        awaited = 0
        if one.kind == Kind.LOAD and "_load" in one.name:
            queue.append(depth + 1)
        elif one.kind == Kind.STORE and "." not in one.name:
            queue.append(0)
        elif one.kind == Kind.LOAD and one.name.startswith("cp."):
            copying = depth + 1
        elif one.kind == Kind.LOAD:
            unnamed = depth + 1
        elif one.name == "cp.async.commit_group":
            queue.append(copying)
        elif left := _WAIT.search(f"{one.name} {one.operands}"):
            done = max(0, len(queue) - int(left[1] or left[2]))
            awaited, queue = max(queue[:done], default=0), queue[done:]
        elif one.kind in (Kind.BARRIER, Kind.BRANCH, Kind.END):
            awaited = unnamed  # PTX shows no wait for a plain load, and ptxas puts it off.
        if awaited > depth:
            total, depth = total + weight, awaited
    return total


def _unrolled(
    listing: Listing, indices: range | Loop, schedule: dict[Loop, int], weight: float
) -> Iterator[tuple[Listed, float]]:
    """Yield the first trips of each loop, each instruction with how many it stands for."""
    done: set[int] = set()
    for index in sorted(indices):
        if index in done:
            continue
        if loop := next((one for one in schedule if index in one), None):
            done |= loop
            inner = {other: count for other, count in schedule.items() if other < loop}
            followed = min(schedule[loop], 2 if inner else _TRIPS_FOLLOWED)
            for _ in range(followed):
                yield from _unrolled(listing, loop, inner, weight * schedule[loop] / followed)
        else:
            yield listing.instructions[index], weight
