"""Take Kettle's hooks off a call's path while it is timed, since the host's time counts."""

import builtins
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from triton.runtime.jit import JITFunction

from harness.offtarget import devices, inductor
from harness.offtarget.native import cupti
from harness.offtarget.torch.poison import ALLOCATORS
from harness.offtarget.triton.launchers import with_own_launchers

Slot = tuple[Any, str]
_HOT: tuple[Slot, ...] = ((builtins, "__import__"), (JITFunction, "run"))


class HotHooks:
    """Make it before any hook is installed, and call `note_hooks` after."""

    def __init__(self) -> None:
        self._originals = self._hooks = _current()

    def note_hooks(self) -> None:
        self._hooks = _current()

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """Give the libraries their own functions back, but for any that the file has replaced."""
        cupti.detach()
        with ExitStack() as stack:
            if not devices.on_cpu():
                stack.enter_context(with_own_launchers())
                # Dynamo would compile anew for each change to one of torch's functions.
                for slot in _HOT if inductor.is_in_use() else _HOT + ALLOCATORS:
                    if getattr(*slot) is self._hooks[slot]:
                        setattr(*slot, self._originals[slot])
                        stack.callback(setattr, *slot, self._hooks[slot])
            yield


def _current() -> dict[Slot, object]:
    return {slot: getattr(*slot) for slot in _HOT + ALLOCATORS}
