"""With no GPU, the streams, events and graphs of `cuda.bindings.driver`, on the runtime's calls."""

import ctypes
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

from harness.offtarget.native.runtime import loading

_MAKES = {
    "cuStreamCreate": "CUstream",
    "cuEventCreate": "CUevent",
    "cuGraphCreate": "CUgraph",
    "cuStreamEndCapture": "CUgraph",
    "cuGraphAddChildGraphNode": "CUgraphNode",
    "cuGraphAddEmptyNode": "CUgraphNode",
    "cuGraphInstantiate": "CUgraphExec",
}
"""The type of each call's result. C has a pointer to that first, but last at a capture's end."""
_MAKES_NOTHING = (
    *("cuCtxSynchronize", "cuStreamSynchronize", "cuStreamWaitEvent", "cuStreamDestroy"),
    *("cuEventRecord", "cuEventSynchronize", "cuEventDestroy", "cuStreamBeginCapture"),
    *("cuGraphLaunch", "cuGraphUpload", "cuGraphDestroy", "cuGraphExecDestroy"),
)


def calls(driver: ModuleType) -> dict[str, Callable[..., tuple]]:
    return {name: partial(_call, driver, name) for name in (*_MAKES, *_MAKES_NOTHING)}


def _call(driver: ModuleType, name: str, *arguments: Any) -> tuple:
    made, values = ctypes.c_uint64(), list(map(_in_c, arguments))
    words = [x if isinstance(x, int) else ctypes.addressof(x) for x in values]
    if name in _MAKES:
        words.insert(name == "cuStreamEndCapture", ctypes.addressof(made))
    status = driver.CUresult(loading.runtime_function(name)(*words))
    return (status, getattr(driver, _MAKES[name])(made.value)) if name in _MAKES else (status,)


def _in_c(value: Any) -> int | ctypes.Array:
    if isinstance(value, list | tuple):
        return (ctypes.c_uint64 * len(value))(*map(int, value))
    return int(value or 0)
