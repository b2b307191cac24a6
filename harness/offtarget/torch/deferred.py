"""With no GPU, one of torch's operators under capture: it runs at each replay, and not before."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.graphs import Copy
from harness.offtarget import compat, launch, work
from harness.offtarget.compat import pytree
from harness.offtarget.torch import allocator, graph_memory, poison, sums, uses
from harness.offtarget.torch.host_tensors import is_on_host, tensors_in, unseen

Perform = Callable[[tuple, dict], Any]
"""Does an operator's work on these arguments."""


def record(name: str, args: tuple, kwargs: dict, compute: Perform, perform: Perform) -> Any:
    """Add the operator to the graph, and return its results, which hold nothing yet.

    `compute` has no effect beyond its arguments. `perform` also puts the work on the stream.
    """
    # A number in a host tensor becomes one of the kernel's arguments.
    args, kwargs = pytree.tree_map_only(
        Tensor, lambda x: x.clone() if is_on_host(x) and not x.dim() else x, (args, kwargs)
    )
    result, is_new = _unset_result(args, kwargs, compute)
    made = [x for x, new in zip(tensors_in(result), is_new, strict=True) if new]
    allocator.note_new(made)
    held_args, held_kwargs, targets = graph_memory.held((args, kwargs, made), DEVICE.stream)
    flags = sums.flags()

    def replay() -> None:
        with unseen(), compat.DisableAutocast(), sums.with_flags(flags):
            fresh = zip(tensors_in(perform(held_args, held_kwargs)), is_new, strict=True)
            for target, value in zip(targets, (x for x, new in fresh if new), strict=True):
                _store(name, target, value)

    work.submit(name, replay, parameters=_as_copy(*held_args[:2]) if name == "copy_" else None)
    return result


def _as_copy(to: Tensor, source: Any) -> Copy | None:
    """Return the node of a `copy_` for which torch surely needs no kernel."""
    with unseen():
        ends = [x for x in (to, source) if torch.is_tensor(x) and x.is_contiguous()]
        forms = {(x.dtype, x.shape, x.is_conj(), x.is_neg()) for x in ends}
        return Copy(to, source, to.nbytes) if len(ends) == 2 and len(forms) == 1 else None


def _unset_result(args: tuple, kwargs: dict, compute: Perform) -> tuple[Any, list[bool]]:
    """Run on stand-ins, for the form of the results. Also return which of them are new tensors."""
    originals: dict[int, Tensor] = {}

    def twin_of(tensor: Tensor) -> Tensor:
        twin = torch.ops.aten.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype)
        poison.fill(twin.untyped_storage(), 0)
        originals[id(twin)] = tensor
        return twin

    def own(twin: Tensor) -> Tensor:
        if (original := originals.get(id(twin))) is None:
            poison.fill(twin.untyped_storage(), poison.filling_of(twin.dtype))
            return twin
        return original if original.shape == twin.shape else original.resize_(twin.shape)

    twins = pytree.tree_map_only(Tensor, twin_of, (args, kwargs))
    with launch.recording():
        try:
            result = compute(*twins)
        except RuntimeError:  # such as an integer division by those zeros
            result = compute(*pytree.tree_map_only(Tensor, lambda x: x.fill_(1), twins))
    is_new = [id(x) not in originals for x in tensors_in(result)]
    return pytree.tree_map_only(Tensor, own, result), is_new


def _store(name: str, target: Tensor, value: Tensor) -> None:
    if launch.runs_kernels():
        target.copy_(value)
    written = uses.TensorUses()
    written.add(target, writes=True)
    work.enqueue(name, written)
