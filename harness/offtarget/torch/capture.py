"""Call a submission as the boards do that capture it in a CUDA graph and replay that."""

from collections.abc import Callable
from typing import Any

import torch

from harness.offtarget import devices

_active = False


def replayed(call: Callable[[], Any]) -> Any:
    """Return the call's output. With no GPU it runs plainly, but may not wait for the GPU."""
    global _active
    if not devices.on_cpu():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = call()
        graph.replay()
        return output
    _active = True
    try:
        return call()
    finally:
        _active = False


def is_active() -> bool:
    return _active


def refuse(name: str) -> None:
    """Raise if a graph is being captured, since `name` makes the host wait for the GPU."""
    if _active:
        raise RuntimeError(
            f"{name} makes the host wait for the GPU, but this board captures the call in a CUDA"
            " graph, where that is not permitted"
        )
