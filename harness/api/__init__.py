"""Kettle for scripts: each function does what the command of its name does. See docs/api.md.

Nothing here prints or exits. Bad input raises `UsageError`. Each result has `to_json()`, which is
the command's `--json` object, and the command's `exit_status`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from harness.errors import UsageError

if TYPE_CHECKING:
    from harness.api.adopting import adopt
    from harness.api.comparing import compare
    from harness.api.diffing import diff
    from harness.api.evaluating import check, evaluate
    from harness.api.rendering import render
    from harness.api.tuning import tune

__all__ = ["UsageError", "adopt", "check", "compare", "diff", "evaluate", "render", "tune"]

_MODULES = {
    "adopt": "adopting",
    "check": "evaluating",
    "compare": "comparing",
    "diff": "diffing",
    "evaluate": "evaluating",
    "render": "rendering",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    """Import a function when it is first used, so that rendering does not load the tuner."""
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
