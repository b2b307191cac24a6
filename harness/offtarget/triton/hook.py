"""The hook on `kernel[grid](...)`."""

import math
import operator
from functools import cache
from typing import Any

import torch
import triton
from triton.compiler import CompiledKernel
from triton.language import constexpr
from triton.runtime import driver
from triton.runtime.jit import JITFunction

from harness import overtime, trace
from harness.emulate.checks import faults
from harness.emulate.tiles import Interpreter, memo
from harness.findings import Code, Finding, Severity
from harness.gpus import Gpu
from harness.offtarget import compat, devices, launch
from harness.offtarget.launch import Engine
from harness.offtarget.torch import host_tensors
from harness.offtarget.triton import reuse
from harness.offtarget.triton.compiler import Build, Compiler, LaunchRefused
from harness.offtarget.triton.driver import pretending
from harness.offtarget.triton.errors import definition_of, explain
from harness.runners import image_of

NOT_ON_THIS_CARD = Code(
    "triton-local-card",
    Severity.UNCHECKED,
    "A Triton kernel is valid for the submission's GPU, but this machine's card cannot run it.",
    "Evaluate it on the CPU, by hiding the card with `CUDA_VISIBLE_DEVICES=`.",
)
OTHER_TRITON_FALLBACK = Code(
    "other-triton-fallback",
    Severity.UNCHECKED,
    "The file falls back from a kernel that does not compile here. The board has another Triton, "
    "which may run that kernel.",
    "Remove the kernel or the fallback, or install the torch that brings the board's Triton.",
)
UNKNOWN_GPU = Code(
    "unknown-gpu",
    Severity.UNCHECKED,
    "The submission's GPU is not one that Kettle can compile for, so a similar one stood in.",
    "Name a known GPU in the `#!POPCORN gpu` line, or add this one to `harness/gpus.py`.",
)

_compiler = cache(Compiler)
_run_natively = JITFunction.run
_define = JITFunction.__init__


def install() -> None:
    JITFunction.__init__ = _note_definition
    JITFunction.run = _run


def _note_definition(function: JITFunction, *args: Any, **kwargs: Any) -> None:
    trace.current.defined_kernels = True
    _define(function, *args, **kwargs)


def _run(function: JITFunction, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any) -> Any:
    native = not devices.on_cpu() and launch.runs_kernels()
    if native and not launch.is_watched():
        return _run_natively(function, *args, grid=grid, warmup=warmup, **kwargs)
    build, arguments = _compile_for_target(function, args, kwargs)
    if native:
        kernel = _load(function, args, kwargs, build, arguments)
    else:
        for hook in function.pre_run_hooks:
            hook(*args, **kwargs)
        kernel = _without_card(build)
    if not warmup:
        host_tensors.refuse(function.__name__, arguments.items())
        sizes = tuple(grid(arguments) if callable(grid) else grid)
        kernel.run.is_direct = False
        try:
            kernel[(*sizes, 1, 1)[:3]](*arguments.values())
        finally:
            kernel.run.is_direct = True
    return kernel


def _compile_for_target(
    function: JITFunction, args: tuple, kwargs: dict[str, Any]
) -> tuple[Build, dict[str, Any]]:
    """Compile a launch, or report why the GPU would refuse it and raise as Triton does there."""
    gpu, requested = devices.target(), devices.requested_name()
    if requested != gpu.name:
        reason = f"because Kettle does not know the {requested}."
        trace.report(UNKNOWN_GPU(f"{function.__name__} was compiled for the {gpu.name}, {reason}"))
    try:
        return compile_launch(function, args, kwargs, gpu)
    except LaunchRefused as refused:
        if requested == gpu.name:
            launch.refuse(refused.finding, refused.error, _doubt(function, requested))
        raise refused.error from None


def _doubt(function: JITFunction, gpu: str) -> Finding | None:
    local, boards = compat.release_of(triton.__version__), image_of(gpu).triton
    reason = f"Triton {local} refuses {function.__name__}, and the board has {boards}."
    return None if local == boards else OTHER_TRITON_FALLBACK(reason)


def compile_launch(
    function: JITFunction, args: tuple, kwargs: dict[str, Any], gpu: Gpu
) -> tuple[Build, dict[str, Any]]:
    with pretending(gpu):
        return _compiler(gpu).build(function, args, kwargs)


def _load(
    function: JITFunction,
    args: tuple,
    kwargs: dict[str, Any],
    build: Build,
    arguments: dict[str, Any],
) -> CompiledKernel:
    """The kernel for the local card. If that is the target, it comes from the cache on disk."""
    try:
        with overtime.compiling():
            kernel = _run_natively(function, *args, grid=None, warmup=True, **kwargs)
            launcher = kernel.run
    except Exception as error:
        if driver.active.get_current_target() == build.kernel.metadata.target:
            raise
        reason = NOT_ON_THIS_CARD(
            f"{function.__name__} is valid for {build.figures.target} but cannot run on this"
            f" {torch.cuda.get_device_name()}: {explain(error, function, arguments)}"
        )
        trace.report(reason)
        return _without_card(build, reason)
    if not isinstance(launcher, _Launcher):
        compat.set_launcher(kernel, _Launcher(build, Engine.CARD, launcher))
    return kernel


