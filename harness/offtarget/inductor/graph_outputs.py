"""The modes of `torch.compile` that use graphs, whose outputs last only until the next step.

A step ends when a compiled function is next called, or, once the file has called
`cudagraph_mark_step_begin`, at its next such call.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakSet, WeakValueDictionary

from torch import Tensor, UntypedStorage

from harness import trace
from harness.emulate.threads.captures import NOT_CAPTURED
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.streams import Event, Stream
from harness.offtarget import compat, launch, work
from harness.offtarget.callers import running_place
from harness.offtarget.inductor.codes import TORCH_COMPILE
from harness.offtarget.torch import alignment, host_tensors
from harness.offtarget.torch.host_tensors import tensors_in


class _Step:
    def __init__(self, number: int) -> None:
        self.number = number
        self.outputs: WeakSet[UntypedStorage] = WeakSet()
        self.sizes: Counter[int] = Counter()


_stream = Stream(follows_default=False)
_step = _Step(0)
_pool: WeakValueDictionary[tuple[int, int], UntypedStorage] = WeakValueDictionary()
"""The memory of outputs that someone still holds, by their size and their turn in the step."""


def install() -> None:
    compat.replace("with_graphs", _with_graphs)
    # The backend "cudagraphs" comes in here.
    compat.replace("with_graph_trees", lambda model, _, *a, **k: _with_graphs(model, *a, **k))


def _with_graphs(
    model: Callable[[list], Any],
    static_input_idxs: Sequence[int] = (),
    *,
    mutated_input_idxs: Sequence[int] = (),
    **_: Any,
) -> Callable[[list], Any]:
    if set(mutated_input_idxs) - set(static_input_idxs):
        return model  # torch makes no graph of a function that changes its inputs.

    warm: set[tuple[int, ...]] = set()
    """The dynamic sizes that it has run with. torch captures the second call with each."""

    def run(inputs: list) -> Any:
        DEVICE.captures.allow_unsafe_call("torch.compile's own graphs")
        if (number := compat.current_step()) != _step.number:
            _begin_step(number)
        host_tensors.refuse_overwritten(tensors_in(inputs))
        with compat.DisableTorchFunction():
            given = set(map(compat.storage_id, tensors_in(inputs)))
        sizes = tuple(x for x in inputs if isinstance(x, int))
        outputs = _as_captured(model, inputs) if sizes in warm else model(inputs)
        warm.add(sizes)
        with compat.DisableTorchFunction():
            by_storage: dict[int, list[Tensor]] = {}
            for tensor in tensors_in(outputs):
                if tensor.numel() and compat.storage_id(tensor) not in given:
                    by_storage.setdefault(compat.storage_id(tensor), []).append(tensor)
            for tensors in by_storage.values():
                _move_into_pool(tensors)
        return outputs

    return run


def _as_captured(model: Callable[[list], Any], inputs: list) -> Any:
    """Run it on a stream of its own, and report what a capture of that stream would not hold."""
    timeline, DEVICE.last_wait = DEVICE.timeline, None
    before = timeline.latest(timeline.default)
    timeline.record(event := Event(), DEVICE.stream)
    timeline.make_wait(_stream, event)
    with DEVICE.using(_stream):
        outputs = model(inputs)
    place = running_place()
    if (missed := timeline.latest(timeline.default)) and missed is not before:
        lost = "goes to the default stream, so the graph of `torch.compile` does not replay it"
        trace.report(NOT_CAPTURED(f"{missed.place}: {missed.name} {lost}.", missed.place))
    elif DEVICE.last_wait:  # Which of these Inductor keeps out of a graph depends on its release.
        reason = f"{DEVICE.last_wait} makes the host wait, inside a graph of `torch.compile`"
        trace.report(TORCH_COMPILE(f"{place}: {reason}. The board may raise.", place))
    timeline.record(event, _stream)
    timeline.make_wait(DEVICE.stream, event)
    work.enqueue("a graph", ())  # for streams that follow the current one unasked
    return outputs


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
