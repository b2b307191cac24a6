"""Only the one file is uploaded, so it must not read another that only this machine has."""

import ast
import os
import re
import sys
import time
import traceback
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any

from harness import trace
from harness.evaluate.codes import MAYBE_ON_BOARD, NOT_UPLOADED
from harness.offtarget import launch
from harness.offtarget.callers import Caller, is_submissions, owner_of

_ON_EVERY_RUNNER = ("/proc", "/sys", "/dev", "/etc", "/usr", "/opt/rocm", "/home/runner")
_PROBES = ("exists", "isfile", "is_file", "access")


@dataclass
class _Job:
    folder: Path
    started: float = field(default_factory=time.time)
    written: set[Path] = field(default_factory=set)


_job = _Job(Path.cwd())


def install(folder: Path) -> None:
    """Watch the files that are opened. All in `folder` belongs to the job."""
    _job.folder = folder
    sys.addaudithook(_audit)


def begin_job() -> None:
    """Count all that exists now as this machine's, and what appears later as the submission's."""
    _job.started = time.time()


def is_of_this_job(path: Path) -> bool:
    path = path.resolve()
    is_new = path.exists() and path.stat().st_mtime >= _job.started
    return is_new or path in _job.written or path.is_relative_to(_job.folder)


def is_installed(path: Path) -> bool:
    """Whether the path lies in Python itself, or among its packages."""
    in_python = path.is_relative_to(sys.base_prefix) or path.is_relative_to(sys.prefix)
    return in_python or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def _audit(event: str, args: tuple) -> None:
    if event in ("subprocess.Popen", "os.system"):
        _audit_command(args[1] if event == "subprocess.Popen" else args)
    if event == "kettle.compile":
        _audit_source(args[0].resolve())
    if event != "open" or isinstance(args[0], int) or not launch.is_watched():
        return
    if not (frame := _submissions_frame(sys._getframe(1))):
        return
    path = Path(os.fsdecode(args[0])).resolve()
    if args[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        _job.written.add(path)
    elif _is_only_here(path):
        _report(path, frame, is_direct=frame is _opener(sys._getframe(1)))


def _audit_command(words: Any) -> None:
    """Report each file of this machine's that a command names, other than programs."""
    if launch.is_watched() and (frame := _submissions_frame(sys._getframe(2))):
        line = os.fsdecode(words) if isinstance(words, str | bytes | os.PathLike) else None
        for word in (line or " ".join(map(os.fsdecode, words))).split()[1:]:
            is_data = word.startswith("/") and not os.access(word, os.X_OK)
            if is_data and _is_only_here(path := Path(word)):
                _report(path, frame, is_direct=False)


def _audit_source(path: Path) -> None:
    """Report C++ of this machine's, which Kettle reads in place of the submission's compiler."""
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    frame = next(filter(_is_in_the_file, frames), None)
    if frame and launch.is_watched() and _is_only_here(path):
        _report(path, frame, is_direct=False)


def _is_in_the_file(frame: FrameType) -> bool:
    return is_submissions(frame) and "__file__" in frame.f_globals


def _is_only_here(path: Path) -> bool:
    is_file = os.path.isfile(path)  # noqa: PTH113 (this one takes a word of any length)
    return is_file and not (is_of_this_job(path) or _is_everywhere(path))


def _opener(frame: FrameType) -> FrameType:
    """Return the frame that called `open`, which a hook may have wrapped."""
    while frame.f_back and owner_of(frame.f_code.co_filename) is None:
        frame = frame.f_back
    return frame


def _submissions_frame(frame: FrameType | None) -> FrameType | None:
    """Return the submission's frame that led here, unless Kettle's own work lies between."""
    while frame and owner_of(frame.f_code.co_filename) not in (Caller.KETTLE, Caller.PROBLEM):
        if _is_in_the_file(frame):
            return frame
        frame = frame.f_back
    return None


def _is_everywhere(path: Path) -> bool:
    is_stand_in = owner_of(str(path)) in (Caller.KETTLE, None)
    return is_stand_in or is_installed(path) or any(map(path.is_relative_to, _ON_EVERY_RUNNER))


def _report(path: Path, frame: FrameType, is_direct: bool) -> None:
    source = Path(frame.f_globals["__file__"])
    text = source.read_bytes()
    # A library reads caches and settings of its own, which the submission never names.
    name = re.escape(os.fsencode(path.name))
    if not is_direct and not re.search(rb"(?<![\w.])%s(?![\w.])" % name, text):
        return
    message = f"{source}:{frame.f_lineno} reads {path}, which only this machine has."
    if _may_do_without(ast.parse(text), frame.f_lineno):
        trace.report(MAYBE_ON_BOARD(f"{message} What it does without the file was not run."))
    else:
        trace.report(NOT_UPLOADED(message))


def _may_do_without(tree: ast.AST, line: int) -> bool:
    """Whether the line is in a `try`, or the file tests for the existence of a path."""
    for node in ast.walk(tree):
        if (
            isinstance(node, ast.Try)
            and node.handlers
            and node.lineno < line < node.handlers[0].lineno
        ):
            return True
        if isinstance(node, ast.Attribute) and node.attr in _PROBES:
            return True
    return False
