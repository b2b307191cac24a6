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
    from harness.api.explaining import explain
    from harness.api.importing import import_history, import_reports
    from harness.api.listing import add_boards, boards
    from harness.api.merging import best
    from harness.api.profiling import profile
    from harness.api.ranking import rank
    from harness.api.reading import history, report
    from harness.api.rendering import render
    from harness.api.starting import init, new
    from harness.api.submitting import submit
    from harness.api.tuning import tune

__all__ = [
    "UsageError",
    "add_boards",
    "adopt",
    "best",
    "boards",
    "check",
    "compare",
    "diff",
    "evaluate",
    "explain",
    "history",
    "import_history",
    "import_reports",
    "init",
    "new",
    "profile",
    "rank",
    "render",
    "report",
    "submit",
    "tune",
]

_MODULES = {
    "add_boards": "listing",
    "adopt": "adopting",
    "best": "merging",
    "boards": "listing",
    "check": "evaluating",
    "compare": "comparing",
    "diff": "diffing",
    "evaluate": "evaluating",
    "explain": "explaining",
    "history": "reading",
    "import_history": "importing",
    "import_reports": "importing",
    "init": "starting",
    "new": "starting",
    "profile": "profiling",
    "rank": "ranking",
    "render": "rendering",
    "report": "reading",
    "submit": "submitting",
    "tune": "tuning",
}


def __getattr__(name: str) -> Any:
    """Import a function when it is first used, so that rendering does not load the tuner."""
    if name not in _MODULES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
