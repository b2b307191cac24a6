"""CuTe DSL on a machine with a card. It runs only if that has the target's architecture."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from importlib import import_module
from typing import Any

from harness import overtime, trace
from harness.findings import Code, Finding, Severity
from harness.offtarget import devices, launch
from harness.offtarget.languages.cute.compiling import binary_of
from harness.offtarget.native.cubin_figures import cubin_findings, read_cubin

CUTE_NOT_RUN = Code(
    "cute-not-run",
    Severity.UNCHECKED,
    "A CuTe DSL kernel compiles for the submission's GPU, but this machine's card cannot run it.",
    "`kettle eval` then runs it on the CPU. To time it, use a card of that architecture.",
)


@dataclass(frozen=True)
class _KernelCall:
    """A launch in a host function. A size is None where it depends on the arguments."""

    grid: tuple[int | None, ...]
    block: tuple[int | None, ...]
    shared_bytes: int | None
    name: str = ""
    symbol: str = ""


_traced_calls: list[_KernelCall] = []


def patch() -> None:
    front_end = import_module("cutlass.cutlass_dsl.cutlass")
    dsl = front_end.CutlassBaseDSL
    front_end.KernelLauncher.launch = _naming(front_end.KernelLauncher.launch)
    compiled = import_module("cutlass.cutlass_dsl.cuda_jit_executor").CudaDialectJitCompiledFunction
    dsl.generate_mlir = _tracing(dsl.generate_mlir)
    dsl.compile_and_cache = _compiling(dsl.compile_and_cache)
    dsl.cuda_launch_func = staticmethod(_noting(dsl.cuda_launch_func))
    compiled.to = _loading(compiled.to)


def _tracing(generate: Callable) -> Callable:
    @wraps(generate)
    def generate_afresh(*args: Any, **kwargs: Any) -> Any:
        _traced_calls.clear()
        return generate(*args, **kwargs)

    return generate_afresh


def _noting(emit: Callable) -> Callable:
    def emit_and_note(queue: Any, kernel: Any, *sizes: Any, **options: Any) -> Any:
        grid, block = (tuple(map(_constant, part)) for part in (sizes[:3], sizes[3:6]))
        shared = _constant(options.get("dynamic_shared_memory_size", 0))
        _traced_calls.append(_KernelCall(grid, block, shared))
        return emit(queue, kernel, *sizes, **options)

    return emit_and_note


def _naming(trace_launch: Callable) -> Callable:
    @wraps(trace_launch)
    def trace_and_name(launcher: Any, *args: Any, **kwargs: Any) -> Any:
        result = trace_launch(launcher, *args, **kwargs)
        names = {"symbol": launcher._launch_name, "name": launcher.funcBody.__name__}
        _traced_calls[-1] = replace(_traced_calls[-1], **names)
        return result

    return trace_and_name


def _constant(size: Any) -> int | None:
    """Return the value of a Python int, of a CuTe integer or of an MLIR constant."""
    size = getattr(size, "value", size)
    if isinstance(size, int):
        return size
    operation = getattr(size, "owner", None)
    is_constant = getattr(operation, "name", None) == "arith.constant"
    return operation.attributes["value"].value if operation and is_constant else None


def _compiling(compile_and_cache: Callable) -> Callable:
    def compile_for_target(dsl: Any, *args: Any, **kwargs: Any) -> Any:
        *leading, no_engine = args
        cannot_run = bool(_traced_calls) and not devices.has_target_arch()
        function = compile_and_cache(dsl, *leading, no_engine or cannot_run, **kwargs)
        if cannot_run and dsl.compile_options.enable_tvm_ffi:
            reason = _not_run(kwargs["original_function_name"])
            launch.abandon(reason)
            raise RuntimeError(reason.message)
        function.kettle_calls = list(_traced_calls)
        return function

    return compile_for_target


def _not_run(name: str) -> Finding:
    target = devices.target()
    return CUTE_NOT_RUN(
        f"{name} is CuTe DSL. It compiles for the {target.name}, but running it needs an "
        f"{target.arch} card, so its results are unknown."
    )


def _loading(load: Callable) -> Callable:
    def load_or_stand_in(function: Any, device: Any = None) -> Any:
        if not (calls := getattr(function, "kettle_calls", None)):
            return load(function, device)
        with overtime.compiling():
            launches = [_describe(function, call) for call in calls]
        native = load(function, device) if devices.has_target_arch() else None
        return _Executor(launches, function.execution_args, native)

    return load_or_stand_in


@dataclass
class _Executor:
    """Stands where CuTe DSL's executor of a compiled host function does."""

    launches: list[tuple[trace.Launch, list[Finding]]]
    signature: Any
    native: Any

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments, _kept_alive = self.generate_execution_args(*args, **kwargs)
        return self.run_compiled_program(arguments)

    def generate_execution_args(self, *args: Any, **kwargs: Any) -> Any:
        return self.signature.generate_execution_args(args, kwargs)

    def run_compiled_program(self, arguments: list[Any]) -> Any:
        for described in self.launches:
            self._record(*described)
        runs = self.native and launch.runs_kernels()
        return self.native.run_compiled_program(arguments) if runs else None

    def _record(self, described: trace.Launch, findings: list[Finding]) -> None:
        trace.report(*findings)
        # The host function makes all of its launches at once, after they are recorded.
        on_card = (lambda: None) if self.native else None
        gap = None if self.native else _not_run(described.name)
        launch.start(lambda: launch.Request(described), on_card=on_card, gap=gap)


def _describe(function: Any, call: _KernelCall) -> tuple[trace.Launch, list[Finding]]:
    binary = binary_of(function.ir_module) or b""
    gpu, is_known = devices.target(), None not in (*call.block, call.shared_bytes)
    threads = math.prod(size or 1 for size in call.block)
    figures = read_cubin(binary, call.symbol, threads, call.shared_bytes or 0, gpu)
    findings = list(cubin_findings(call.name, figures, gpu))
    grid = [size for size in call.grid if size is not None]
    while len(grid) > 1 and grid[-1] == 1:
        grid.pop()
    described = trace.Launch(
        "cuda",
        call.name,
        grid=None if None in call.grid else tuple(grid),
        compiled=figures if is_known else replace(figures, occupancy=None),
    )
    return described, findings
