"""Notice a file that looks for something which only the board has, and goes on without it.

No error shows that, and on the board it would take a path that has not run here.
"""

import inspect
import os
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import Any

from harness import trace
from harness.findings import Code, Finding, Severity
from harness.offtarget import devices
from harness.offtarget.aiter import binaries, hook
from harness.offtarget.callers import (
    Caller,
    is_direct_call,
    passes_calls_on,
    running_place,
    who_asks,
)

SOUGHT = Code(
    "sought-on-board",
    Severity.UNCHECKED,
    "The file looks for something that the board may have and this machine lacks. What it does "
    "when it finds that was not run.",
    "Take the search out, or evaluate on the board.",
)

_PROBES: dict[Any, tuple[str, ...]] = {
    os: ("access",),
    os.path: ("exists", "isfile", "isdir"),
    Path: ("exists", "is_file", "is_dir"),
}
_SEARCHES = {"glob.glob": 1, "os.walk": 1, "pathlib.Path.glob": 2, "pathlib.Path.rglob": 2}
"""Audit events, with the number of arguments that make up the pattern."""
_TOOLKITS = {
    "amd": re.compile(r"/opt/rocm"),
    "nvidia": re.compile(r"/usr/local/cuda|/opt/(cutlass|mathdx)"),
}
# Kettle answers the use of these, so the file is told that they are there.
_ANSWERED = {
    "amd": re.compile(r"/opt/rocm(/bin|/include|/lib|(?P<file>/bin/hipcc|/lib/libamdhip64\.so))?"),
    "nvidia": re.compile(r"/usr/local/cuda(/bin|/include|/lib64|(?P<file>/bin/nvcc))?"),
}
_BINARY = re.compile(r"/(hsa|\.triton)(/|$)|\.(co|hsaco)$")
_NO_SOURCE = "# The aiter stand-in does not have aiter's source.\n"


@dataclass
class _Search:
    """One file's search for a toolkit. It may try many places, and then build after all."""

    missed: Finding | None = None
    """The first place that it did not find, since its last build."""
    has_built: bool = False


_searches: dict[str, _Search] = {}


def install() -> None:
    passes_calls_on(__file__)
    for owner, names in _PROBES.items():
        for name in names:
            setattr(owner, name, _watching(getattr(owner, name)))
    sys.addaudithook(_audit)
    if hook.is_stand_in():
        inspect.getsource = _without_aiters(inspect.getsource, _NO_SOURCE)
        inspect.getsourcelines = _without_aiters(inspect.getsourcelines, ([_NO_SOURCE], 1))


def note_build() -> None:
    if place := running_place():
        _searches[place.file] = _Search(has_built=True)


def after_call(submission: Path, is_import: bool, has_raised: bool) -> None:
    search = _searches.get(str(submission))
    if search and search.missed and (has_raised or not (search.has_built or is_import)):
        trace.report(search.missed)


def _watching(probe: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(probe)
    def watched(path: Any, *args: Any, **kwargs: Any) -> bool:
        if (found := probe(path, *args, **kwargs)) or who_asks() is not Caller.SUBMISSION:
            return found
        text = os.path.normpath(str(path))
        answered = not devices.is_on_target() and _ANSWERED[devices.target().vendor].fullmatch(text)
        if answered or binaries.tile_in(text):
            is_file = not answered or answered["file"]
            return ("dir" if is_file else "file") not in probe.__name__
        if not binaries.is_missing(text):
            _note(text)
        return False

    return watched


def _audit(event: str, arguments: tuple) -> None:
    if event in _SEARCHES and who_asks(through_torch=True) is Caller.SUBMISSION:
        parts = [str(part) for part in arguments[: _SEARCHES[event]]]
        is_here = os.path.lexists(re.split(r"[^/]*[*?\[]", parts[0])[0] or ".")
        if not (is_here and devices.is_on_target()) or "/.triton" in parts[0]:
            _note("/".join(parts))


def _note(path: str) -> None:
    if not (place := running_place(through_kettle=False)):
        return
    finding = SOUGHT(f"{place}: it looks for {path}, which the board may have.", place)
    if _BINARY.search(path):
        trace.report(finding)
    elif _TOOLKITS[devices.target().vendor].match(path):
        search = _searches.setdefault(place.file, _Search())
        search.missed = search.missed or finding


def _without_aiters(read_source: Callable, nothing: object) -> Any:
    """The stand-in's text is not aiter's. Triton reads that of its helpers, and must get it."""

    @wraps(read_source)
    def read(target: Any) -> Any:
        owner = target.__name__ if inspect.ismodule(target) else getattr(target, "__module__", "")
        is_aiters = str(owner).startswith(("aiter", "torch.ops.aiter", "harness.offtarget.aiter"))
        if not (is_aiters and is_direct_call()):
            return read_source(target)
        place = running_place()
        trace.report(SOUGHT(f"{place}: it reads aiter's source, which only the board has.", place))
        return nothing

    return read
