"""The hook on `kernel[grid](...)`."""

import math
import operator
from functools import cache, partial
from typing import Any

import torch
import triton
from triton.compiler import CompiledKernel
from triton.language import constexpr
from triton.runtime import driver
from triton.runtime.jit import JITFunction

from harness import overtime, trace
from harness.emulate.checks import limits
from harness.emulate.threads.device import DEVICE
from harness.emulate.tiles import Interpreter, memo
from harness.emulate.tiles.lines import definition_of
from harness.findings import Code, Finding, Severity
from harness.gpus import Gpu
from harness.offtarget import compat, devices, launch
from harness.offtarget.library_versions import OTHER_VERSION
from harness.offtarget.native.runtime.answers import as_the_runtime
from harness.offtarget.native.runtime.signatures import Refused
from harness.offtarget.torch import graph_memory, host_tensors, transfers
from harness.offtarget.triton import launchers, older, reuse, threads
from harness.offtarget.triton.compiler import Build, Compiler, LaunchRefused
from harness.offtarget.triton.driver import pretending
from harness.offtarget.triton.errors import explain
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


def _run(*args: Any, **kwargs: Any) -> Any:
    mode = trace.mode  # read directly, since the host's time here counts in a score
    if not mode.observe and mode.execute and mode.device != "cpu":
        return _run_natively(*args, **kwargs)
    return _run_watched(*args, **kwargs)


def _run_watched(
    function: JITFunction, /, *args: Any, grid: Any, warmup: bool, **kwargs: Any
) -> Any:
    native = not devices.on_cpu() and launch.runs_kernels()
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
            finding, boards = refused.finding, image_of(trace.mode.gpu).triton
            if older.lacks_the_check(boards, refused.error):
                text = f"{finding.message} The board's Triton {boards} does not check that."
                finding = OTHER_VERSION(text, *finding.places)
            launch.refuse(finding, refused.error, _doubt(function, boards))
        raise refused.error from None


def _doubt(function: JITFunction, boards: str) -> Finding | None:
    local = compat.release_of(triton.__version__)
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
        where, cause = explain(error, function, arguments)
        reason = NOT_ON_THIS_CARD(
            f"{function.__name__} is valid for {build.figures.target} but cannot run on this"
            f" {torch.cuda.get_device_name()}: {where}: {cause}",
            where,
        )
        trace.report(reason)
        return _without_card(build, reason)
    if not isinstance(launcher, _Launcher):
        launchers.wrap(kernel, _Launcher(build, native=launcher))
    return kernel


def _without_card(build: Build, reason: Finding | None = None) -> CompiledKernel:
    """The target's kernel, made to look loaded."""
    kernel = build.kernel
    kernel.module = kernel.function = 0
    kernel.n_regs, kernel.n_spills = build.figures.registers, build.figures.spills
    reason = reason or NOT_ON_THIS_CARD(f"{kernel.name} is not loaded on this card.")
    compat.set_launcher(kernel, _Launcher(build, gap=None if devices.on_cpu() else reason))
    return kernel


