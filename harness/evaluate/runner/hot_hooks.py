"""Take Kettle's hooks off a launch's path while it is timed, since the host's time counts.

Those on torch's functions stay. Dynamo would compile anew for each change to one of them.
"""

import builtins
from collections.abc import Iterator
from contextlib import contextmanager

from triton.runtime.jit import JITFunction

from harness.offtarget import devices
from harness.offtarget.native import cupti

_HOT = ((builtins, "__import__"), (JITFunction, "run"))


class HotHooks:
    """Make it before any hook is installed, and call `note_hooks` after."""

    def __init__(self) -> None:
        self._originals = self._hooks = _current()

    def note_hooks(self) -> None:
        self._hooks = _current()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Give the libraries their own functions back, but for any that the file has replaced."""
        before = _current()
        cupti.detach()
        if not devices.on_cpu():
            for (owner, name), now, hook, original in zip(
                _HOT, before, self._hooks, self._originals, strict=True
            ):
                setattr(owner, name, original if now is hook else now)
        try:
            yield
        finally:
            for (owner, name), value in zip(_HOT, before, strict=True):
                setattr(owner, name, value)


def _current() -> list[object]:
    return [getattr(owner, name) for owner, name in _HOT]
