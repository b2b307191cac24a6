"""Only the one file is uploaded, so a module that the board lacks is absent here too."""

import builtins
import importlib
import importlib.util
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import trace
from harness.evaluate.codes import MAYBE_ON_BOARD, MISSING_MODULE
from harness.evaluate.runner.local_files import is_installed, is_of_this_job
from harness.offtarget.callers import Caller, passes_calls_on, who_asks
from harness.runners import RunnerImage

passes_calls_on(__file__)

_BOARDS_OWN = ("task", "utils", "reference", "submission", "__main__")
_find_spec = importlib.util.find_spec


class AbsentOnBoard(ModuleNotFoundError):
    """The board's runner does not have the module."""


def install(image: RunnerImage) -> None:
    def guarded(load: Callable[..., Any]) -> Callable[..., Any]:
        def load_as_on_the_board(name: str, *args: Any, **kwargs: Any) -> Any:
            if _is_hidden(name, image):
                raise AbsentOnBoard(f"No module named '{name}'", name=name)
            return load(name, *args, **kwargs)

        return load_as_on_the_board

    def find_as_on_the_board(name: str, package: str | None = None) -> Any:
        if _is_hidden(name, image):
            return None
        spec = _find_spec(name, package)
        if not spec and who_asks() is Caller.SUBMISSION:  # It will fall back, with no error to see.
            trace.report(MISSING_MODULE(f"the file looks for the module {name}."))
        return spec

    builtins.__import__ = guarded(builtins.__import__)
    importlib.import_module = guarded(importlib.import_module)
    importlib.util.find_spec = find_as_on_the_board


def _is_hidden(name: str, image: RunnerImage) -> bool:
    """Whether the submission is asking for a module that the board lacks."""
    top = name.partition(".")[0]
    if not top or top in sys.stdlib_module_names or top in image.packages or top in _BOARDS_OWN:
        return False
    if who_asks() is not Caller.SUBMISSION:
        return False
    spec = sys.modules[top].__spec__ if top in sys.modules else _find_spec(top)
    if not spec:  # Either it is nowhere, or the submission made it in memory.
        return top not in sys.modules and image.is_complete
    place = Path(spec.origin or next(iter(spec.submodule_search_locations or []), "."))
    if is_of_this_job(place):
        return False
    if not image.is_complete and top != "harness" and is_installed(place):
        trace.report(MAYBE_ON_BOARD(f"it imports {top}. This runner's packages are not public."))
        return False
    return True
