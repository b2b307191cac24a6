"""Call a submission as the boards do that capture it in a CUDA graph and replay that."""

from collections.abc import Callable
from typing import Any

import torch

from harness.offtarget import devices
from harness.offtarget.torch.host_tensors import is_on_host, place_of, tensors_in

INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")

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


def refuse_if_it_waits(operator: Any, args: tuple, kwargs: dict) -> None:
    """Refuse an operator on the GPU whose result the host needs. torch's tags say which."""
    if not _active:
        return
    name = operator.overloadpacket.__name__
    if name in INDEXING:
        indices = tensors_in(args[1])
        # One mask and one number from the host make a `masked_fill`.
        fills = name != "index" and len(indices) == 1 and args[2].numel() == 1
        fills = fills and place_of(args[2]) != "gpu"
        by_mask = any(index.dtype == torch.bool for index in indices)
        # An index that is a list, or on the host, has to be copied.
        waits = not fills if by_mask else any(place_of(index) != "gpu" for index in indices)
    elif name == "_linalg_check_errors":
        name, waits = args[1], True
    elif name == "copy_":
        waits = any(map(is_on_host, args[:2])) and args[1].dim() > 0 and True not in args[2:]
    else:
        tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
        waits = bool(tags & set(operator.tags)) and not kwargs.get("output_size")
    if waits:
        refuse("item" if name == "_local_scalar_dense" else name)
