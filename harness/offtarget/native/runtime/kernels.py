"""A kernel as host code knows it, and its launch on the thread engine."""

import ctypes
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from harness import trace
from harness.code.lines import Line
from harness.code.symbols import qualified_name, short_name
from harness.emulate.checks import garbage
from harness.emulate.checks.limits import Bounds, Limit, Refusal
from harness.emulate.threads import launches
from harness.emulate.threads.amdgpu.program import AmdgpuModule
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.program import DeviceModule, Unmodelled
from harness.emulate.threads.ptx.program import PtxModule
from harness.files import content_hash
from harness.findings import Finding, Place, Severity
from harness.offtarget import devices, launch
from harness.offtarget.callers import running_place
from harness.offtarget.native import codes
from harness.offtarget.native.build.lines import place_of
from harness.offtarget.native.build.units import DeviceCode, Unit
from harness.offtarget.native.cubin_figures import SPILLS
from harness.offtarget.native.runtime.answers import as_the_runtime
from harness.offtarget.native.runtime.queueing import enqueue
from harness.offtarget.native.runtime.signatures import Refused, Status
from harness.offtarget.torch import graph_memory

_STATUSES = {
    Limit.REGISTERS: Status.TOO_MANY_RESOURCES_REQUESTED_FOR_LAUNCH,
    Limit.CLUSTER: Status.CLUSTER_MISCONFIGURATION,
    Limit.COOPERATIVE: Status.TOO_MANY_BLOCKS_IN_COOPERATIVE_LAUNCH,
}
_has_read_garbage: trace.Trace | None = None
_last_uses: object = None


@dataclass(frozen=True)
class UnitLines:
    """The `SourceMap` of C++ that stands in the submission."""

    unit: Unit

    def own_file(self, path: str) -> str | None:
        return self.unit.own_file(path)

    def place(self, line: Line | None) -> Place:
        return place_of(self.unit, line)


@dataclass(frozen=True)
class Shape:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_shared: int
    cluster: tuple[int, ...] | None = None
    is_cooperative: bool = False
    overlaps_last: bool = False


