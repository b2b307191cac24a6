"""Run a Triton kernel on the CPU, one program at a time.

Triton's own interpreter supplies the builder, which this package corrects and extends. The
kernel's source is walked by the compiler's front end rather than executed by Python, so operators,
loops, constants and helpers mean exactly what they mean in a compiled kernel.
"""

import math
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler import make_backend
from triton.runtime.jit import JITFunction

from harness import overtime
from harness.emulate.checks import faults
from harness.emulate.tiles.builder import Builder
from harness.emulate.tiles.memory import Habits, Memory, StartOver
from harness.emulate.tiles.ordering import Program
from harness.emulate.tiles.races import Detector
from harness.emulate.tiles.regions import Regions
from harness.emulate.tiles.scheduler import Deadlock, Scheduler
from harness.emulate.tiles.semantic import Semantic
from harness.emulate.tiles.source import Source
from harness.emulate.tiles.walker import Walker
from harness.findings import Code, Finding, Severity
from harness.offtarget import devices, launch
from harness.offtarget.compat import normalize_tuple
from harness.offtarget.triton import bounds
from harness.offtarget.triton.compiler import Build

NOT_INTERPRETED = Code(
    "triton-interpreter",
    Severity.UNCHECKED,
    "A Triton kernel compiles, but uses something that cannot be run on a CPU.",
    "Evaluate it on a GPU, or express the named operation with Triton's own functions.",
)
MISALIGNED_DESCRIPTOR = Code(
    "triton-misaligned-descriptor",
    Severity.ERROR,
    "A tensor descriptor has a base, stride or offset that is not a multiple of 16 bytes.",
    "Use pointers for such shapes, or pad the rows.",
)
_WITH_TMA = ("sm_90", "sm_100")
_LONGEST_LAUNCH_S = overtime.MOST_S / 3
_SAMPLE_S = 3

_habits: dict[str, Habits] = {}


def habits_of(function: JITFunction) -> Habits:
    """Return what any launch of this source has been seen to do."""
    return _habits.setdefault(function.cache_key, Habits())