def _without_card(build: Build, reason: Finding | None = None) -> CompiledKernel:
    """The target's kernel, made to look loaded."""
    kernel = build.kernel
    kernel.module = kernel.function = 0
    kernel.n_regs, kernel.n_spills = build.figures.registers, build.figures.spills
    reason = reason or NOT_ON_THIS_CARD(f"{kernel.name} is not loaded on this card.")
    compat.set_launcher(kernel, _Launcher(build, Engine.EMULATION if devices.on_cpu() else reason))
    return kernel


class _Launcher:
    """Stands where Triton's launcher does, so it also sees a compiled kernel launched directly."""

    _HEADER = 9
    """The grid, then the queue, function, metadata and hooks, come before the arguments."""

    def __init__(self, build: Build, engine: Engine | Finding, native: Any = None) -> None:
        self.build, self.engine, self.native = build, engine, native
        self.is_direct = True
        """False while Triton launches it, having specialised it for these very arguments."""

    def __call__(self, *call: Any) -> None:
        grid, values = tuple(map(operator.index, call[:3])), call[self._HEADER :]
        if not launch.admit(lambda: self._describe(grid, values), self.engine):
            return
        if self.native:
            self.native(*call)
        else:
            memo.interpret(_interpreter_of(self.build), grid, self._as_compiled(values))

    def __getattr__(self, name: str) -> Any:
        return getattr(self.native, name)

    def _as_compiled(self, values: tuple) -> tuple:
        """Return the arguments as the code has them: constexprs and 1s are compiled in."""
        constants = self.build.kernel.src.constants
        return tuple(constants.get((index,), value) for index, value in enumerate(values))

    def _refuse_oversized(self, grid: tuple[int, ...]) -> None:
        kernel = self.build.kernel
        threads = kernel.metadata.num_warps * kernel.metadata.target.warp_size
        blocks = grid[0] * kernel.metadata.num_ctas, *grid[1:]
        name = f"{definition_of(kernel.src.fn)}: {kernel.src.fn.__name__}"
        if min(grid) > 0 and (
            fault := faults.grid_fault(name, devices.target(), blocks, [threads])
        ):
            trace.report(fault)
            raise RuntimeError("Triton Error: invalid argument")
        gpu = devices.target()
        if gpu.vendor == "nvidia" and kernel.metadata.launch_cooperative_grid:
            resident = (self.build.figures.occupancy or 1) * gpu.compute_units
            if math.prod(blocks) > resident:
                sizes = f"{math.prod(blocks):,} programs, and the {gpu.name} holds {resident:,}"
                trace.report(faults.GRID_TOO_LARGE(f"{name} has a cooperative grid of {sizes}."))
                raise RuntimeError("Triton Error: too many blocks in cooperative launch")

    def _ask_for_scratch(self, grid: tuple[int, ...]) -> None:
        """Call the file's allocator as Triton does for a kernel that makes descriptors."""
        kernel = self.build.kernel
        size = getattr(kernel.metadata, "global_scratch_size", 0) * math.prod(grid)
        if size and not self.native:
            scratch = compat.scratch_allocator.get()(size, kernel.metadata.global_scratch_align, 0)
            host_tensors.refuse(kernel.src.fn.__name__, [("from `triton.set_allocator`", scratch)])

    def _describe(self, grid: tuple[int, ...], values: tuple) -> trace.Launch:
        function = self.build.kernel.src.fn
        if len(values) != len(function.params):
            raise TypeError(
                f"the compiled {function.__name__} takes {len(function.params)} arguments,"
                f" constexprs included, but was given {len(values)}"
            )
        self._refuse_oversized(grid)
        self._ask_for_scratch(grid)
        if self.is_direct:
            trace.report(*reuse.misfits(self.build.kernel.src, values))
        arguments: dict[str, str] = {}
        constants = {name: str(value) for name, value in self.build.options.items()}
        for parameter, value in zip(function.params, values, strict=True):
            (constants if parameter.is_constexpr else arguments)[parameter.name] = _describe(value)
        while len(grid) > 1 and grid[-1] == 1:
            grid = grid[:-1]
        trace.report(*self.build.warnings)
        return trace.Launch(
            kind="triton",
            name=function.__name__,
            arguments=arguments,
            constants=constants,
            grid=grid,
            compiled=self.build.figures,
            tensor_bytes=sum(x.nbytes for x in values if isinstance(x, torch.Tensor)),
        )


def _interpreter_of(build: Build) -> Interpreter:
    if "interpreter" not in vars(build.kernel):
        build.kernel.interpreter = Interpreter(build)
    return build.kernel.interpreter


def _describe(value: Any) -> str:
    if isinstance(value, constexpr):
        return _describe(value.value)
    if isinstance(value, tuple):
        return f"({', '.join(map(_describe, value))})"
    if isinstance(base := getattr(value, "base", None), torch.Tensor):
        return _describe(base)
    if isinstance(value, torch.Tensor):
        return trace.describe_tensor(value)
    return getattr(value, "__name__", None) or str(value)