class _Launcher:
    """Stands where Triton's launcher does, so it also sees a compiled kernel launched directly."""

    _HEADER = 9
    """The grid, then the queue, function, metadata and hooks, come before the arguments."""

    def __init__(self, build: Build, native: Any = None, gap: Finding | None = None) -> None:
        """With neither the card's launcher nor a reason why it cannot run, it is interpreted."""
        self.build, self.native, self.gap = build, native, gap
        self.is_direct = True
        """False while Triton launches it, having specialised it for these very arguments."""

    def __call__(self, *call: Any) -> None:
        if self.native and not trace.mode.observe and trace.mode.execute:
            self.native(*call)
            return
        grid, values = tuple(map(operator.index, call[:3])), call[self._HEADER :]
        scratch, stream = self._ask_for_scratch(grid), int(call[3] or 0)
        values, scratch = graph_memory.held((values, scratch), DEVICE.stream_at(stream))
        refusal = launch.start(
            partial(self._request, grid, values),
            on_card=self.native and partial(self.native, *call),
            emulate=None if self.gap else partial(self._emulate, grid, values, scratch),
            gap=self.gap,
            stream=stream,
        )
        if refusal:
            is_cooperative = refusal.limit is limits.Limit.COOPERATIVE
            cause = (
                "too many blocks in cooperative launch" if is_cooperative else "invalid argument"
            )
            launch.refuse(refusal.finding, RuntimeError(f"Triton Error: {cause}"))

    def _emulate(self, grid: tuple[int, ...], values: tuple, scratch: Any) -> None:
        kernel = self.build.kernel
        if not threads.is_for_threads(kernel):
            self._interpret(grid, values)
        elif 0 not in grid:
            if "on_threads" not in vars(kernel):
                kernel.on_threads = threads.ThreadKernel(kernel)
            try:
                with as_the_runtime():
                    kernel.on_threads.launch(self._describe(grid, values), values, scratch)
            except Refused as refused:
                launch.refuse(refused.finding, RuntimeError("Triton Error: invalid argument"))

    def _interpret(self, grid: tuple[int, ...], values: tuple) -> None:
        order = launch.alternative().order
        if order is trace.Order.IN_STEP:  # a program has no threads of its own here
            order = trace.Order.FORWARD
        interpreter, values = _interpreter_of(self.build), self._as_compiled(values)
        function, writes = self.build.kernel.src.fn, interpreter.watchlist.writes
        named = dict(zip(function.arg_names, values, strict=True))
        with (
            compat.DisableTorchFunction(),
            transfers.launching(function.__name__, named, writes),
            compat.DisableTorchDispatch(),
        ):
            obstacle = memo.interpret(interpreter, grid, values, order)
        if obstacle:
            launch.abandon(obstacle)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.native, name)

    def _as_compiled(self, values: tuple) -> tuple:
        """Return the arguments as the code has them: constexprs and 1s are compiled in."""
        constants = self.build.kernel.src.constants
        return tuple(constants.get((index,), value) for index, value in enumerate(values))

    def _ask_for_scratch(self, grid: tuple[int, ...]) -> Any:
        """Call the file's allocator as Triton does for a kernel that makes descriptors."""
        kernel = self.build.kernel
        size = getattr(kernel.metadata, "global_scratch_size", 0) * math.prod(grid)
        if not size or self.native:
            return None
        size, alignment = size * kernel.metadata.num_ctas, kernel.metadata.global_scratch_align
        scratch = compat.scratch_allocator.get()(size, alignment, 0)
        host_tensors.refuse(kernel.src.fn.__name__, [("from `triton.set_allocator`", scratch)])
        return scratch

    def _request(self, grid: tuple[int, ...], values: tuple) -> launch.Request:
        function = self.build.kernel.src.fn
        if len(values) != len(function.params):
            raise TypeError(
                f"the compiled {function.__name__} takes {len(function.params)} arguments,"
                f" constexprs included, but was given {len(values)}"
            )
        if self.is_direct:
            trace.report(*reuse.misfits(self.build.kernel.src, values))
        trace.report(*self.build.warnings)
        described = self._describe(grid, values)
        return launch.Request(described, definition_of(function), limits.Bounds())

    def _describe(self, grid: tuple[int, ...], values: tuple) -> trace.Launch:
        function = self.build.kernel.src.fn
        arguments: dict[str, trace.Argument] = {}
        constants = {name: str(value) for name, value in self.build.options.items()}
        for parameter, value in zip(function.params, values, strict=True):
            if parameter.is_constexpr:
                constants[parameter.name] = str(_describe(value))
            else:
                arguments[parameter.name] = _describe(value)
        metadata = self.build.kernel.metadata
        grid = grid[0] * metadata.num_ctas, *grid[1:]
        while len(grid) > 1 and grid[-1] == 1:
            grid = grid[:-1]
        return trace.Launch(
            kind="triton",
            name=function.__name__,
            arguments=arguments,
            constants=constants,
            grid=grid,
            compiled=self.build.figures,
            tensor_bytes=sum(x.nbytes for x in values if isinstance(x, torch.Tensor)),
            is_cooperative=metadata.launch_cooperative_grid,
        )


def _interpreter_of(build: Build) -> Interpreter:
    if "interpreter" not in vars(build.kernel):
        gpu, code = devices.target(), build.figures
        resident = gpu.resident_blocks(code.threads or 1, code.registers, code.shared_bytes)
        build.kernel.interpreter = Interpreter(build.kernel, gpu, max(1, resident))
    return build.kernel.interpreter


def _describe(value: Any) -> trace.Argument:
    if isinstance(value, constexpr):
        return _describe(value.value)
    if isinstance(value, tuple):
        return f"({', '.join(str(_describe(item)) for item in value)})"
    if isinstance(base := getattr(value, "base", None), torch.Tensor):
        return _describe(base)
    if isinstance(value, torch.Tensor):
        return trace.TensorType.of(value)
    if type(value) in (bool, int, float):
        return value
    return getattr(value, "__name__", None) or str(value)
