"""Find the processes that one test has started, by a variable that they all inherit."""

import time
from contextlib import suppress

import psutil

MARK = "KETTLE_TEST_MARK"


def marked(folder, word=""):
    """The live processes that are marked with this folder or one in it, and have this word."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            is_ours = f"{process.environ().get(MARK)}/".startswith(f"{folder}/")
            if is_ours and word in " ".join(process.cmdline()):
                found.append(process)
    return found


def kill_marked(folder):
    for process in marked(folder):
        with suppress(psutil.Error):
            process.kill()


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
