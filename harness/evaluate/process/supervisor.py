"""The parent of a worker, which sees to it that none of the worker's processes is left."""

import contextlib
import ctypes
import os
import signal
import sys
import threading
from pathlib import Path
from typing import NoReturn

import psutil

_PR_SET_CHILD_SUBREAPER = 36
SIGNALLED_ITSELF = "signalled-itself"
"""A worker leaves this file in its folder, since no exit status names a signal's sender."""


def fork_worker(lifeline: int, channel: int) -> None:
    """Return in a child. This process stays behind until the child ends or the lifeline closes.

    It then answers on the lifeline with the child's exit status.
    """
    # Orphans come to this process, even those that started a session of their own.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0)
    if worker := os.fork():
        os.close(channel)
        _supervise(worker, lifeline)
    os.close(lifeline)
    os.setpgid(0, 0)
    own, note = os.getpid(), Path(SIGNALLED_ITSELF).resolve()

    def note_own_signal(event: str, args: tuple) -> None:
        if event in ("os.kill", "os.killpg") and abs(args[0]) in (0, own) and args[1]:
            note.touch()

    sys.addaudithook(note_own_signal)


def _supervise(worker: int, lifeline: int) -> NoReturn:
    def kill_descendants() -> None:
        for process in psutil.Process().children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()

    def watch_lifeline() -> None:
        with contextlib.suppress(ConnectionResetError):
            os.read(lifeline, 1)
        os.kill(worker, signal.SIGKILL)

    threading.Thread(target=watch_lifeline, daemon=True).start()
    while (ended := os.wait())[0] != worker:
        pass
    with contextlib.suppress(ChildProcessError):
        while True:
            kill_descendants()
            os.wait()
    with contextlib.suppress(OSError):  # the command may be gone
        os.write(lifeline, b"%d" % os.waitstatus_to_exitcode(ended[1]))
    os._exit(0)
