"""The modes of `torch.compile` that use graphs, whose outputs last only until the next step.

A step ends when a compiled function is next called, or, once the file has called
`cudagraph_mark_step_begin`, at its next such call.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from torch import Tensor, UntypedStorage

from harness.emulate.threads.device import DEVICE
from harness.offtarget import compat, launch
from harness.offtarget.torch import alignment, host_tensors
from harness.offtarget.torch.host_tensors import tensors_in


class _Step:
    def __init__(self, number: int) -> None:
        self.number = number
        self.outputs: WeakSet[UntypedStorage] = WeakSet()
        self.sizes: Counter[int] = Counter()


_step = _Step(0)
_pool: WeakValueDictionary[tuple[int, int], UntypedStorage] = WeakValueDictionary()
"""The memory of outputs that someone still holds, by their size and their turn in the step."""


def install() -> None:
    compat.replace("with_graphs", _with_graphs)


def _with_graphs(
    model: Callable[[list], Any],
    static_input_idxs: Sequence[int] = (),
    *,
    mutated_input_idxs: Sequence[int] = (),
    **_: Any,
) -> Callable[[list], Any]:
    if set(mutated_input_idxs) - set(static_input_idxs):
        return model  # torch makes no graph of a function that changes its inputs.

    def run(inputs: list) -> Any:
        DEVICE.captures.allow_unsafe_call("torch.compile's own graphs")
        if (number := compat.current_step()) != _step.number:
            _begin_step(number)
        host_tensors.refuse_overwritten(tensors_in(inputs))
        with compat.DisableTorchFunction():
            given = set(map(compat.storage_id, tensors_in(inputs)))
        outputs = model(inputs)
        with compat.DisableTorchFunction():
            by_storage: dict[int, list[Tensor]] = {}
            for tensor in tensors_in(outputs):
                if tensor.numel() and compat.storage_id(tensor) not in given:
                    by_storage.setdefault(compat.storage_id(tensor), []).append(tensor)
            for tensors in by_storage.values():
                _move_into_pool(tensors)
        return outputs

    return run


def _begin_step(number: int) -> None:
    global _step
    for storage in _step.outputs:
        host_tensors.mark_overwritten(storage)
    _step = _Step(number)


def _move_into_pool(views: list[Tensor]) -> None:
    """Give tensors a storage of this step's, at the address that an earlier step's output has."""
    alignment.align(views[0])
    size = (own := views[0].untyped_storage()).nbytes()
    memory = _pool.setdefault((size, _step.sizes[size]), own)
    _step.sizes[size] += 1
    _step.outputs.add(storage := memory[:size])
    vars(storage).update(vars(own), memory=memory)
    if memory is not own and launch.runs_kernels():
        storage.copy_(own)
    for view in views:
        view.set_(storage, view.storage_offset(), view.shape, view.stride())
