"""A launch by host code: check it against the GPU's limits, record it, and run it."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from harness import overtime, trace
from harness.emulate.checks import faults
from harness.files import content_hash
from harness.findings import Finding, Severity
from harness.gpus import KIB
from harness.offtarget import devices, launch
from harness.offtarget.native import codes
from harness.offtarget.native.build.host import tag_of
from harness.offtarget.native.build.lines import place_of_call
from harness.offtarget.native.build.names import qualified_name, short_name
from harness.offtarget.native.build.units import Kernel
from harness.offtarget.native.cpu import engine, memory
from harness.offtarget.native.cpu.engine import FaultKind, Space
from harness.offtarget.native.cpu.program import Program, Runnable
from harness.offtarget.native.cpu.reports import Region, Scene
from harness.offtarget.native.cubin_figures import SPILLS
from harness.offtarget.triton.bounds import garbage
from harness.offtarget.triton.figures import blocks_per_sm

_MOST_CHECKED_BYTES = 256 << 20
"""Of one tensor. The history of its accesses takes up to 24 times as much."""
_SHARED_WITHOUT_ASKING = 48 * KIB
_one_at_a_time = threading.Lock()
_has_read_garbage: trace.Trace | None = None


@dataclass
class Function:
    """A kernel as host code knows it."""

    program: Program
    symbol: str
    dynamic_limit: int | None = None
    """What `cudaFuncSetAttribute` has allowed."""

    @property
    def kernel(self) -> Kernel:
        return self.program.code.kernels[self.symbol]

    @property
    def is_a_librarys(self) -> bool:
        return qualified_name(self.symbol).startswith(("cub::", "thrust::"))

    def occupancy(self, threads: int, dynamic_shared: int) -> int:
        """Return how many blocks an NVIDIA GPU's SM holds at once."""
        figures, warps = self.kernel.figures, max(1, -(-threads // 32))
        return blocks_per_sm(
            devices.target(), warps, figures.registers, figures.shared_bytes + dynamic_shared
        )


@dataclass(frozen=True)
class Shape:
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_shared: int


def note_read_back() -> None:
    """Note that host code reads results. After a launch that did not run, they are garbage."""
    global _has_read_garbage
    _has_read_garbage = trace.current if launch.was_skipped() else _has_read_garbage


def start(function: Function, shape: Shape, arguments: int) -> bool:
    """Carry out a launch, and return whether the GPU would accept it.

    `arguments` is the address of an array of pointers to the values.
    """
    parameters = function.program.parameters(function.symbol)
    places = (ctypes.c_void_p * len(parameters)).from_address(arguments or 0)
    values = [ctypes.string_at(at, one.bytes) for at, one in zip(places, parameters, strict=True)]
    # What follows a launch that did not run would work on garbage, and seem to be at fault.
    follows_a_gap = launch.was_skipped()
    has_real_shape = _has_read_garbage is not trace.current
    if refusal := function.program.code.refusal or (has_real_shape and _refusal(function, shape)):
        trace.report(refusal)
    runs = launch.admit(
        lambda: _describe(function, shape, values), None if refusal else launch.Engine.EMULATION
    )
    if runs and not follows_a_gap:
        with _one_at_a_time:
            _run(function, shape, values)
    return not refusal


def _refusal(function: Function, shape: Shape) -> Finding | None:
    gpu, name, threads = devices.target(), short_name(function.symbol), prod(shape.block)
    static, is_nvidia = function.kernel.figures.shared_bytes, gpu.vendor == "nvidia"
    shared, memory_name = static + shape.dynamic_shared, "shared memory" if is_nvidia else "LDS"
    allowed = (
        static + function.dynamic_limit
        if function.dynamic_limit is not None
        else _SHARED_WITHOUT_ASKING
    )
    if 0 in shape.grid + shape.block:
        reason = "Neither may be empty."
    elif threads > 1024 or (is_nvidia and shape.block[2] > 64):
        reason = f"The {gpu.name} allows 1,024 threads{', and 64 along z' * is_nvidia}."
    elif threads > function.kernel.most_threads:
        reason = f"Its __launch_bounds__ allows {function.kernel.most_threads:,} threads."
    elif shared > gpu.shared_bytes:
        reason = f"The {gpu.name} allows {gpu.shared_bytes:,} bytes."
    elif is_nvidia and shared > allowed:
        reason = f"More than {allowed:,} bytes must be asked for with cudaFuncSetAttribute."
    elif is_nvidia and not function.occupancy(threads, shape.dynamic_shared):
        reason = f"At {function.kernel.figures.registers} registers a thread, it fits no SM."
    else:
        return faults.grid_fault(name, gpu, shape.grid, shape.block)
    sizes = f"grid {shape.grid}, block {shape.block} and {shared:,} bytes of {memory_name}"
    return codes.bad_launch(f"{place_of_call()}: {name} is launched with {sizes}. {reason}")


def _describe(function: Function, shape: Shape, values: Sequence[bytes]) -> trace.Launch:
    name, figures = short_name(function.symbol), function.kernel.figures
    figures = replace(figures, shared_bytes=figures.shared_bytes + shape.dynamic_shared)
    is_amd = devices.target().vendor == "amd"
    if not is_amd:
        figures = replace(
            figures, occupancy=function.occupancy(prod(shape.block), shape.dynamic_shared)
        )
        if figures.spills and not function.is_a_librarys:
            trace.report(SPILLS(f"{name} keeps {figures.spills} registers in local memory."))
    described = []
    for parameter, value in zip(function.program.parameters(function.symbol), values, strict=True):
        if not parameter.format:
            # Its bytes hold addresses and padding. The source that fills it stands for them.
            described.append(
                f"struct {content_hash(tag_of(function.program.code.unit).encode())[:6]}"
            )
            continue
        (number,) = struct.unpack(parameter.format, value)
        is_pointer = parameter.format == "q" and (
            1 << 40 <= number < 1 << 48 or memory.holding(number)
        )
        described.append("pointer" if is_pointer else str(number))
    arguments = {
        "block": str(shape.block),
        "dynamic_lds" if is_amd else "dynamic_shared": str(shape.dynamic_shared),
        "values": ", ".join(described),
    }
    return trace.Launch("hip" if is_amd else "cuda", name, arguments, shape.grid, figures)


def _run(function: Function, shape: Shape, values: Sequence[bytes]) -> None:
    name, gpu = short_name(function.symbol), devices.target()
    words = [word for x in values for (word,) in struct.iter_unpack("Q", x[: len(x) // 8 * 8])]
    if any((x := memory.holding(word)) and x.bytes > _MOST_CHECKED_BYTES for word in words):
        limit = f"a CPU checks tensors of up to {_MOST_CHECKED_BYTES >> 20} MiB"
        return launch.abandon(
            codes.not_run(f"{limit}. Try `--mode test`, or a smaller case", [name])
        )
    with overtime.excused(0):
        runnable = function.program.runnable(function.symbol)
    # Each argument gets room to be aligned as the widest load needs.
    buffers = [ctypes.create_string_buffer(len(value) + 128) for value in values]
    places = [-(-ctypes.addressof(buffer) // 64) * 64 for buffer in buffers]
    regions = _regions(runnable, shape)
    for place, value in zip(places, values, strict=True):
        ctypes.memmove(place, value, len(value))
        regions += [Region(place, len(value), Space.CONSTANT, "an argument")] * (len(value) > 0)
    spans = [engine.Span(region.address, region.bytes, region.space) for region in regions]
    settings = engine.Launch(
        entry=runnable.entry,
        arguments=(ctypes.c_void_p * len(places))(*places),
        spans=(engine.Span * len(spans))(*spans),
        span_count=len(spans),
        grid=shape.grid,
        block=shape.block,
        dynamic_shared=shape.dynamic_shared,
        warp_size=gpu.wave_size,
        far_bytes=faults.FAR_BYTES,
        garbage=int(garbage(1, np.uint8)[0]),
        is_amd=gpu.vendor == "amd",
        is_trusted=function.is_a_librarys,
    )
    try:
        seen, has_ended = engine.run(settings)
    except engine.TooSlow as slow:
        reason = (
            f"it would take {slow.args[0]:,.0f} s on this CPU. Try `--mode test`, or a smaller case"
        )
        return launch.abandon(codes.not_run(reason, [name]))
    unit = function.program.code.unit
    _report(
        Scene(name, unit, runnable.sites, shape.grid, shape.block, regions, words), seen, has_ended
    )
    return None


def _regions(runnable: Runnable, shape: Shape) -> list[Region]:
    regions = [
        Region(
            x.address,
            x.bytes,
            Space.HOST if x.place == "host" else Space.GLOBAL,
            x.name,
            x.element_bytes,
        )
        for x in memory.allocations()
    ]
    for array in {array.address: array for array in runnable.shared}.values():
        size = shape.dynamic_shared if array.bytes is None else array.bytes
        regions.append(
            Region(
                array.address, size, Space.SHARED, f"the {size:,}-byte shared array {array.name}"
            )
        )
    for variable in runnable.variables:
        space = Space.CONSTANT if variable.is_constant else Space.GLOBAL
        regions.append(Region(variable.address, variable.bytes or 0, space, variable.name))
    return list({region.address: region for region in regions}.values())


def _report(scene: Scene, seen: Sequence[engine.Fault], has_ended: bool) -> None:
    """Report each line's first fault of a kind. Lanes out of lockstep may have caused others."""
    races = [fault for fault in seen if fault.kind == FaultKind.RACE]
    lockstep = [fault for fault in seen if fault.kind == FaultKind.LOCKSTEP]
    if lockstep and not races:
        return launch.abandon(scene.finding(lockstep[0]))
    by_line: dict[object, engine.Fault] = {}
    for fault in seen:
        by_line.setdefault((fault.kind, scene.sites[fault.site].line), fault)
    findings = [scene.finding(x) for x in by_line.values() if x.kind != FaultKind.LOCKSTEP]
    trace.report(*findings)
    if errors := [
        x for x in findings if x.severity is not Severity.WARNING and (races or not has_ended)
    ]:
        launch.abandon(errors[0])
    return None