@dataclass
class HostKernel:
    module: DeviceModule
    symbol: str
    figures: trace.Compiled
    """With its static shared memory only."""
    bounds: Bounds
    source_hash: str = ""
    refusal: Finding | None = None
    """Why the target GPU may not launch it at all."""
    own_name: str = ""
    """What its author calls it, where the symbol does not say."""

    @classmethod
    def of_ptx(cls, module: PtxModule, symbol: str, figures: trace.Compiled) -> "HostKernel":
        room = max(0, devices.target().default_shared_bytes - figures.shared_bytes)
        return cls(
            module, symbol, figures, replace(module.bounds(symbol), most_dynamic_shared=room)
        )

    @property
    def name(self) -> str:
        return self.own_name or short_name(self.symbol)

    @property
    def is_a_librarys(self) -> bool:
        return qualified_name(self.symbol).startswith(("cub::", "thrust::"))

    def occupancy(self, threads: int, dynamic_shared: int) -> int:
        """Return how many blocks an NVIDIA GPU's SM holds at once."""
        warps, shared = max(1, -(-threads // 32)), self.figures.shared_bytes + dynamic_shared
        return devices.target().blocks_per_sm(warps, self.figures.registers, shared)

    def allow_dynamic_shared(self, size: int) -> None:
        gpu = devices.target()
        if not 0 <= size <= gpu.shared_bytes - self.figures.shared_bytes:
            asked = f"{self.name} asks for {size:,} bytes of shared memory"
            raise Refused(
                Status.INVALID_ARGUMENT, codes.bad_call(f"{asked}, more than the {gpu.name} has")
            )
        if gpu.vendor == "nvidia":
            self.bounds = replace(self.bounds, most_dynamic_shared=size)

    def values_at(self, pointers: int) -> list[bytes]:
        """Read its arguments, given the address of an array of pointers to them."""
        parameters = self.module.parameters(self.symbol)
        places = (ctypes.c_void_p * len(parameters)).from_address(pointers)
        return [ctypes.string_at(at, x.bytes) for at, x in zip(places, parameters, strict=True)]


class LoadedCode:
    """One unit's device code, on the device."""

    def __init__(self, code: DeviceCode) -> None:
        self.code, self.symbols = code, list(code.kernels)
        kind = AmdgpuModule if devices.target().vendor == "amd" else PtxModule
        self.module = kind(code.text, UnitLines(code.unit))

    def refuse_managed(self) -> None:
        """clang does not register such a variable, so host code would have a copy of its own."""
        if ".attribute(.managed)" in self.code.text:
            raise Unmodelled("a __managed__ variable")

    def kernel(self, symbol: str) -> HostKernel:
        self.refuse_managed()
        built = self.code.kernels[symbol]
        if isinstance(self.module, PtxModule):
            kernel = HostKernel.of_ptx(self.module, symbol, built.figures)
        else:
            kernel = HostKernel(self.module, symbol, built.figures, Bounds(built.most_threads))
        source_hash = content_hash(repr(self.code.unit).encode())[:6]
        return replace(kernel, source_hash=source_hash, refusal=self.code.refusal)


def note_read_back() -> None:
    """Note that host code reads results. After a launch that did not run, they are garbage."""
    global _has_read_garbage
    _has_read_garbage = trace.current if launch.was_skipped() else _has_read_garbage


def start(kernel: HostKernel, shape: Shape, values: Sequence[bytes], stream: int) -> None:
    """Carry out a launch, or raise `Refused` if the GPU would not take it."""
    described = describe(kernel, shape, values)
    bounds = None if _has_read_garbage is trace.current else kernel.bounds
    call = launches.KernelCall(
        kernel.module, kernel.symbol, described, values, kernel.is_a_librarys, shape.overlaps_last
    )
    trace.report(*filter(None, [kernel.refusal]))
    graph_memory.hold_addresses(values, DEVICE.stream_at(stream))
    with as_the_runtime():
        refusal = launch.start(
            lambda: launch.Request(described, running_place(), bounds),
            emulate=None if kernel.refusal else partial(emulate, call),
            stream=stream,
            parameters=(kernel, shape, values),
        )
        if refusal:
            raise _refused(refusal)
    if kernel.refusal and kernel.refusal.severity is Severity.ERROR:
        raise Refused(Status.NO_KERNEL_IMAGE_IS_AVAILABLE, kernel.refusal)


def _refused(refusal: Refusal) -> Refused:
    is_amd = devices.target().vendor == "amd"
    usual = Status.INVALID_CONFIGURATION_ARGUMENT if is_amd else Status.INVALID_ARGUMENT
    status = _STATUSES.get(refusal.limit, usual)
    return Refused(status, refusal.finding, is_harmless=refusal.limit is Limit.EMPTY)


@as_the_runtime()
def emulate(call: launches.KernelCall) -> None:
    """Run a launch that the GPU takes, and report what it shows."""
    global _last_uses
    if launch.was_skipped():
        return  # It would work on garbage, and seem to be at fault.
    # Only a kernel that the engine has run can have let this one start early.
    if not (last := DEVICE.timeline.latest(DEVICE.stream)) or last.uses is not _last_uses:
        call = replace(call, overlaps_last=False)
    alternative, name = launch.alternative(), call.launch.name
    is_first_run = alternative == trace.Alternative() and garbage.byte() == garbage.POISON
    outcome = launches.run(call, devices.target(), alternative, is_first_run)
    trace.report(*outcome.findings)
    known = {(one.lines, one.atomic) for one in trace.current.suspects}
    trace.current.suspects += [x for x in outcome.suspects if (x.lines, x.atomic) not in known]
    if outcome.gap:
        launch.abandon(codes.not_run(outcome.gap.reason, [name], outcome.gap.place))
    elif not outcome.has_ended:
        launch.note_skipped()
    enqueue(name, _last_uses := outcome.uses)


def describe(kernel: HostKernel, shape: Shape, values: Sequence[bytes]) -> trace.Launch:
    figures, is_amd = kernel.figures, devices.target().vendor == "amd"
    figures = replace(figures, shared_bytes=figures.shared_bytes + shape.dynamic_shared)
    if not is_amd:
        figures = replace(
            figures, occupancy=kernel.occupancy(prod(shape.block), shape.dynamic_shared)
        )
        if figures.spills and not kernel.is_a_librarys:
            trace.report(SPILLS(f"{kernel.name} keeps {figures.spills} registers in local memory."))
    parameters = zip(kernel.module.parameters(kernel.symbol), values, strict=True)
    return trace.Launch(
        "hip" if is_amd else "cuda",
        kernel.name,
        {
            str(at): _argument(one.format, value, kernel)
            for at, (one, value) in enumerate(parameters)
        },
        shape.grid,
        figures,
        block=shape.block,
        dynamic_shared=shape.dynamic_shared,
        cluster=shape.cluster or kernel.bounds.exact_cluster,
        is_cooperative=shape.is_cooperative,
    )


def _argument(format: str | None, value: bytes, kernel: HostKernel) -> trace.Argument:
    if not format:
        # Its bytes hold addresses and padding. The source that fills it stands for them.
        return f"struct {kernel.source_hash}"
    (number,) = struct.unpack(format, value)
    is_pointer = format == "q" and (1 << 40 <= number < 1 << 48 or DEVICE.memory.holding(number))
    return "pointer" if is_pointer else number
