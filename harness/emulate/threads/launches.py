"""Run one launch on the engine."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from harness import overtime, trace
from harness.emulate.checks import faults, garbage, limits
from harness.emulate.checks.sampling import Pace
from harness.emulate.threads import engine
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.engine.records import FORGOTTEN_BLOCK, Settings, Space, Span
from harness.emulate.threads.memory import aligned_bytes
from harness.emulate.threads.program import DeviceModule, Runnable
from harness.emulate.threads.reports import Gap, Region, Scene
from harness.emulate.threads.streams import Use
from harness.findings import Finding
from harness.gpus import Gpu
from harness.trace import Alternative, Launch, Order, Suspect

_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class KernelCall:
    module: DeviceModule
    symbol: str
    launch: Launch
    values: Sequence[bytes]
    """Of each parameter."""
    is_trusted: bool = False
    """A library's kernel, whose accesses are only checked for bounds."""
    overlaps_last: bool = False
    """It may start as soon as the engine's last launch lets it."""


@dataclass
class Outcome:
    has_ended: bool = False
    findings: list[Finding] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    gap: Gap | None = None
    uses: list[Use] = field(default_factory=list)


def run(call: KernelCall, gpu: Gpu, way: Alternative, prints: bool) -> Outcome:
    values = call.values
    words = [word for x in values for (word,) in struct.iter_unpack("Q", x[: len(x) // 8 * 8])]
    if prod(call.launch.grid or ()) >= FORGOTTEN_BLOCK:
        return Outcome(gap=Gap("it has too many blocks for a CPU. Try a smaller case"))
    with overtime.excused(0):
        runnable = call.module.runnable(call.symbol)
    arguments = [aligned_bytes(len(value), 0) for value in values]
    regions = _regions(runnable, call.launch.dynamic_shared)
    for buffer, value in zip(arguments, values, strict=True):
        buffer[:] = np.frombuffer(value, np.uint8)
        regions += [Region(buffer.ctypes.data, len(value), Space.CONSTANT, "an argument")] * bool(
            value
        )
    workspace = aligned_bytes(8, 0)
    regions.append(Region(workspace.ctypes.data, 8, Space.GLOBAL, "the grid's barrier"))
    settings = _settings(call.launch, runnable, regions, gpu)
    settings.arguments = (ctypes.c_void_p * len(values))(*(x.ctypes.data for x in arguments))
    settings.grid_workspace = workspace.ctypes.data * call.launch.is_cooperative
    settings.order, settings.prints = list(Order).index(way.order), prints
    settings.is_late, settings.seed = way.is_late or way.order is Order.LATE, trace.current.seed
    settings.is_trusted, settings.overlaps_last = call.is_trusted, call.overlaps_last
    lines = {site.line for site in runnable.sites if site.line} if way.held_back else ()
    held = {line for line in lines if call.module.sources.place(line) in way.held_back}
    if held:
        settings.sites = runnable.facts_with(held)
    with _one_at_a_time:
        pace = Pace(call.launch.name, settings.grid, "block")
        ending = engine.run(settings, pace)
    spans = zip(settings.spans[: len(regions)], regions, strict=True)
    tensors = [(span, region) for span, region in spans if span.space == Space.GLOBAL]
    written = [span for span, _ in tensors if span.writes.end]
    only_stores = all(span.was_unset and not span.reads.end for span in written)
    pace.finish([(span.address, span.bytes) for span in written] if only_stores else ())
    scene = Scene(call.launch, gpu, call.module.sources, runnable.sites, regions, words)
    findings, suspects, gap = scene.sort_out(ending.faults)
    uses = [
        Use(extent.start, extent.end - extent.start, writes, region.name, False, is_plain)
        for span, region in tensors[:-1]
        # What it both reads and writes may be atomics, which need no order.
        for is_plain in [bytes(span.reads) != bytes(span.writes)]
        for extent, writes in ((span.reads, False), (span.writes, True))
        if extent.end
    ]
    return Outcome(ending.has_ended, findings, suspects, gap, uses)


def _settings(launch: Launch, runnable: Runnable, regions: Sequence[Region], gpu: Gpu) -> Settings:
    spans = [Span(region.address, region.bytes, region.space) for region in regions]
    grid, block, cluster = (
        (*(x or ()), 1, 1, 1)[:3] for x in (launch.grid, launch.block, launch.cluster)
    )
    return Settings(
        entry=runnable.entry,
        capability=gpu.version[0] * 10 + gpu.version[1],
        spans=(Span * len(spans))(*spans),
        span_count=len(spans),
        sites=runnable.site_facts,
        site_count=len(runnable.sites),
        grid=grid,
        block=block,
        cluster=cluster,
        dynamic_shared=launch.dynamic_shared,
        resident_blocks=limits.resident_blocks(gpu, launch),
        multiprocessors=gpu.compute_units,
        warp_size=gpu.wave_size,
        far_bytes=faults.FAR_BYTES,
        garbage=garbage.byte(),
        is_amd=gpu.vendor == "amd",
    )


def _regions(runnable: Runnable, dynamic_shared: int) -> list[Region]:
    regions = [
        Region(
            x.address,
            x.bytes,
            Space.HOST if x.side == "host" else Space.GLOBAL,
            x.name,
            x.element_bytes,
        )
        for x in DEVICE.memory.allocations()
    ]
    for array in runnable.shared:
        size = dynamic_shared if array.bytes is None else array.bytes
        name = f"the {size:,}-byte shared array {array.name}"
        regions.append(Region(array.address, size, Space.SHARED, name))
    for variable in runnable.variables:
        space = Space.CONSTANT if variable.is_constant else Space.GLOBAL
        regions.append(Region(variable.address, variable.bytes or 0, space, variable.name))
    return list({region.address: region for region in regions}.values())
