"""`torch.compile`: real on a card of the target's vendor, and traced by Dynamo anywhere else.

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
from harness.findings import Code, Finding, Place, Severity
from harness.offtarget import compat, devices, launch
from harness.offtarget.callers import Caller, owner_of
from harness.offtarget.compat import pytree
from harness.offtarget.torch.tracing import tracing, without_watchers

TORCH_COMPILE = Code(
    "torch-compile",
    Severity.UNCHECKED,
    "The submission calls `torch.compile`, and Inductor's kernels for it could not be built here.",
    "Evaluate it on a GPU of the board's vendor, or spend a test run on it.",
)
GRAPH_BREAK = Code(
    "graph-break",
    Severity.ERROR,
    "A function is compiled with `fullgraph=True`, but Dynamo cannot trace it as one graph.",
    "Move the line named out of the function, or leave out `fullgraph`.",
)

_compile = torch.compile


def install() -> None:
    torch.compile = _watched_compile


@wraps(_compile)
def _watched_compile(model: Any = None, **options: Any) -> Any:
    if model is None:
        return lambda function: _watched_compile(function, **options)
    with without_watchers(), overtime.compiling():
        compiled = _compile(model, **options)  # This also refuses a wrong option.
    if options.get("disable") or compiled is model:
        return model
    kind = _OnCard if devices.is_on_target() else _Traced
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


class _GraphCaptured(Exception):
    """Ends a trace before any of the function has run."""


class _Traced(_Compiled):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._findings: dict[tuple[str, ...], Finding] = {}

    def run(self, args: tuple, kwargs: dict[str, Any]) -> Any:
        signature = _signature(args, kwargs)
        if signature not in self._findings:
            self._findings[signature] = self._trace(args, kwargs)
        launch.substitute(self._findings[signature])
        return self.model(*args, **kwargs)

    def _trace(self, args: tuple, kwargs: dict[str, Any]) -> Finding:
        def stop(*_: Any) -> Any:
            raise _GraphCaptured

        # Without an operator there would be no graph, and Dynamo would run the function instead.
        def probe(marker: torch.Tensor) -> Any:
            return marker + 1, self.model(*args, **kwargs)

        outcome, ends_at = "Dynamo is switched off", None
        try:
            with tracing(), launch.recording():
                traced = _compile(probe, backend=stop, fullgraph=True, dynamic=False)
                if traced is not probe:
                    traced(torch.zeros(()))
        except Exception as error:
            place, cause = _place_of(error), _first_line(error)
            if isinstance(getattr(error, "inner_exception", None), _GraphCaptured):
                outcome = "Dynamo traces it as one graph"
            elif not place or not _is_graph_break(error):
                outcome = f"Dynamo could not trace it here ({cause})"
            elif self.options.get("fullgraph"):
                return GRAPH_BREAK(
                    f"{place}: torch {torch.__version__} cannot trace this: {cause}", place
                )
            else:
                outcome = f"Dynamo's first graph ends at {place} ({cause}); the rest is untraced"
                ends_at = place
        return TORCH_COMPILE(
            f"torch.compile of {self.name}: {outcome}. It then ran uncompiled. Still unknown: "
            f"whether Inductor builds it for the {devices.requested_name()}, and how its kernels "
            "round. On the board a failed build may show only as a pickle error.",
            ends_at,
        )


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


def _place_of(error: Exception) -> Place | None:
    """Return the line at which a trace ended. None if that is in one of Kettle's stand-ins."""
    stack = getattr(error, "real_stack", None) or ()
    frames = [frame for frame in stack if frame.filename != __file__]
    is_ours = any(owner_of(frame.filename) in (None, Caller.KETTLE) for frame in frames)
    own = [frame for frame in frames if owner_of(frame.filename) is not Caller.TORCH]
    if is_ours or not own or "harness." in str(error):
        return None
    return Place(own[-1].filename, own[-1].lineno)


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200].rstrip(".")
