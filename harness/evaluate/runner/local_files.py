"""Only the one file is uploaded, so it must not read another that only this machine has."""

import ast
import os
import re
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness import trace
from harness.evaluate.codes import MAYBE_ON_BOARD, NOT_UPLOADED
from harness.evaluate.runner.installers import refuse_installer
from harness.findings import Place
from harness.offtarget import launch
from harness.offtarget.callers import (
    Caller,
    module_being_imported,
    owner_of,
    passes_calls_on,
    running_place,
    who_asks,
)

passes_calls_on(__file__)

_COMMANDS = ("subprocess.Popen", "os.system")
_CHANGES = ("os.mkdir", "os.rmdir", "os.remove", "os.rename", "os.link", "os.symlink", "os.chmod")
_WATCHED = frozenset(["open", "kettle.compile", *_COMMANDS, *_CHANGES])
_ON_EVERY_RUNNER = ("/proc", "/sys", "/dev", "/etc", "/usr", "/opt/rocm", "/home/runner")
_PROBES = ("exists", "isfile", "is_file", "access")


@dataclass
class _Job:
    folder: Path
    started: float = field(default_factory=time.time)
    left_files: bool = False


_job = _Job(Path.cwd())
# A file's time is rounded down, so one that is written at once can look older than the job.
_written = trace.job_state.setdefault("written files", {})


def install(folder: Path) -> None:
    """Watch the files that are opened. All in `folder` belongs to the job."""
    _job.folder = folder
    sys.addaudithook(_audit)


def begin_job(submission: Path) -> None:
    """Count all that was there before the file first ran as this machine's, and the rest as its."""
    starts = trace.job_state.setdefault("first run", {})
    _job.started = starts.setdefault(str(submission), time.time_ns()) / 1e9
    _job.left_files = False


def is_of_this_job(path: Path) -> bool:
    path = path.resolve()
    is_new = path.exists() and path.stat().st_mtime >= _job.started
    return is_new or str(path) in _written or path.is_relative_to(_job.folder)


def is_installed(path: Path) -> bool:
    """Whether the path lies in Python itself, or among its packages."""
    in_python = path.is_relative_to(sys.base_prefix) or path.is_relative_to(sys.prefix)
    return in_python or not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def has_left_files() -> bool:
    """Whether the submission has changed the disk, or run a program that may have."""
    return _job.left_files


def _audit(event: str, args: tuple) -> None:
    if event not in _WATCHED:
        return
    if event in _COMMANDS:
        refuse_installer(_command_in(event, args))
    if not launch.is_watched():
        return
    if event == "kettle.compile":
        _audit_source(args[0].resolve())
    elif place := running_place(through_kettle=False):
        if event == "open":
            _audit_opening(args[0], args[2], place)
        elif event in _COMMANDS:
            _audit_command(_command_in(event, args), place)
        else:
            _note_change(args[0])


def _audit_opening(file: Any, flags: int, place: Place) -> None:
    if isinstance(file, int):
        return
    path = Path(os.fsdecode(file)).resolve()
    if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
        _written[str(path)] = True
        _note_change(path)
    elif path != Path(place.file).resolve() and _is_only_here(path):
        _report(path, place, is_direct=who_asks() is Caller.SUBMISSION)


def _note_change(file: Any) -> None:
    # A library that is being imported keeps caches of its own, and can be imported twice.
    is_own = module_being_imported() == "submission" and "__pycache__" not in str(file)
    # What torch's builder writes, it expects to find on the next import.
    _job.left_files |= is_own and who_asks() is not Caller.TORCH


def _command_in(event: str, args: tuple) -> str:
    words: Any = args[1] if event == "subprocess.Popen" else args
    is_line = isinstance(words, str | bytes | os.PathLike)
    return " ".join(map(os.fsdecode, [words] if is_line else words))


def _audit_command(command: str, place: Place) -> None:
    """Report each file of this machine's that a command names, other than programs."""
    _note_change(None)
    for word in command.split()[1:]:
        is_data = word.startswith("/") and not os.access(word, os.X_OK)
        if is_data and _is_only_here(path := Path(word)):
            _report(path, place, is_direct=False)


def _audit_source(path: Path) -> None:
    """Report C++ of this machine's, which Kettle reads in place of the submission's compiler."""
    if (place := running_place()) and _is_only_here(path):
        _report(path, place, is_direct=False)


def _is_only_here(path: Path) -> bool:
    is_file = os.path.isfile(path)  # noqa: PTH113 (this one takes a word of any length)
    return is_file and not (is_of_this_job(path) or _is_everywhere(path))


def _is_everywhere(path: Path) -> bool:
    is_stand_in = owner_of(str(path)) in (Caller.KETTLE, None)
    return is_stand_in or is_installed(path) or any(map(path.is_relative_to, _ON_EVERY_RUNNER))


def _report(path: Path, place: Place, is_direct: bool) -> None:
    text = Path(place.file).read_bytes()
    # A library reads caches and settings of its own, which the submission never names.
    name = re.escape(os.fsencode(path.name))
    if not is_direct and not re.search(rb"(?<![\w.])%s(?![\w.])" % name, text):
        return
    message = f"{place} reads {path}, which only this machine has."
    if _may_do_without(ast.parse(text), place.line):
        trace.report(MAYBE_ON_BOARD(f"{message} What it does without the file was not run.", place))
    else:
        trace.report(NOT_UPLOADED(message, place))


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
