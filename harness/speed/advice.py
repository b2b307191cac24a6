"""What limits each kernel of a call, and what to change. It rests on the code alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from itertools import islice

from harness.code.listing import Kind
from harness.gpus import KIB, Gpu
from harness.speed.workload import (
    SIMDS,
    Execution,
    Filling,
    execution_of,
    filling_of,
    hot_code,
    option_of,
)
from harness.trace import Compiled, Launch

_MOST_PER_KERNEL = 2
_FEW_SPILLS = 8
"""A stack frame of this size holds a library function's scratch, or spills that cost little."""
_SHORT, _MODERATE = 1_000, 10_000
"""Instructions on the busiest SIMD. The first take less time than a launch does."""
_EVEN = 0.75
"""The least share of the GPU that counts as filled."""
_MANY_LAUNCHES = 8
_MINOR = 16
"""A kernel is minor if the main one has this many times its warps."""
_LEAST_TILE = 16
"""The side of the smallest matrix instruction."""
_OTHERS_PER_MATRIX = {"v_": 20, "mma": 30, "wmma": 60, "wgmma": 150, "HMMA": 20, "HGMMA": 150}
"""By the matrix instruction's name: about twice the others that can issue while it runs."""


class Limit(StrEnum):
    SPILLS = "spills"
    UNDERFILLED = "underfilled"
    RAGGED = "ragged"
    OCCUPANCY = "occupancy"
    NARROW_LOADS = "narrow-loads"
    INSTRUCTIONS = "instructions"
    LAUNCH = "launch"


@dataclass(frozen=True)
class Advice:
    kernel: str
    limit: Limit
    evidence: str
    remedy: str


@dataclass(frozen=True)
class Hints:
    """What a variant knows about its kernels."""

    knobs: Sequence[str] = ()
    remedies: Mapping[str, str] = field(default_factory=dict)
    """By limit, for the kernel that has the matrix instructions."""


def advise(launches: Sequence[Launch], gpu: Gpu, hints: Hints | None = None) -> list[Advice]:
    """Return the main limits of each kernel in one call, judged by its largest launch."""
    by_name = defaultdict(list)
    for launch in launches:
        if launch.compiled and (not launch.grid or min(launch.grid) > 0):
            by_name[launch.name].append(_Kernel(launch, gpu, hints or Hints()))
    kernels = [max(repeats, key=lambda one: one.size) for repeats in by_name.values()]
    if not kernels:
        return []
    main = max(kernels, key=lambda kernel: (kernel.has_matrix, kernel.size))
    advice: list[Advice] = []
    for kernel in kernels:
        # A small kernel beside a large one is most often a last, short sum.
        may_be_brief = not kernel.execution.is_complete and _MINOR * kernel.size < main.size
        advice += islice(kernel.limits(may_be_brief), _MOST_PER_KERNEL)
    return advice + list(_launch_advice(kernels, main, launches))


def _launch_advice(
    kernels: list["_Kernel"], main: "_Kernel", launches: Sequence[Launch]
) -> Iterator[Advice]:
    """Name the short kernels, where a launch is a fair part of the whole call."""
    is_short_call = all(kernel.is_under(_MODERATE) for kernel in kernels)
    counts = Counter(launch.name for launch in launches)
    for kernel in kernels:
        name = kernel.launch.name
        if counts[name] >= _MANY_LAUNCHES and kernel.is_under(_MODERATE):
            evidence, remedy = f"launched {counts[name]} times", "Do more work in each launch."
            yield Advice(name, Limit.LAUNCH, evidence, remedy)
        elif is_short_call and kernel is not main and kernel.is_under(_SHORT):
            remedy = "Fuse it into the kernel beside it"
            is_after = launches.index(kernel.launch) > launches.index(main.launch)
            if is_after and (splits := main.splits_in_use()):
                remedy += f", or see whether {splits} of 1 is faster"
            yield Advice(name, Limit.LAUNCH, "a launch for little work", f"{remedy}.")


