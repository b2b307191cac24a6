"""Tell an error that may come from a library's version, where the board's is not ours."""

import difflib
import sys
import traceback
from importlib.metadata import version
from types import ModuleType

from harness import trace
from harness.findings import Code, Finding, Severity
from harness.offtarget.callers import Caller, owner_of
from harness.runners import image_of

OTHER_VERSION = Code(
    "library-version",
    Severity.UNCHECKED,
    "An error comes from a library whose version on the board is another, or is not known.",
    "If the error is no mistake of yours, install the board's version or evaluate on the board.",
)
_STEADY = ("torch", "triton")
"""What these refuse, their other releases refuse too. They differ in the names that they have."""
_DISTRIBUTIONS = {"cutlass": "nvidia-cutlass-dsl"}


def doubt_about(error: BaseException, description: str) -> Finding | None:
    causes: list[BaseException] = [error]
    while causes[-1].__cause__ and causes[-1].__cause__ not in causes:
        causes.append(causes[-1].__cause__)
    cause, versions = causes[-1], image_of(trace.mode.gpu).versions
    library = _lacks_a_name(cause) or _raised_inside(cause)
    if library not in versions or library not in sys.modules:
        return None
    ours, boards = _version(library), versions[library]
    if boards and f"{ours}.".startswith(f"{boards}."):
        return None
    theirs = f"the board has {boards}" if boards else "the board's is not known"
    return OTHER_VERSION(f"{description.rstrip('.')}. This is {library} {ours}, and {theirs}.")


def _version(library: str) -> str:
    return version(_DISTRIBUTIONS.get(library, library))


def _lacks_a_name(error: BaseException) -> str | None:
    """Return the library in which a name was not found, unless that is plainly a typo."""
    if isinstance(error, AttributeError) and isinstance(error.obj, ModuleType):
        module, name = error.obj, error.name or ""
    elif type(error) is ImportError and error.name in sys.modules:
        module, name = sys.modules[error.name], str(error).partition("'")[2].partition("'")[0]
    else:
        return None
    alike = [x for x in vars(module) if x[0] != "_" and abs(len(x) - len(name)) <= 1]
    is_a_typo = name.isalpha() and difflib.get_close_matches(name, alike, cutoff=0.8)
    return None if is_a_typo else module.__name__.partition(".")[0]


def _raised_inside(error: BaseException) -> str | None:
    """Return the library whose own code raised the error."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    for frame in reversed(frames):
        if owner_of(frame.f_code.co_filename) is not Caller.PYTHON:
            library = frame.f_globals.get("__name__", "").partition(".")[0]
            return None if library in _STEADY else library
    return None
