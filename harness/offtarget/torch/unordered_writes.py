"""The operators whose result depends on the order of their elements, which a GPU does not fix."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from harness import trace
from harness.emulate.checks.faults import RACE
from harness.emulate.threads.streams import Use
from harness.offtarget import launch
from harness.offtarget.callers import Caller, running_place, who_asks
from harness.offtarget.compat import storage_id
from harness.offtarget.torch.host_tensors import tensors_in

_WRITES = ("scatter", "index_copy", "index_put", "_index_put_impl")


def by_index(operator: Any, args: tuple, kwargs: dict) -> Tensor | None:
    """Run a write to indices that repeat, if its order matters. None for any other call."""
    name = operator.overloadpacket.__name__.removesuffix("_")
    if name not in _WRITES or "reduce" in kwargs or torch.are_deterministic_algorithms_enabled():
        return None
    fault = f"{name} writes different values to one index, and a GPU may keep any of them."
    return _in_either_order(operator, args, kwargs, lambda: _both_orders(name, args), fault)


def over_an_operand(operator: Any, args: tuple, kwargs: dict) -> Tensor | None:
    """Run a call that reads elements which it also writes, as `a[k:, k] /= a[k, k]` does.

    torch refuses that only where both tensors are dense. None for any other call.
    """
    name = operator.overloadpacket.__name__
    target = args[0] if name.endswith("_") and args else kwargs.get("out")
    if not (torch.is_tensor(target) and (name == "copy_" or torch.Tag.pointwise in operator.tags)):
        return None
    if not (read := [at for at, x in enumerate(args) if _overlaps(x, target)]):
        return None

    def result_if(is_read_late: bool, first: Tensor) -> Tensor:
        given = [x.clone() if x is target else x for x in args]
        for at in read:
            given[at] = _after(args[at], target, first) if is_read_late else args[at].clone()
        return operator(*given, **kwargs | ({"out": target.clone()} if "out" in kwargs else {}))

    def both() -> tuple[Tensor, Tensor]:
        return (early := result_if(False, target)), result_if(True, early)

    fault = f"{name} reads elements that it also writes, and a GPU may do either first."
    return _in_either_order(operator, args, kwargs, both, f"{fault} Clone the operand.")


def _in_either_order(
    operator: Any,
    args: tuple,
    kwargs: dict,
    both_results: Callable[[], tuple[Tensor, Tensor] | None],
    fault: str,
) -> Tensor | None:
    """Note a suspect if two orders give two results, and give the second when it is their turn."""
    if not (launch.is_watched() and launch.runs_kernels()):
        return None
    pair = None
    with suppress(RuntimeError, IndexError):  # The real call will raise too, in its own words.
        pair = both_results() if who_asks(through_torch=True) is Caller.SUBMISSION else None
    if not pair or torch.equal(*(x.contiguous().view(-1).view(torch.uint8) for x in pair)):
        return None
    where = running_place()
    finding = RACE(f"{where or 'a module of the submission'}: {fault}", where)
    trace.current.suspects.append(trace.Suspect(finding, str(where), atomic=False))
    return operator(*args, **kwargs).copy_(pair[launch.alternative().order is trace.Order.REVERSED])


def _overlaps(operand: Any, target: Tensor) -> bool:
    """Whether it shares memory with the target, other than by being the same view."""
    if operand is target or len(tensors_in([operand, target])) < 2:
        return False
    if storage_id(operand) != storage_id(target) or operand.dtype != target.dtype:
        return False
    if operand.is_set_to(target) or not (operand.numel() and target.numel()):
        return False
    one, other = (
        Use.strided(
            1 + int(x.storage_offset()), tuple(zip(x.shape, x.stride(), strict=True)), True, ""
        )
        for x in (operand, target)
    )
    return one.clashes_with(other)


def _after(operand: Tensor, target: Tensor, written: Tensor) -> Tensor:
    """Return the operand as each element finds it, if all the others have been written first."""
    reads, writes = _places(operand).expand(target.shape), _places(target)
    writes_in_order, order = writes.flatten().sort()
    nearest = torch.searchsorted(writes_in_order, reads.contiguous()).clamp_(max=len(order) - 1)
    is_changed = (writes_in_order[nearest] == reads) & (reads != writes)
    return torch.where(is_changed, written.flatten()[order[nearest]], operand)


def _places(tensor: Tensor) -> Tensor:
    """Return where each element lies in its storage."""
    places = torch.tensor(tensor.storage_offset())
    for size, step in zip(tensor.shape, tensor.stride(), strict=True):
        places = places[..., None] + step * torch.arange(size)
    return places


def _both_orders(name: str, args: tuple) -> tuple[Tensor, Tensor] | None:
    """Return the result as written forwards and backwards, unless no index can repeat."""
    if name in ("scatter", "index_copy"):
        target, axis, index, values = args[:4]
        if not torch.is_tensor(values) or not index.dim() or not values.dim():
            return None
        if name == "scatter":
            values = values[tuple(map(slice, index.shape))]
        flipped = index.flip(axis if name == "scatter" else 0)
        operation = getattr(target, name)
        return operation(axis, index, values), operation(axis, flipped, values.flip(axis))
    target, indices, values, *options = args
    given = [index for index in indices if index is not None]
    if any(options[:1]) or values.numel() == 1 or any(x.dtype == torch.bool for x in given):
        return None
    # Number the places, so that one flat write serves for every form of index.
    places = torch.ops.aten.index(torch.arange(target.numel()).view(target.shape), indices)
    values = values.view(values.shape[max(0, values.dim() - places.dim()) :])
    places, values, flat = places.flatten(), values.expand(places.shape).flatten(), target.flatten()
    forwards = flat.index_copy(0, places, values)
    backwards = flat.index_copy(0, places.flip(0), values.flip(0))
    return forwards.view(target.shape), backwards.view(target.shape)