class Interpreter:
    """Runs the launches of one compiled kernel."""

    def __init__(self, build: Build) -> None:
        self.build, self._function = build, build.kernel.src.fn
        metadata = build.kernel.metadata
        backend = make_backend(metadata.target)
        chosen = {"debug": metadata.debug, "launch_pdl": getattr(metadata, "launch_pdl", False)}
        options = replace(backend.parse_options(chosen), sanitize_overflow=False)
        self.options = options
        self._builder = Builder(options, backend.get_module_map())
        self._walker = Walker(Semantic(self._builder), build.barrier_lines)
        self.habits = habits_of(self._function)

    def source_of(self, function: JITFunction) -> Source:
        return self._walker.source_of(function)

    def launch(self, grid: tuple[int, ...], values: tuple) -> None:
        try:
            if self._function.is_gluon():
                raise NotImplementedError("Gluon")
            while not self._attempt(grid, values):
                pass
        except Deadlock as deadlock:
            launch.abandon(_explain(deadlock))
        except Exception as error:
            where = (
                self._builder.site.where
                if hasattr(self._builder, "site")
                else self._function.__name__
            )
            launch.abandon(_finding_for(error, where))
        finally:
            self._walker.frames = []  # they would keep the last values alive

    def _attempt(self, grid: tuple[int, ...], values: tuple) -> bool:
        """Run the whole grid and return True, or undo what ran and return False."""
        builder, walker, function = self._builder, self._walker, self._function
        named = dict(zip(function.arg_names, values, strict=True))
        builder.memory = memory = self._memory_for(grid, named)
        builder.grid_dim = grid
        signature = self.build.kernel.src.signature
        arguments = [_argument(walker.semantic, x, signature[x], named[x]) for x in named]
        memory.watch_known_writes()
        pace, (width, height, _) = _Pace(math.prod(grid)), grid

        def run(index: int) -> None:
            builder.grid_idx = index % width, index // width % height, index // (width * height)
            memory.program, memory.readings, walker.frames = Program(builder.grid_idx), None, []
            walker.call_JitFunction(function, arguments, {})
            memory.program.barrier()
            pace.count_program()

        def pause(ready: Callable[[], bool], stuck: bool) -> None:
            walker.recorder.give_up()
            site, state = builder.site, (memory.program, memory.readings, walker.frames)
            who = f"{site.where}: in {function.__name__}, {memory.detector.name_of(memory.program)}"
            scheduler.pause(ready, who if stuck else None)
            memory.program, memory.readings, walker.frames = state
            builder.grid_idx, builder.site = memory.program.id, site

        builder.pause = pause
        scheduler = Scheduler(pace.programs, memory.order, self.resident_programs(), run)
        builder.wake_waiter = scheduler.wake_waiter
        try:
            with np.errstate(all="ignore"):
                scheduler.run()
                memory.settle()
        except StartOver:
            memory.restore()
            return False
        finally:
            memory.forget()
        return True

    def _memory_for(self, grid: tuple[int, ...], arguments: dict[str, Any]) -> Memory:
        name, builder, build = self._function.__name__, self._builder, self.build

        def is_compiled() -> bool:
            return bool(builder.site.source.lines_of(builder.site.statement) & build.live_lines)

        guard = bounds.Guard(name, arguments, lambda: builder.site.where, is_compiled)
        metadata = build.kernel.metadata
        wave = metadata.target.warp_size if metadata.num_warps > 1 else sys.maxsize
        detector = Detector(name, grid, wave, self._builder.amd, launch.alternative().order)
        return Memory(Regions(guard), detector, self.habits)

    def resident_programs(self) -> int:
        gpu, each = devices.target(), self.build.figures.occupancy or 1
        if gpu.vendor == "amd":  # the figure is waves per SIMD, and a CU has four
            each = max(1, each * 4 // self.build.kernel.metadata.num_warps)
        return each * gpu.compute_units


class _Pace:
    """Excuses a program's time once it ends, so that a hang still times out."""

    def __init__(self, programs: int) -> None:
        self.programs, self._ended = programs, 0
        self._started, self._excused = time.process_time(), time.monotonic()
        self._first_s = 0.0

    def count_program(self) -> None:
        now, spent = time.monotonic(), time.process_time() - self._started
        overtime.add(now - self._excused)
        self._excused = now
        # Where programs take turns, many have done most of their work before the first ends.
        self._first_s = self._first_s or spent
        each = (spent - self._first_s) / max(self._ended, 1)
        self._ended += 1
        if spent > _SAMPLE_S and (needed := each * self.programs) > _LONGEST_LAUNCH_S:
            raise NotImplementedError(
                f"{self.programs:,} such programs in under {needed / 60:,.0f} minutes."
                " Try a smaller case"
            )


def _finding_for(error: Exception, where: str) -> Finding:
    is_misaligned = isinstance(error, AssertionError) and "16-byte aligned" in str(error)
    if is_misaligned and devices.target().arch in _WITH_TMA:
        return MISALIGNED_DESCRIPTOR(f"{where}: a tensor descriptor's {error}.")
    # The kernel has compiled, so whatever else went wrong here is not the submission's fault.
    missing = error if isinstance(error, NotImplementedError) else f"this line ({error!r})"
    return NOT_INTERPRETED(f"{where}: the interpreter cannot run {missing}.")


def _explain(deadlock: Deadlock) -> Finding:
    if not deadlock.unstarted:
        return faults.DEADLOCK(f"{deadlock.waiter} waits for a value that it will never read.")
    return faults.DEADLOCK(
        f"{deadlock.waiter} waits, as do all {deadlock.running:,} programs that the"
        f" {devices.target().name} holds at once, so the other {deadlock.unstarted:,} never start."
    )


def _argument(semantic: Semantic, name: str, kind: str | tuple, value: Any) -> Any:
    """A launch argument as the type that Triton specialised it to."""
    if isinstance(kind, tuple):
        items = [_argument(semantic, name, *item) for item in zip(kind, value, strict=True)]
        return tl.tuple(
            items, tl.tuple_type([item.type for item in items], getattr(value, "_fields", None))
        )
    if kind == "constexpr":
        return normalize_tuple(value) if isinstance(value, tuple) else tl.constexpr(value)
    dtype = tl.str_to_ty(kind, None)
    if kind.startswith("tensordesc"):
        base = semantic.pointer(name, value.base, tl.pointer_type(dtype.block_type.element_ty))
        sizes = (
            list(map(tl.constexpr, x)) for x in (value.shape, value.strides, value.block_shape)
        )
        return semantic.make_tensor_descriptor(base, *sizes, value.padding)
    if dtype.is_ptr():
        return semantic.pointer(name, value, dtype)
    if dtype.is_floating():  # Triton's own constants lose the sign of a zero
        return tl.tensor(semantic.builder.constant(value, dtype), dtype)
    return semantic.scalar_constant(value, dtype)
