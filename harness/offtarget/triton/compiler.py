"""Compile a Triton launch for a GPU that need not be present, specialised as it would be there."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import torch
import triton
from triton import knobs
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel, make_backend
from triton.runtime.errors import OutOfResources
from triton.runtime.jit import JITFunction, compute_cache_key, create_function_from_signature

from harness import overtime
from harness.emulate.tiles.lines import definition_of
from harness.findings import Code, Finding, Severity
from harness.gpus import MOST_THREADS, Gpu
from harness.offtarget import compat
from harness.offtarget.compat import GluonASTSource
from harness.offtarget.launch import NotCovered
from harness.offtarget.triton.errors import explain
from harness.offtarget.triton.figures import read_figures
from harness.trace import Compiled

COMPILE_ERROR = Code(
    "triton-compile",
    Severity.ERROR,
    "A Triton kernel does not compile for the submission's GPU.",
    "Fix the named line, or the launch settings that lead to it.",
)
TOO_LARGE = Code(
    "triton-resources",
    Severity.ERROR,
    "A Triton kernel needs more LDS, shared or tensor memory, or threads than a block may have.",
    "Use smaller tiles, fewer stages or fewer warps.",
)
SPILLS = Code(
    "triton-spills",
    Severity.WARNING,
    "A Triton kernel keeps registers in scratch memory, which is slow.",
    "Use smaller tiles, more warps or a lower `waves_per_eu`.",
)
PACKED_TENSOR = Code(
    "triton-fp4-tensor",
    Severity.ERROR,
    "An fp4 or e8m0 tensor was passed to a Triton kernel, which raises KeyError.",
    "Pass `tensor.view(torch.uint8)`.",
)

_PACKED_TYPES = (torch.float4_e2m1fn_x2, torch.float8_e8m0fnu)
_TENSOR_MEMORY_COLUMNS = 512


@dataclass(frozen=True)
class Build:
    kernel: CompiledKernel
    figures: Compiled
    warnings: list[Finding]
    options: dict[str, Any]
    """The launch options as given, such as `num_warps`."""


class LaunchRefused(Exception):
    """The GPU would not take this launch. `error` is what Triton raises there."""

    def __init__(self, finding: Finding, error: Exception) -> None:
        super().__init__(finding.message)
        self.finding = finding
        self.error = error


def target_of(gpu: Gpu) -> GPUTarget:
    if gpu.vendor == "amd":
        return GPUTarget("hip", gpu.arch, gpu.wave_size)
    return GPUTarget("cuda", int(gpu.arch.removeprefix("sm_")), gpu.wave_size)


class Compiler:
    """Compiles launches for one GPU, by the steps of `JITFunction.run` so as to share its cache."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.target = target_of(gpu)
        self.backend = make_backend(self.target)

    def build(
        self, function: JITFunction, args: tuple, kwargs: dict[str, Any]
    ) -> tuple[Build, dict[str, Any]]:
        """The compiled launch, and its arguments by name."""
        _refuse_packed_tensors(function, dict(zip(function.arg_names, args, strict=False)) | kwargs)
        # Kept on the function, as Triton's own kernels are, so that they go when it does.
        known = vars(function).setdefault("target_builds", {})
        if self.gpu not in known:
            bind = create_function_from_signature(function.signature, function.params, self.backend)
            known[self.gpu] = bind, {}
        bind, builds = known[self.gpu]
        settings = kwargs | {
            "debug": kwargs.get("debug", function.debug) or knobs.runtime.debug,
            "instrumentation_mode": knobs.compilation.instrumentation_mode,
        }
        try:
            arguments, specialisation, options = bind(*args, **settings)
        except (TypeError, KeyError, OverflowError) as error:
            cause = str(error).replace("dynamic_func", function.__name__)
            finding = _about(function, COMPILE_ERROR, f"was given bad arguments: {cause}")
            raise LaunchRefused(finding, error) from None
        key = compute_cache_key({}, specialisation, options)
        if key not in builds:
            with overtime.compiling():
                kernel = self._compile(function, settings, arguments, specialisation)
                self._refuse_oversized(function, kernel)
                figures = read_figures(kernel, self.gpu)
            given = {name: value for name, value in kwargs.items() if name not in arguments}
            builds[key] = Build(kernel, figures, _spill_warnings(function, figures), given)
        _refuse_changed_globals(function)
        return builds[key], arguments

    def _compile(
        self,
        function: JITFunction,
        settings: dict[str, Any],
        arguments: dict[str, Any],
        specialisation: list,
    ) -> CompiledKernel:
        with _captured_stderr() as printed:
            try:
                options, signature, constants, attributes = compat.pack_args(
                    function, self.backend, settings, arguments, specialisation, None
                )
                source = (GluonASTSource if function.is_gluon() else ASTSource)(
                    function, signature, constants, attributes
                )
                return triton.compile(source, target=self.target, options=options.__dict__)
            except NotCovered:
                raise
            except Exception as error:
                printed.seek(0)
                where, cause = explain(error, function, arguments, printed.read())
                lead = f"{function.__name__} does not compile for {self.gpu.arch}"
                raise LaunchRefused(
                    COMPILE_ERROR(f"{lead}: {where}: {cause}", where), error
                ) from None

    def _refuse_oversized(self, function: JITFunction, kernel: CompiledKernel) -> None:
        memory = "LDS" if self.gpu.vendor == "amd" else "shared memory"
        threads = kernel.metadata.num_warps * self.target.warp_size
        columns = getattr(kernel.metadata, "tmem_size", None) or 0
        for needed, limit, unit in (
            (kernel.metadata.shared, self.gpu.shared_bytes, f"bytes of {memory}"),
            (threads, MOST_THREADS, "threads"),
            (columns, _TENSOR_MEMORY_COLUMNS, "columns of tensor memory"),
        ):
            if needed > limit:
                fault = (
                    f"needs {needed:,} {unit}, and a block on the {self.gpu.name} has {limit:,}."
                )
                raise LaunchRefused(
                    _about(function, TOO_LARGE, fault), OutOfResources(needed, limit, unit)
                )


