"""A worker's way to the user's terminal, which may be on another machine."""

import os
from collections.abc import Callable

ATTACHED = "KETTLE_TERMINAL"
"""A worker has this variable if its command will answer."""

read_line: Callable[[], str] = str
"""Show the user what has been printed so far, and wait for a line. `serve` sets it."""


def is_attached() -> bool:
    return ATTACHED in os.environ
