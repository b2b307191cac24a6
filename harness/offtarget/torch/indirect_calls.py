"""With no GPU, follow a submission into TorchScript and its own operators, where no mode does."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

import torch

from harness.offtarget import compat
from harness.offtarget.callers import Caller, module_being_imported, who_asks
from harness.offtarget.torch.operators import AsOnGpu
from harness.offtarget.torch.tracing import without_watchers


def install(cuda_is_cpu: Callable[[], AbstractContextManager]) -> None:
    script, register = torch.jit.script, torch.library.Library.impl

    @wraps(script)
    def script_or_keep(code: Any, *args: Any, **kwargs: Any) -> Any:
        """Compile a function for its errors, and run it as Python, which is told of the GPU."""
        if not (inspect.isfunction(code) and who_asks() is Caller.SUBMISSION):
            return script(code, *args, **kwargs)
        script(code, *args, **kwargs)
        return code

    @wraps(register)
    def register_for_cpu(
        library: Any, name: Any, fn: Any, dispatch_key: str = "", **kw: Any
    ) -> Any:
        if library.ns != "aten" and _is_called_by_submission():
            if dispatch_key == "CPU":  # the board would not call it on its tensors
                return None
            dispatch_key = "CPU" if dispatch_key == "CUDA" else dispatch_key
            if dispatch_key in ("CPU", "CompositeExplicitAutograd"):
                fn = _within(cuda_is_cpu, fn)
        return register(library, name, fn, dispatch_key, **kw)

    torch.jit.script = script_or_keep  # type: ignore[assignment]
    # The tracer would record what the modes do, and lose track of the inputs.
    torch.jit.trace = _within(without_watchers, torch.jit.trace)
    torch.library.Library.impl = register_for_cpu  # type: ignore[method-assign, assignment]
    for kind in (compat.ScriptFunction, compat.ScriptMethod):
        kind.__call__ = _within(AsOnGpu, kind.__call__)


def _is_called_by_submission() -> bool:
    """True also if torch is registering for it, but not if it is importing a part of torch."""
    is_torchs = (module_being_imported() or "").startswith("torch")
    return not is_torchs and who_asks(through_torch=True) is Caller.SUBMISSION


def _within(mode: Callable[[], AbstractContextManager], function: Callable) -> Callable:
    def call(*args: Any, **kwargs: Any) -> Any:
        with mode():
            return function(*args, **kwargs)

    return call
