"""A replacement for the lock that real aiter holds while it builds a module.

aiter's own is a file that the holder removes, so a worker that is killed leaves it and every
later run waits for ever. This one also holds a lock of the system's, which ends with its process.
"""

import os
import time
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock, Timeout

from harness import overtime


class FileBaton:
    """It has aiter's interface, and makes aiter's file, so other programs wait for it too."""

    def __init__(self, lock_file_path: str, wait_seconds: float = 0.2) -> None:
        self._file, self._wait_s = Path(lock_file_path), wait_seconds
        self._guard = FileLock(f"{lock_file_path}.kettle")
        self._held = ExitStack()

    def try_acquire(self) -> bool:
        """Return whether to build. If another worker is building, first see whether it ends."""
        with ExitStack() as held:
            held.enter_context(overtime.compiling(overtime.MOST_S))
            had_to_wait = self._take_guard()
            held.callback(self._guard.release)
            # Only this class makes the file a link. With the guard free, its maker has died.
            if not self._file.is_symlink():
                if had_to_wait:
                    return False
                try:
                    self._file.symlink_to(Path(self._guard.lock_file).name)
                except FileExistsError:
                    return False
            self._held = held.pop_all()
            return True

    def wait(self) -> None:
        """Wait for a program that builds with aiter's own lock."""
        with overtime.compiling(overtime.MOST_S):
            while os.path.lexists(self._file) and not self._file.is_symlink():
                time.sleep(self._wait_s)

    def release(self) -> None:
        with self._held:
            self._file.unlink()

    def _take_guard(self) -> bool:
        try:
            self._guard.acquire(blocking=False)
        except Timeout:
            self._guard.acquire()
            return True
        return False
