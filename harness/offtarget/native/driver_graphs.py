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
    "cuGraphMemcpyNodeGetParams": "CUDA_MEMCPY3D",
}
"""The type of each call's result."""
_RESULT_LAST = ("cuStreamEndCapture", "cuGraphMemcpyNodeGetParams")
"""C has a pointer to the result first, except in these."""
_MAKES_NOTHING = (
    *("cuCtxSynchronize", "cuStreamSynchronize", "cuStreamWaitEvent", "cuStreamDestroy"),
    *("cuEventRecord", "cuEventSynchronize", "cuEventDestroy", "cuStreamBeginCapture"),
    *("cuGraphLaunch", "cuGraphUpload", "cuGraphDestroy", "cuGraphExecDestroy"),
    "cuGraphExecMemcpyNodeSetParams",
)


def calls(driver: ModuleType) -> dict[str, Callable[..., tuple]]:
    return {name: partial(_call, driver, name) for name in (*_MAKES, *_MAKES_NOTHING)} | {
        "cuGraphGetNodes": partial(_nodes_of, driver),
        "cuGraphNodeGetType": partial(_type_of, driver),
    }


def _call(driver: ModuleType, name: str, *arguments: Any) -> tuple:
    values = list(map(_in_c, arguments))
    words = [x if isinstance(x, int) else ctypes.addressof(x) for x in values]
    made = [getattr(driver, _MAKES[name])()] if name in _MAKES else []
    for result in made:
        words.insert(len(words) * (name in _RESULT_LAST), result.getPtr())
    status = driver.CUresult(loading.runtime_function(name)(*words))
    return status, *(None if status else result for result in made)


def _nodes_of(driver: ModuleType, hGraph: Any, numNodes: int = 0) -> tuple:
    nodes, count = (ctypes.c_uint64 * numNodes)(), ctypes.c_uint64(numNodes)
    (status,) = _call(driver, "cuGraphGetNodes", hGraph, nodes if numNodes else None, count)
    return (
        (status, None, None) if status else (status, [*map(driver.CUgraphNode, nodes)], count.value)
    )


def _type_of(driver: ModuleType, hNode: Any) -> tuple:
    (status,) = _call(driver, "cuGraphNodeGetType", hNode, kind := ctypes.c_uint64())
    return status, None if status else driver.CUgraphNodeType(kind.value)


def _in_c(value: Any) -> int | ctypes.Array | ctypes.c_uint64:
    """Return a word, or what a word is to point at."""
    if isinstance(value, ctypes.Array | ctypes.c_uint64):
        return value
    if isinstance(value, list | tuple):
        return (ctypes.c_uint64 * len(value))(*map(int, value))
    return int(value or 0) if value is None or hasattr(value, "__int__") else value.getPtr()
