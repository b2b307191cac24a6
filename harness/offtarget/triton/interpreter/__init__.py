"""Run a Triton kernel on the CPU, one program after another.

Triton's own interpreter supplies the builder, which this package corrects and extends. The
kernel's source is walked by the compiler's front end rather than executed by Python, so operators,
loops, constants and helpers mean exactly what they mean in a compiled kernel.
"""

import math
import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import triton.language as tl
from triton.compiler import CompiledKernel, make_backend

from harness import overtime
from harness.findings import Code, Severity
from harness.offtarget import launch
from harness.offtarget.compat import normalize_tuple
from harness.offtarget.triton.interpreter.builder import Builder
from harness.offtarget.triton.interpreter.memory import Memory
from harness.offtarget.triton.interpreter.semantic import Semantic
from harness.offtarget.triton.interpreter.walker import Walker

NOT_INTERPRETED = Code(
    "triton-interpreter",
    Severity.UNCHECKED,
    "A Triton kernel compiles, but uses something that cannot be run on a CPU.",
    "Evaluate it on a GPU, or express the named operation with Triton's own functions.",
)
_LONGEST_LAUNCH_S = overtime.MOST_S / 3
_SAMPLE_S = 3


def interpret(kernel: CompiledKernel, grid: tuple[int, ...], values: tuple) -> None:
    function, metadata = kernel.src.fn, kernel.metadata
    backend = make_backend(metadata.target)
    options = backend.parse_options({"debug": metadata.debug})
    builder = Builder(replace(options, sanitize_overflow=False), backend.get_module_map())
    walker = Walker(Semantic(builder))
    named = dict(zip(function.arg_names, values, strict=True))
    builder.memory = Memory(function.__name__, named, walker.where)
    builder.grid_dim = grid
    try:
        if function.is_gluon():
            raise NotImplementedError("Gluon")
        arguments = [
            _argument(walker.semantic, name, kernel.src.signature[name], value)
            for name, value in named.items()
        ]
        with np.errstate(all="ignore"):
            for builder.grid_idx in _programs(grid):
                walker.call_JitFunction(function, arguments, {})
    except Exception as error:
        # The kernel has compiled, so whatever went wrong here is not the submission's fault.
        missing = error if isinstance(error, NotImplementedError) else f"this line ({error!r})"
        where = walker.where() or function.__name__
        launch.abandon(NOT_INTERPRETED(f"{where}: the interpreter cannot run {missing}."))
    finally:
        # The walker is a cycle, which would hold the tensors until the next collection.
        del builder.memory


def _programs(grid: tuple[int, ...]) -> Iterator[tuple[int, int, int]]:
    """Yield each program's id. Its time is excused once it ends, so a hang still times out."""
    count, (width, height, _) = math.prod(grid), grid
    started = time.process_time()
    for index in range(count):
        before = time.monotonic()
        yield index % width, index // width % height, index // (width * height)
        overtime.add(time.monotonic() - before)
        spent = time.process_time() - started
        if spent > _SAMPLE_S and (needed := spent / (index + 1) * count) > _LONGEST_LAUNCH_S:
            raise NotImplementedError(
                f"{count:,} such programs in under {needed / 60:,.0f} minutes. Try a smaller case"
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
    return semantic.scalar_constant(value, dtype)