def _refuse_packed_tensors(function: JITFunction, arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if isinstance(value, torch.Tensor) and _is_unknown_packed_type(value.dtype):
            fault = (
                f"was given a {value.dtype} tensor as {name}. Triton has no such type: pass it"
                " with .view(torch.uint8)."
            )
            raise LaunchRefused(
                _about(function, PACKED_TENSOR, fault),
                KeyError(str(value.dtype).removeprefix("torch.")),
            )


def _is_unknown_packed_type(dtype: torch.dtype) -> bool:
    """Triton is asked, since a submission may have added these types to its table."""
    try:
        if dtype in _PACKED_TYPES:
            compat.triton_type_of(dtype)
    except KeyError:
        return True
    return False


def _refuse_changed_globals(function: JITFunction) -> None:
    for (name, _), (value, scope) in function.used_global_vals.items():
        if scope.get(name) != value:
            fault = f"was compiled before the global {name} changed. Pass it as a constexpr."
            finding = _about(function, COMPILE_ERROR, fault)
            raise LaunchRefused(finding, RuntimeError(finding.message))


def _spill_warnings(function: JITFunction, figures: Compiled) -> list[Finding]:
    fault = f"spills {figures.spills} registers on {figures.target}."
    return [_about(function, SPILLS, fault)] if figures.spills else []


def _about(function: JITFunction, code: Code, fault: str) -> Finding:
    """Return a finding at a kernel's definition. `fault` is a sentence without its subject."""
    where = definition_of(function)
    return code(f"{where}: {function.__name__} {fault}", where)


@contextmanager
def _captured_stderr() -> Iterator[IO[str]]:
    """Capture stderr, where MLIR prints the cause of a failed pass. Its exception lacks it."""
    original = os.dup(2)
    with tempfile.TemporaryFile("w+", errors="replace") as printed:
        os.dup2(printed.fileno(), 2)
        try:
            yield printed
        finally:
            os.dup2(original, 2)
            os.close(original)
