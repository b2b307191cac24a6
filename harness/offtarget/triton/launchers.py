"""The launchers of the kernels that are loaded on this machine's card."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from weakref import WeakSet

from harness.offtarget import compat

_wrapped: WeakSet[Any] = WeakSet()


def wrap(kernel: Any, wrapper: Callable[..., None]) -> None:
    """Launch a kernel through `wrapper`, whose `native` is Triton's own launcher."""
    compat.set_launcher(kernel, wrapper)
    _wrapped.add(kernel)


@contextmanager
def with_own_launchers() -> Iterator[None]:
    wrappers = {kernel: kernel.run for kernel in _wrapped}
    for kernel, wrapper in wrappers.items():
        compat.set_launcher(kernel, wrapper.native or wrapper)
    try:
        yield
    finally:
        for kernel, wrapper in wrappers.items():
            compat.set_launcher(kernel, wrapper)
