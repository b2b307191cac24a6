"""Sends this process's use of a shared folder to a private one."""

import builtins
import io
import os
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

_ONE_PATH = ("open", "stat", "lstat", "access", "listdir", "scandir", "mkdir", "rmdir", "remove")
_TWO_PATHS = ("rename", "replace")

_private_by_shared: dict[str, str] = {}


def redirect(shared: Path, private: Path) -> None:
    """From now on, Python's file functions use `private` for any path under `shared`."""
    if not _private_by_shared:
        builtins.open = io.open = _redirecting(io.open, 1)
        for name in (*_ONE_PATH, "unlink", "chmod", "utime", *_TWO_PATHS):
            original = getattr(os, name)
            setattr(os, name, _redirecting(original, 2 if name in _TWO_PATHS else 1))
            # shutil looks functions up in these sets.
            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if original in able:
                    able.add(getattr(os, name))
    _private_by_shared[f"{shared}/"] = f"{private}/"


def _redirecting(function: Callable[..., Any], paths: int) -> Callable[..., Any]:
    @wraps(function)
    def redirected(*args: Any, **kwargs: Any) -> Any:
        private = [private_path(path) for path in args[:paths]]
        try:
            return function(*private, *args[paths:], **kwargs)
        except OSError as error:
            if private and private[0] is not args[0] and error.filename == private[0]:
                error.filename = str(args[0])  # the path that the caller knows
            raise

    return redirected


def private_path(path: Any) -> Any:
    """Return where a path leads, or the argument itself if it is not redirected."""
    if isinstance(path, str | Path):
        text = f"{os.path.normpath(path)}/"
        for shared, private in _private_by_shared.items():
            if text.startswith(shared):
                return (private + text.removeprefix(shared)).removesuffix("/")
    return path
