"""`torch.compile`. With no GPU, Inductor still writes its Triton for the board's, and that runs.

Most evaluators call the submission in a multiprocessing pool, so a graph that Dynamo or Inductor
cannot build comes back from the board as an error about pickling their exception.
"""

import inspect
import re
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import torch

from harness import overtime, trace
from harness.files import content_hash
from harness.offtarget import compat, devices, launch
from harness.offtarget.callers import passes_calls_on
from harness.offtarget.compat import pytree
from harness.offtarget.inductor import dynamo
from harness.offtarget.inductor.codes import GRAPH_BREAK, TORCH_COMPILE, why_not_compiled
from harness.offtarget.torch.tracing import without_watchers

passes_calls_on(str(Path(__file__).parent))

_compile = torch.compile
_is_in_use = False


def install() -> None:
    torch.compile = _watched_compile


def is_in_use() -> bool:
    return _is_in_use


@wraps(_compile)
def _watched_compile(model: Any = None, **options: Any) -> Any:
    global _is_in_use
    _is_in_use = True
    if model is None:
        return lambda function: _watched_compile(function, **options)
    with without_watchers(), overtime.compiling():
        if devices.on_cpu():
            dynamo.install()
        compiled = _compile(model, **options)  # This also refuses a wrong option.
    if options.get("disable") or compiled is model:
        return model
    kind = _OnCpu if devices.on_cpu() else _OnCard
    if isinstance(compiled, torch.nn.Module):
        compiled.forward = kind(model, compiled.forward, options).as_function()
        return compiled
    return kind(model, compiled, options).as_function()


class _Compiled:
    def __init__(self, model: Any, compiled: Callable, options: dict[str, Any]) -> None:
        self.model, self.compiled, self.options = model, compiled, options
        self.name = getattr(model, "__name__", type(model).__name__)

    def as_function(self) -> Callable:
        # `wraps` also copies the marks by which Dynamo inlines one compiled function in another.
        @wraps(self.compiled)
        def call(*args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_dynamo_compiling():
                return self.model(*args, **kwargs)
            return self.run(args, kwargs)

        return call

    def run(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        raise NotImplementedError


class _OnCard(_Compiled):
    def run(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        if not devices.is_on_target():
            local = f"Inductor built {self.name} for this machine's {torch.cuda.get_device_name()}"
            launch.substitute(TORCH_COMPILE(f"{local}, which is not of the board's vendor."))
        if not launch.is_watched():
            return self.compiled(*args, **kwargs)
        # It is recorded like a launch, but runs under `check` too, as torch's operators do.
        trace.current.launches.append(self._describe(args, kwargs))
        try:
            with without_watchers(), overtime.compiling():
                return self.compiled(*args, **kwargs)
        except compat.BackendCompilerFailed as error:
            if not devices.has_target_arch() or "compiler" in str(error.inner_exception).lower():
                cause = f"{type(error.inner_exception).__name__}: {error.inner_exception}"
                reason = f"Inductor could not build {self.name} on this machine: {cause[:300]}"
                launch.abandon(TORCH_COMPILE(reason))
            raise

    def _describe(self, args: tuple, kwargs: dict[str, Any]) -> trace.Launch:
        constants = {name: str(value) for name, value in self.options.items()}
        # Inductor's code is not at hand, so any change to the file counts as other code.
        function = inspect.unwrap(getattr(self.model, "forward", self.model))
        if (code := getattr(function, "__code__", None)) and Path(code.co_filename).is_file():
            constants["file"] = content_hash(Path(code.co_filename).read_bytes())[:8]
        arguments: dict[str, trace.Argument]
        arguments = {str(place): text for place, text in enumerate(_signature(args, kwargs))}
        return trace.Launch("triton", f"torch.compile:{self.name}", arguments, constants=constants)


class _OnCpu(_Compiled):
    def run(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        try:
            return self.compiled(*args, **kwargs)
        except compat.OverRecompileLimit:
            if not launch.runs_kernels():  # `check` meets the shapes of all stages in one process.
                launch.note_skipped()
            raise
        except (compat.DynamoError, AssertionError) as error:
            place, cause = dynamo.place_of_break(error), why_not_compiled(error)
            if place and _is_graph_break(error) and self.options.get("fullgraph"):
                reason = f"{place}: torch {torch.__version__} cannot trace this: {cause}"
                launch.refuse(GRAPH_BREAK(reason, place), error)
        # If the function itself is at fault, it raises here too.
        result = self.model(*args, **kwargs)
        reason = f"Dynamo could not trace {self.name} here ({cause}), so it ran uncompiled."
        launch.substitute(TORCH_COMPILE(reason))
        return result


def _signature(args: tuple, kwargs: dict[str, Any]) -> tuple[str, ...]:
    def describe(value: Any) -> str:
        if isinstance(value, torch.Tensor):
            return trace.describe_tensor(value)
        return str(value) if isinstance(value, int | float | str) else type(value).__name__

    return tuple(map(describe, pytree.tree_leaves((args, kwargs))))


def _is_graph_break(error: Exception) -> bool:
    """False if an operator raised. A missing driver can do that; a mistake shows uncompiled too."""
    has_raised = re.search("fake tensor|Observed exception", str(error), re.IGNORECASE)
    return isinstance(error, compat.GraphBreak | compat.UserError) and not has_raised
