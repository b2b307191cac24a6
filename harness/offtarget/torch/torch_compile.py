"""`torch.compile` runs its function uncompiled, and says so.

The leaderboard does not refuse it. Its evaluator calls the submission in a multiprocessing pool,
so a graph that Dynamo or Inductor cannot build comes back as an error about pickling their
exception. Whether they can build it depends on the runner's ROCm stack, and trying takes minutes.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch

from harness.findings import Code, Severity
from harness.offtarget import launch

TORCH_COMPILE = Code(
    "torch-compile",
    Severity.UNCHECKED,
    "The submission calls a function through `torch.compile`. It ran uncompiled here.",
    "Remove it, or spend a test run on it: a failed compile shows there as a pickle error.",
)


def install() -> None:
    torch.compile = _uncompiled


def _uncompiled(model: Any = None, *, disable: bool = False, **_options: Any) -> Callable:
    if model is None:
        return lambda function: _uncompiled(function, disable=disable)
    if disable:
        return model
    name = getattr(model, "__name__", type(model).__name__)
    finding = TORCH_COMPILE(
        f"torch.compile of {name} was not tried; the function ran uncompiled. On the leaderboard"
        " a graph that does not compile ends the run with a pickle error that hides the cause."
    )

    def report(*_: Any) -> None:
        launch.substitute(finding)

    if isinstance(model, torch.nn.Module):
        model.register_forward_pre_hook(report)
        return model

    @wraps(model)
    def uncompiled(*args: Any, **kwargs: Any) -> Any:
        report()
        return model(*args, **kwargs)

    return uncompiled