class _Kernel:
    def __init__(self, launch: Launch, gpu: Gpu, hints: Hints) -> None:
        assert launch.compiled
        self.launch, self.gpu, self.hints = launch, gpu, hints
        self.compiled: Compiled = launch.compiled
        self.filling = filling_of(launch, gpu)
        self.size = self.filling.blocks * self.filling.warps if self.filling else 0
        self.unit = "CU" if gpu.vendor == "amd" else "SM"
        self.is_triton = launch.kind == "triton"

    @property
    def has_matrix(self) -> bool:
        return any(one.kind == Kind.MATRIX for one in hot_code(self.compiled).instructions)

    def is_under(self, instructions: int) -> bool:
        """Whether the busiest SIMD is known to execute fewer instructions than this."""
        if not self.filling or not self.execution.is_complete:
            return False
        return self.execution.instructions * self.filling.warps_on_simd < instructions

    @cached_property
    def execution(self) -> Execution:
        return execution_of(self.launch)

    def limits(self, may_be_brief: bool) -> Iterator[Advice]:
        """Yield what holds the kernel back, the worst first."""
        if self.compiled.spills > _FEW_SPILLS:
            yield self._advice(
                Limit.SPILLS, f"{self.compiled.spills} registers", self._for_spills()
            )
        if may_be_brief or self.is_under(_SHORT):
            return
        if self.filling:
            yield from self._uneven(self.filling)
            yield from self._low_occupancy(self.filling)
        yield from self._narrow_loads()
        yield from self._many_instructions()

    def _uneven(self, filling: Filling) -> Iterator[Advice]:
        blocks, units, slots = filling.blocks, filling.units, filling.units * filling.resident
        evidence = f"{blocks:,} block{'s' * (blocks > 1)} for {units} {self.unit}s"
        splitting = f"raise {self._splits() or 'the number of slices of the sum'}"
        tiles = self._tiles(over=_LEAST_TILE) or self._tiles(over=1)
        smaller = f"lower {tiles}" if tiles else "give each block less to do"
        if blocks < _EVEN * units:
            can_split = hot_code(self.compiled).is_loop and (self._splits() or self.has_matrix)
            remedy = f"Make more blocks: {smaller}{f', or {splitting}' if can_split else ''}."
            yield self._advice(Limit.UNDERFILLED, evidence, remedy)
            return
        sizes = self._tiles() or "the work of a block"
        remedy = f"Change {sizes}, so that the blocks fill their last round."
        shares_simds = filling.rounds > 1 or filling.warps_on_simd > 1
        if shares_simds and blocks < _EVEN * units * filling.on_busiest_unit:
            yield self._advice(Limit.RAGGED, evidence, remedy)
        elif filling.rounds == 2 and blocks < 1.2 * slots:
            yield self._advice(Limit.RAGGED, f"{blocks:,} blocks, {slots:,} at a time", remedy)

    def _low_occupancy(self, filling: Filling) -> Iterator[Advice]:
        # A pipelined matrix loop hides its own waits, so it needs few warps.
        warps, compiled = filling.resident * filling.warps, self.compiled
        if filling.rounds == 1 or warps > SIMDS * (1 if self.has_matrix else 2):
            return
        is_amd = self.gpu.vendor == "amd"
        capped = option_of(self.launch, "waves_per_eu") == compiled.occupancy
        if compiled.shared_bytes * (filling.resident + 1) > self.gpu.shared_bytes:
            cause = (
                f"{compiled.shared_bytes / KIB:.3g} KiB of {'LDS' if is_amd else 'shared memory'}"
            )
            stages = self.is_triton and option_of(self.launch, "num_stages") != 1
            remedy = (
                f"Lower {_either(['num_stages' * stages, self._tiles(k=True) or 'the tiles'])}."
            )
        elif is_amd and capped:
            cause, remedy = "waves_per_eu", "Raise waves_per_eu, or set it to 0."
        else:
            cause, remedy = f"{compiled.registers} registers", self._for_registers()
        noun = "wave" if is_amd else "warp"
        evidence = f"{warps} {noun}{'s' * (warps > 1)} on each {self.unit}, due to {cause}"
        yield self._advice(Limit.OCCUPANCY, evidence, remedy)

    def _narrow_loads(self) -> Iterator[Advice]:
        code = hot_code(self.compiled)
        widths = code.load_widths
        if len(widths) < 0.03 * len(code.instructions) or not widths:
            return
        is_repeated = code.is_loop or (self.filling and self.filling.rounds > 1)
        narrow = [width for width in widths if width <= 4]
        tiny = sum(width < 4 for width in widths)
        if (is_repeated or len(widths) >= 16) and (
            2 * sum(narrow) > sum(widths) or 2 * tiny > len(widths)
        ):
            most = max(narrow)
            size = "1 byte" if most == 1 else f"{'up to ' * (min(narrow) < most)}{most} bytes"
            remedy = "Where the data allow, have each thread read 16 adjacent bytes" + (
                ": keep the last axis contiguous, and its sizes and strides multiples of 16."
                if self.is_triton
                else ", as a float4 or a uint4."
            )
            evidence = f"{len(narrow)} of {len(widths)} loads {code.place} take {size}"
            yield self._advice(Limit.NARROW_LOADS, evidence, remedy)

    def _many_instructions(self) -> Iterator[Advice]:
        code = hot_code(self.compiled)
        name = next((one.name for one in code.instructions if one.kind == Kind.MATRIX), "")
        most = next((n for start, n in _OTHERS_PER_MATRIX.items() if name.startswith(start)), None)
        if most and (ratio := code.others_per_matrix) and ratio > most:
            evidence = f"{ratio:.0f} for each matrix instruction {code.place}"
            remedy = "Do conversions and index arithmetic once, not for every tile"
            has_room = self.filling and self.filling.blocks >= 2 * _EVEN * self.filling.units
            if has_room and not self.compiled.spills:
                remedy += f", or raise {self._tiles() or 'the tile size'}"
            yield self._advice(Limit.INSTRUCTIONS, evidence, f"{remedy}.")

    def _for_spills(self) -> str:
        if not self.is_triton:
            return "Keep fewer values in a thread, and index its arrays only with constants."
        waves = option_of(self.launch, "waves_per_eu") or 0
        if self.gpu.vendor == "amd" and waves > 1:
            return f"Set waves_per_eu to 0, or lower {self._tiles(k=True) or 'the tiles'}."
        return self._for_registers()

    def _for_registers(self) -> str:
        if not self.is_triton:
            return "Keep fewer values in a thread, or bound its registers with __launch_bounds__."
        more_warps = ", or raise num_warps" if self.filling and self.filling.warps < 8 else ""
        return f"Lower {self._tiles(k=True) or 'the tiles'}{more_warps}."

    def _advice(self, limit: Limit, evidence: str, remedy: str) -> Advice:
        if self.has_matrix:
            remedy = self.hints.remedies.get(limit, remedy)
        return Advice(self.launch.name, limit, evidence, remedy)

    def _tiles(self, k: bool = False, over: int = 0) -> str:
        """Name the sizes of a block's tile. With `k`, that along a matrix product's sum too."""
        names = self._constants(r"(?!.*(quant|scale|group|num|per_)).*(block|tile).*|b[a-z]")
        names = [name for name in names if k or not re.search(r"(^b|_)k$", name, re.IGNORECASE)]
        names = [name for name in names if int(self.launch.constants[name]) > over]
        return _either([self._as_knob(name) for name in names[:3]])

    def _splits(self) -> str:
        return _either([self._as_knob(name) for name in self._split_constants()])

    def splits_in_use(self) -> str:
        in_use = [name for name in self._split_constants() if self.launch.constants[name] != "1"]
        return _either([f"a {self._as_knob(name)}" for name in in_use])

    def _split_constants(self) -> list[str]:
        return self._constants(r"(?!.*(block|size|per_)).*split.*")[:1]

    def _constants(self, pattern: str) -> list[str]:
        return [
            name
            for name, value in self.launch.constants.items()
            if value.isdigit() and re.fullmatch(pattern, name, re.IGNORECASE)
        ]

    def _as_knob(self, constant: str) -> str:
        """The variant's name for a constant of the kernel, if it has one."""
        spellings = constant.lower(), constant.lower().replace("_size", "")
        return next((knob for knob in self.hints.knobs if knob.lower() in spellings), constant)


def _either(names: Sequence[str]) -> str:
    *others, last = list(filter(None, names)) or [""]
    return f"{', '.join(others)} or {last}" if others else last
