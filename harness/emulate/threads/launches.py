"""Run one launch on the engine."""

import ctypes
import struct
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from harness import overtime
from harness.emulate.checks import faults, garbage, limits
from harness.emulate.threads import engine
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.engine.records import Settings, Space, Span
from harness.emulate.threads.memory import aligned_bytes
from harness.emulate.threads.program import DeviceModule, Runnable
from harness.emulate.threads.reports import Gap, Region, Scene
from harness.emulate.threads.streams import Use
from harness.findings import Finding
from harness.gpus import Gpu
from harness.trace import Launch, Order, Suspect

_MOST_CHECKED_BYTES = 256 << 20
"""Of one tensor. The history of its accesses takes up to 36 times as much."""
_MOST_BLOCKS = 2**31
_SMALLER = "Try `--mode test`, or a smaller case"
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


@dataclass
class Outcome:
    has_ended: bool = False
    findings: list[Finding] = field(default_factory=list)
    suspects: list[Suspect] = field(default_factory=list)
    gap: Gap | None = None
    uses: list[Use] = field(default_factory=list)


def run(call: KernelCall, gpu: Gpu, order: Order, prints: bool) -> Outcome:
    values = call.values
    words = [word for x in values for (word,) in struct.iter_unpack("Q", x[: len(x) // 8 * 8])]
    large = [one for one in DEVICE.memory.allocations() if one.bytes > _MOST_CHECKED_BYTES]
    if any(0 <= word - one.address < one.bytes for one in large for word in words):
        limit = f"a CPU checks tensors of up to {_MOST_CHECKED_BYTES >> 20} MiB"
        return Outcome(gap=Gap(f"{limit}. {_SMALLER}"))
    if prod(call.launch.grid or ()) > _MOST_BLOCKS:
        return Outcome(gap=Gap(f"it has too many blocks for a CPU. {_SMALLER}"))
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
    settings.order, settings.prints = list(Order).index(order), prints
    settings.is_trusted = call.is_trusted
    with _one_at_a_time:
        ending = engine.run(settings)
    scene = Scene(call.launch, gpu, call.module.sources, runnable.sites, regions, words)
    findings, suspects, gap = scene.sort_out(ending.faults)
    if ending.needs_s:
        gap = Gap(f"it would take {ending.needs_s:,.0f} s on this CPU. {_SMALLER}")
    uses = [
        Use(span.address, span.bytes, bool(span.was_written), region.name, is_whole=False)
        for span, region in zip(settings.spans[: len(regions) - 1], regions, strict=False)
        if span.space == Space.GLOBAL and (span.was_read or span.was_written)
    ]
    return Outcome(ending.has_ended, findings, suspects, gap, uses)


def _settings(launch: Launch, runnable: Runnable, regions: Sequence[Region], gpu: Gpu) -> Settings:
    spans = [Span(region.address, region.bytes, region.space) for region in regions]
    grid, block, cluster = (
        (*(x or ()), 1, 1, 1)[:3] for x in (launch.grid, launch.block, launch.cluster)
    )
    return Settings(
        entry=runnable.entry,
        spans=(Span * len(spans))(*spans),
        span_count=len(spans),
        sites=runnable.site_facts,
        site_count=len(runnable.sites),
        grid=grid,
        block=block,
        cluster=cluster,
        dynamic_shared=launch.dynamic_shared,
        resident_blocks=limits.resident_blocks(gpu, launch),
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
