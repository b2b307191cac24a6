"""Run a Triton kernel on the CPU, one program at a time or in batches.

Triton's own interpreter supplies the builder, which this package corrects and extends. The
kernel's source is walked by the compiler's front end rather than executed by Python, so operators,
loops, constants and helpers mean exactly what they mean in a compiled kernel.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler import CompiledKernel, make_backend
from triton.runtime.jit import JITFunction

from harness import trace
from harness.emulate.checks import faults, sampling
from harness.emulate.checks.sampling import Pace
from harness.emulate.tiles import batches, lines
from harness.emulate.tiles.batches.builder import BatchBuilder
from harness.emulate.tiles.batches.memory import BatchMemory
from harness.emulate.tiles.batches.walker import BatchWalker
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
        self._batch_builder = BatchBuilder(options, backend.get_module_map())
        self._batch_walker = BatchWalker(Semantic(self._batch_builder), self.barrier_lines)
        self._reported: set[tuple[Place, str, str]] = set()
        self._revisited: set[str] = set()
        self.watchlist = watchlist_of(self._function)

    @cached_property
    def live_lines(self) -> set[Place]:
        return lines.live_lines(self.kernel)

    @cached_property
    def _batch_size(self) -> int:
        return batches.size_for(self.kernel.asm["ttir"], self.resident_programs)

    def source_of(self, function: JITFunction) -> Source:
        return self._walker.source_of(function)

    def launch(self, grid: tuple[int, ...], values: tuple, order: Order) -> Finding | None:
        """Run a launch and report its faults. Return what kept it from ending, if anything did."""
        self._reported = set()
        try:
            if self._function.is_gluon():
                raise NotImplementedError("Gluon")
            if not self._run_in_batches(grid, values, order):
                self._until_it_ends(partial(self._run_each, grid, values, order), grid)
        except Deadlock as deadlock:
            return _explain(deadlock, self.gpu)
        except Exception as error:
            site = getattr(self._builder, "site", None)
            where = site.where if site else lines.definition_of(self._function)
            return _finding_for(error, where, self.gpu)
        finally:
            # They would keep the last values alive.
            self._walker.frames, self._batch_walker.frames = [], []
        return None

    def _run_in_batches(self, grid: tuple[int, ...], values: tuple, order: Order) -> bool:
        """Run the launch and return True, or leave its memory as it was and return False."""
        builder, walker = self._batch_builder, self._batch_walker
        if math.prod(grid) < batches.FEWEST_PROGRAMS or not Walker.uses_replays:
            return False

        def attempt(pace: Pace) -> None:
            watchers = self._watchers(builder, grid, values, order)
            builder.memory = BatchMemory(*watchers, grid, self._revisited)
            with self._running(walker, grid, values, pace) as walk:
                batches.run(builder, pace, self._batch_size, walk)

        known = len(trace.current.suspects)
        try:
            self._until_it_ends(attempt, grid)
        except Exception:  # One at a time, its programs either get through or say what stops them.
            del trace.current.suspects[known:]
            return False
        return True

    def _until_it_ends(self, attempt: Callable[[Pace], None], grid: tuple[int, ...]) -> None:
        while True:
            with suppress(StartOver):
                return attempt(Pace(self._function.__name__, grid, "program"))

    def _run_each(self, grid: tuple[int, ...], values: tuple, order: Order, pace: Pace) -> None:
        builder, walker, (width, height, _) = self._builder, self._walker, grid
        builder.memory = memory = Memory(*self._watchers(builder, grid, values, order))

        def run(index: int) -> None:
            builder.grid_idx = index % width, index // width % height, index // (width * height)
            memory.program, memory.readings = Program(builder.grid_idx), None
            walk()
            memory.program.barrier()
            pace.count(pace.ended + 1)
            # Where programs take turns, many have done most of their work before the first ends.
            if pace.falls_back(scheduler.started):
                scheduler.keep_to(x for x in sampling.blocks_of(grid) if not pace.is_over())

        def pause(ready: Callable[[], bool], stuck: bool) -> None:
            walker.recorder.give_up()
            site, state = builder.site, (memory.program, memory.readings, walker.frames)
            who = f"in {self._function.__name__}, {memory.detector.name_of(memory.program)}"
            scheduler.pause(ready, Waiter(site.where, who) if stuck else None)
            memory.program, memory.readings, walker.frames = state
            builder.grid_idx, builder.site = memory.program.id, site

        scheduler = Scheduler(pace.blocks, order, self.resident_programs, run)
        builder.pause, builder.wake_waiter = pause, scheduler.wake_waiter
        with self._running(walker, grid, values, pace) as walk:
            try:
                scheduler.run()
            except Deadlock:
                if not pace.is_sample:  # in which a program may wait for one that was left out
                    raise
            memory.settle()

    @contextmanager
    def _running(
        self, walker: Walker, grid: tuple[int, ...], values: tuple, pace: Pace
    ) -> Iterator[Callable[[], None]]:
        """Yield a function that walks the kernel once. An attempt that raises is undone."""
        memory, signature = walker.builder.memory, self.kernel.src.signature
        walker.builder.grid_dim = grid

        def walk() -> None:
            walker.frames = []
            walker.call_JitFunction(self._function, arguments, {})

        try:
            named = zip(self._function.arg_names, values, strict=True)
            arguments = [_argument(walker.semantic, x, signature[x], value) for x, value in named]
            memory.watch_known_writes()
            with np.errstate(all="ignore"):
                yield walk
            pace.finish(memory.only_stored_to())
        except Exception:
            memory.restore()
            raise
        finally:
            memory.forget()

    def _watchers(
        self, builder: Builder, grid: tuple[int, ...], values: tuple, order: Order
    ) -> tuple[Guard, Detector, Watchlist]:
        name, metadata = self._function.__name__, self.kernel.metadata

        def is_compiled() -> bool:
            return bool(builder.site.source.lines_of(builder.site.statement) & self.live_lines)

        arguments = dict(zip(self._function.arg_names, values, strict=True))
        guard = Guard(name, arguments, lambda: builder.site.where, is_compiled, self._reported)
        wave = metadata.target.warp_size if metadata.num_warps > 1 else sys.maxsize
        return guard, Detector(name, grid, wave, builder.amd, order), self.watchlist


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
