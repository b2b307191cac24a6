"""The temporary folder of one session. One that a killed command left is removed by the next."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

_PREFIX, _CLAIMED = "kettle-job-", ".claimed"


class JobFolder:
    """Locked for as long as its process lives, so an unlocked one is nobody's."""

    def __init__(self) -> None:
        for old in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*/{_CLAIMED}"):
            _remove_if_abandoned(old.parent)
        self._folder = tempfile.TemporaryDirectory(prefix=_PREFIX, ignore_cleanup_errors=True)
        self.path = Path(self._folder.name).resolve()
        self._lock: int | None = _lock(self.path)
        (self.path / _CLAIMED).touch()

    def remove(self) -> None:
        self._folder.cleanup()
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None


def _lock(folder: Path) -> int:
    import fcntl  # A client on Windows imports this module, but opens no session.

    descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _remove_if_abandoned(folder: Path) -> None:
    with suppress(OSError):  # it is in use, or another user's
        if folder.stat().st_uid == os.getuid():
            os.close(_lock(folder))
            shutil.rmtree(folder, ignore_errors=True)
