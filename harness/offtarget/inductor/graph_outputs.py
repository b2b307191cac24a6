"""The modes of `torch.compile` that use graphs, whose outputs last only until the next step.

A step ends when a compiled function is next called, or, once the file has called
`cudagraph_mark_step_begin`, at its next such call.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, UntypedStorage

from harness.emulate.threads.device import DEVICE
from harness.offtarget import compat
from harness.offtarget.torch import alignment, host_tensors
from harness.offtarget.torch.host_tensors import tensors_in, unseen


class _Step:
    def __init__(self, number: int) -> None:
        self.number = number
        self.outputs: list[UntypedStorage] = []
        self.sizes: Counter[int] = Counter()


_step = _Step(0)
_pool: dict[tuple[int, int], Tensor] = {}
"""Each step takes its memory from here in the same order, by size."""


def install() -> None:
    compat.replace("with_graphs", _with_graphs)


def _with_graphs(
    model: Callable[[list], Any],
    static_input_idxs: Sequence[int] = (),
    *,
    is_inference: bool,
    mutated_input_idxs: Sequence[int] = (),
    **_: Any,
) -> Callable[[list], Any]:
    if set(mutated_input_idxs) - set(static_input_idxs):
        return model  # torch makes no graph of a function that changes its inputs.

    def run(inputs: list) -> Any:
        DEVICE.captures.allow_unsafe_call("torch.compile's own graphs")
        number = compat.current_step()
        # A step does not end by itself while a backward pass may follow.
        if number != _step.number and (is_inference or number < 0):
            _begin_step(number)
        host_tensors.refuse_overwritten(tensors_in(inputs))
        with unseen():
            given = set(map(compat.storage_id, tensors_in(inputs)))
        outputs, moved = list(model(inputs)), {}
        if not (is_inference or number < 0):
            return outputs
        with compat.DisableTorchFunction():
            for tensor in tensors_in(outputs):
                if (identity := compat.storage_id(tensor)) not in given and tensor.numel():
                    if identity not in moved:
                        moved[identity] = tensor.untyped_storage(), _into_pool(tensor)
                    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
                    tensor.set_(moved[identity][1], *layout)
                    given.add(compat.storage_id(tensor))
        return outputs

    return run


def _begin_step(number: int) -> None:
    global _step
    for storage in _step.outputs:
        host_tensors.mark_overwritten(storage)
    _step = _Step(number)


def _into_pool(tensor: Tensor) -> UntypedStorage:
    """Return a new storage with a tensor's bytes, at an address that the next step uses again."""
    size = tensor.untyped_storage().nbytes()
    if (key := (size, _step.sizes[size])) not in _pool:
        _pool[key] = torch.ops.aten.empty([size], dtype=torch.uint8)
        alignment.align(_pool[key])
    _step.sizes[size] += 1
    storage = _pool[key].untyped_storage()[:size]
    storage.copy_(tensor.untyped_storage())
    vars(storage).update(host_tensors.notes_of(tensor))
    _step.outputs.append(storage)
    return storage
