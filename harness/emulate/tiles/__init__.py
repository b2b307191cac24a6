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
from functools import cached_property
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler import CompiledKernel, make_backend
from triton.runtime.jit import JITFunction

from harness import overtime
from harness.emulate.checks import faults
from harness.emulate.tiles import lines
from harness.emulate.tiles.bounds import Guard
from harness.emulate.tiles.builder import Builder
from harness.emulate.tiles.internals import normalize_tuple
from harness.emulate.tiles.memory import Memory, StartOver, Watchlist
from harness.emulate.tiles.ordering import Program
from harness.emulate.tiles.races import Detector
from harness.emulate.tiles.scheduler import Deadlock, Scheduler, Waiter
from harness.emulate.tiles.semantic import Semantic
from harness.emulate.tiles.source import Source
from harness.emulate.tiles.walker import Walker
from harness.findings import Code, Finding, Place, Severity
from harness.gpus import Gpu
from harness.trace import Order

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
_LONGEST_LAUNCH_S = overtime.MOST_S / 3
_SAMPLE_S = 3

_watchlists: dict[str, Watchlist] = {}


def watchlist_of(function: JITFunction) -> Watchlist:
    """Return what any launch of this source has been seen to do."""
    return _watchlists.setdefault(function.cache_key, Watchlist())


class Interpreter:
    """Runs the launches of one compiled kernel."""

    def __init__(self, kernel: CompiledKernel, gpu: Gpu, resident_programs: int) -> None:
        """`resident_programs` is how many of its programs `gpu` holds at once."""
        self.kernel, self.gpu, self.resident_programs = kernel, gpu, resident_programs
        self._function, metadata = kernel.src.fn, kernel.metadata
        self.barrier_lines = lines.barrier_lines(kernel)
        backend = make_backend(metadata.target)
        chosen = {"debug": metadata.debug, "launch_pdl": getattr(metadata, "launch_pdl", False)}
        options = replace(backend.parse_options(chosen), sanitize_overflow=False)
        self.options = options
        self._builder = Builder(options, backend.get_module_map())
        self._walker = Walker(Semantic(self._builder), self.barrier_lines)
        self.watchlist = watchlist_of(self._function)

    @cached_property
    def live_lines(self) -> set[Place]:
        return lines.live_lines(self.kernel)

    def source_of(self, function: JITFunction) -> Source:
        return self._walker.source_of(function)

    def launch(self, grid: tuple[int, ...], values: tuple, order: Order) -> Finding | None:
        """Run a launch and report its faults. Return what kept it from ending, if anything did."""
        try:
            if self._function.is_gluon():
                raise NotImplementedError("Gluon")
            while not self._attempt(grid, values, order):
                pass
        except Deadlock as deadlock:
            return _explain(deadlock, self.gpu)
        except Exception as error:
            site = getattr(self._builder, "site", None)
            where = site.where if site else lines.definition_of(self._function)
            return _finding_for(error, where, self.gpu)
        finally:
            self._walker.frames = []  # they would keep the last values alive
        return None

    def _attempt(self, grid: tuple[int, ...], values: tuple, order: Order) -> bool:
        """Run the whole grid and return True, or undo what ran and return False."""
        builder, walker, function = self._builder, self._walker, self._function
        named = dict(zip(function.arg_names, values, strict=True))
        builder.memory = memory = self._memory_for(grid, named, order)
        builder.grid_dim = grid
        signature = self.kernel.src.signature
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
            who = f"in {function.__name__}, {memory.detector.name_of(memory.program)}"
            scheduler.pause(ready, Waiter(site.where, who) if stuck else None)
            memory.program, memory.readings, walker.frames = state
            builder.grid_idx, builder.site = memory.program.id, site

        builder.pause = pause
        scheduler = Scheduler(pace.programs, memory.order, self.resident_programs, run)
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

    def _memory_for(self, grid: tuple[int, ...], arguments: dict[str, Any], order: Order) -> Memory:
        name, builder, metadata = self._function.__name__, self._builder, self.kernel.metadata

        def is_compiled() -> bool:
            return bool(builder.site.source.lines_of(builder.site.statement) & self.live_lines)

        guard = Guard(name, arguments, lambda: builder.site.where, is_compiled)
        wave = metadata.target.warp_size if metadata.num_warps > 1 else sys.maxsize
        return Memory(guard, Detector(name, grid, wave, builder.amd, order), self.watchlist)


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


def _finding_for(error: Exception, where: Place, gpu: Gpu) -> Finding:
    is_misaligned = isinstance(error, AssertionError) and "16-byte aligned" in str(error)
    if is_misaligned and gpu.has_clusters:
        return MISALIGNED_DESCRIPTOR(f"{where}: a tensor descriptor's {error}.", where)
    # The kernel has compiled, so whatever else went wrong here is not the submission's fault.
    missing = error if isinstance(error, NotImplementedError) else f"this line ({error!r})"
    return NOT_INTERPRETED(f"{where}: the interpreter cannot run {missing}.", where)


def _explain(deadlock: Deadlock, gpu: Gpu) -> Finding:
    where, who = deadlock.waiter
    if not deadlock.unstarted:
        return faults.DEADLOCK(f"{where}: {who} waits for a value that it will never read.", where)
    return faults.DEADLOCK(
        f"{where}: {who} waits, as do all {deadlock.running:,} programs that the {gpu.name} holds"
        f" at once, so the other {deadlock.unstarted:,} never start.",
        where,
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
        if getattr(value, "round_f32_to_tf32", False):
            raise NotImplementedError("a descriptor that rounds to TF32")
        base = semantic.pointer(name, value.base, tl.pointer_type(dtype.block_type.element_ty))
        sizes = (
            list(map(tl.constexpr, x)) for x in (value.shape, value.strides, value.block_shape)
        )
        return semantic.make_tensor_descriptor(base, *sizes, value.padding)
    if dtype.is_ptr():
        return semantic.pointer(name, value, dtype)
    return tl.tensor(semantic.builder.constant(value, dtype), dtype)
