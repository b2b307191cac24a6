"""Who is calling a hook: the submission, the problem, a library or Kettle.

No other module walks the stack.
"""

import sys
import sysconfig
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from pathlib import Path
from types import FrameType

import torch

from harness.findings import Place


class Caller(Enum):
    SUBMISSION = auto()
    """Its own file, or code that it wrote while it ran."""
    PROBLEM = auto()
    """A board's reference.py, or another file of its folder."""
    LIBRARY = auto()
    TORCH = auto()
    PYTHON = auto()
    """Its standard library."""
    KETTLE = auto()
    """The aiter stand-in included."""


_KETTLE = Path(__file__).parents[1]
_TORCH = Path(torch.__file__).parent
# These only pass a call on: Kettle's hooks, and the part of torch's operators that is in Python.
_GO_BETWEENS = (
    _KETTLE / "offtarget/callers.py",
    _KETTLE / "offtarget/torch",
    *(_KETTLE / f"offtarget/aiter/{name}.py" for name in ("namespace", "redirect")),
    *(_TORCH / name for name in ("overrides.py", "_tensor.py", "functional.py")),
    _TORCH / "utils/_device.py",
)

_claims: dict[Path, Caller | None] = {
    **dict.fromkeys(_GO_BETWEENS),
    Path(sysconfig.get_path("stdlib")): Caller.PYTHON,
    Path(sysconfig.get_path("purelib")): Caller.LIBRARY,
    _TORCH: Caller.TORCH,
    _KETTLE: Caller.KETTLE,
}


def claim(place: Path, caller: Caller) -> None:
    """Count a file, or all under a folder, as `caller`'s. The longest path that fits decides."""
    _claims[place] = caller
    owner_of.cache_clear()


def passes_calls_on(file: str) -> None:
    """Declare a module of hooks, whose frames say nothing of who is calling. Give `__file__`."""
    _claims[Path(file)] = None
    owner_of.cache_clear()


def who_asks(through_torch: bool = False) -> Caller:
    """Return the owner of the innermost frame that is not merely passing the call on.

    With `through_torch`, a call that torch or Python makes, as in a layer's `forward` or in
    `copy.deepcopy`, counts as that of their own caller.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame:  # not `_frames`, as this runs for each of torch's operators
        owner = owner_of(frame.f_code.co_filename)
        if owner and not (through_torch and owner in (Caller.TORCH, Caller.PYTHON)):
            return Caller.SUBMISSION if is_submissions(frame) else owner
        frame = frame.f_back
    return Caller.KETTLE


def is_submissions(frame: FrameType) -> bool:
    """Whether the frame runs code of the submission's own module."""
    return frame.f_globals.get("__name__") == "submission"


def is_direct_call() -> bool:
    """Whether the submission's own module called the hook that asks, with nothing between."""
    return is_submissions(sys._getframe(2))


def running_place(through_kettle: bool = True) -> Place | None:
    """Return the innermost line of the submission's file that is running.

    Without `through_kettle` there is none if Kettle's or the problem's own work lies between.
    """
    for frame in _frames():
        file = frame.f_code.co_filename
        if is_submissions(frame) and file == frame.f_globals.get("__file__"):
            return Place(file, frame.f_lineno)
        if not through_kettle and owner_of(file) in (Caller.KETTLE, Caller.PROBLEM):
            break
    return None


def module_being_imported() -> str | None:
    """Return the name of the innermost module whose top level is running."""
    tops = (frame for frame in _frames() if frame.f_code.co_name == "<module>")
    return next((frame.f_globals.get("__name__") for frame in tops), None)


def sees_the_board() -> bool:
    """Whether the caller is told of the board's GPU. torch would go on to use it."""
    return who_asks() not in (Caller.TORCH, Caller.KETTLE)


@cache
def owner_of(file: str) -> Caller | None:
    """Return whose code a file holds, or None if it only passes calls on."""
    path = Path(file)
    return next((_claims[at] for at in (path, *path.parents) if at in _claims), Caller.LIBRARY)


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back
