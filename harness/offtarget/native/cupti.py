"""Hear of each launch that NVIDIA's driver is given, through CUPTI, which torch has loaded."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache

import torch

from harness.offtarget.callers import is_direct_call
from harness.offtarget.native.runtime.kernels import Shape

_DRIVER, _ON_ENTRY = 1, 0
_KERNEL, _COOPERATIVE, _WITH_CONFIG, _GRAPH = (307, 442), (477, 478), (652, 653), (514, 515)
"""CUPTI's numbers for the driver's calls, each also in its form for a stream per thread."""
_IS_COOPERATIVE, _CLUSTER = 2, 4
_ATTRIBUTE_BYTES = 72
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int, ctypes.c_uint, ctypes.c_void_p)
_is_attached = False


@dataclass(frozen=True)
class DriverLaunch:
    symbol: str
    """`graph` for a graph, of which nothing more is known."""
    shape: Shape | None = None
    arguments: int = 0
    """The address of an array of pointers to them. It holds only while the listener runs."""
    attributes: dict[int, int] = field(default_factory=dict)
    """The first word of each that the shape does not hold, by its number."""


Listener = Callable[[DriverLaunch, bool], None]
"""Given a launch, and whether a line of the submission called the native code that made it."""


@contextmanager
def listening(listener: Listener) -> Iterator[bool]:
    """Yield whether launches will be heard. CUPTI serves one listener, and a profiler is one."""

    def hear(_user: int, _domain: int, call: int, data: int) -> None:
        site, _, parameters, _, symbol = _read("i4x4Q", data)
        if site == _ON_ENTRY:
            is_direct = True
            with suppress(ValueError):  # A thread that C++ has started has no Python frame.
                is_direct = is_direct_call()
            try:
                listener(_launch_of(call, parameters, symbol), is_direct)
            except Exception:  # ctypes would drop it, and the launch with it.
                listener(DriverLaunch("unreadable launch"), is_direct)

    global _is_attached
    library, subscriber, callback = _library(), ctypes.c_void_p(), _Callback(hear)
    if library.cuptiSubscribe(ctypes.byref(subscriber), callback, None):
        yield False
        return
    _is_attached = True
    try:
        calls = (*_KERNEL, *_COOPERATIVE, *_WITH_CONFIG, *_GRAPH)
        yield not any(library.cuptiEnableCallback(1, subscriber, _DRIVER, x) for x in calls)
    finally:
        library.cuptiUnsubscribe(subscriber)


def detach() -> None:
    """Take CUPTI out of the driver. Even with no listener it adds about 5% to a launch's time."""
    global _is_attached
    if _is_attached:
        torch.cuda.synchronize()
        _library().cuptiFinalize()
        _is_attached = False


@cache
def _library() -> ctypes.CDLL:
    return ctypes.CDLL(f"libcupti.so.{str(torch.version.cuda).partition('.')[0]}")


def _launch_of(call: int, parameters: int, name: int) -> DriverLaunch:
    if call in _GRAPH:
        return DriverLaunch("graph")
    symbol = ctypes.string_at(name).decode(errors="replace") if name else "unnamed"
    if call in _WITH_CONFIG:
        config, _, arguments = _read("3Q", parameters)
        *sizes, shared, _, first, count = _read("7I4x2QI", config)
        words = (_read("I4x3I", first + index * _ATTRIBUTE_BYTES) for index in range(count))
        values = {number: tuple(value) for number, *value in words}
    else:
        _, *sizes, shared, _, arguments = _read("Q7I4x2Q", parameters)
        values = {_IS_COOPERATIVE: (call in _COOPERATIVE,)}
    cluster, is_cooperative = values.pop(_CLUSTER, None), values.pop(_IS_COOPERATIVE, (0,))[0]
    shape = Shape(tuple(sizes[:3]), tuple(sizes[3:]), shared, cluster, bool(is_cooperative))
    return DriverLaunch(symbol, shape, arguments, {x: value[0] for x, value in values.items()})


def _read(layout: str, address: int) -> tuple[int, ...]:
    return struct.unpack(f"={layout}", ctypes.string_at(address, struct.calcsize(f"={layout}")))
