"""Notice a file that looks for ROCm, finds none, and falls back with no error to see."""

import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

from harness import trace
from harness.offtarget.callers import Caller, who_asks
from harness.offtarget.native import codes
from harness.offtarget.native.build.units import kernel_names

PROBES: dict[Any, tuple[str, ...]] = {
    os: ("access",),
    os.path: ("exists", "isfile", "isdir"),
    Path: ("exists", "is_file", "is_dir"),
}

_missed: list[str] = []
_has_built = False
_files_that_looked: set[Path] = set()
_files_that_built: set[Path] = set()


def install() -> None:
    for owner, names in PROBES.items():
        for name in names:
            setattr(owner, name, _watching(getattr(owner, name)))


def note_build() -> None:
    global _has_built
    _has_built = True


def after_call(submission: Path, is_import: bool) -> None:
    """Report a file whose kernels were never built, since it did not find ROCm."""
    global _has_built
    if _has_built or any(found.code == codes.HIP_NOT_RUN.name for found in trace.current.findings):
        _files_that_built.add(submission)
    if _missed:
        _files_that_looked.add(submission)
    _has_built = False
    _missed.clear()
    gave_up = not is_import and submission in _files_that_looked - _files_that_built
    if gave_up and (names := kernel_names([submission.read_text("utf-8", errors="replace")])):
        trace.report(codes.not_run("the file looks for ROCm, which this machine lacks", names))


def _watching(probe: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(probe)
    def watched(path: Any, *args: Any, **kwargs: Any) -> bool:
        found = probe(path, *args, **kwargs)
        if not found and "rocm" in str(path).lower() and who_asks() is not Caller.TORCH:
            _missed.append(str(path))
        return found

    return watched
