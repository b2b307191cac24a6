"""Where indices repeat, a CPU keeps the last value that is written, and a GPU any of them."""

from contextlib import suppress
from typing import Any

import torch

from harness import trace
from harness.emulate.checks.faults import RACE
from harness.offtarget import launch
from harness.offtarget.callers import Caller, running_place, who_asks

_WRITES = ("scatter", "index_copy", "index_put", "_index_put_impl")


def write(operator: Any, args: tuple, kwargs: dict) -> torch.Tensor | None:
    """Run an indexed write whose result depends on its order. None for any other call."""
    name = operator.overloadpacket.__name__.removesuffix("_")
    if name not in _WRITES or not launch.is_watched() or "reduce" in kwargs:
        return None
    is_own = who_asks(through_torch=True) is Caller.SUBMISSION
    if not is_own or not launch.runs_kernels() or torch.are_deterministic_algorithms_enabled():
        return None
    pair = None
    with suppress(RuntimeError, IndexError):  # The real call will raise too, in its own words.
        pair = _both_orders(name, args)
    if not pair or torch.equal(*(x.reshape(-1).view(torch.uint8) for x in pair)):
        return None
    where = running_place()
    fault = f"{name} writes different values to one index, and a GPU may keep any of them."
    finding = RACE(f"{where or 'a module of the submission'}: {fault}", where)
    trace.current.suspects.append(trace.Suspect(finding, str(where), atomic=False))
    if launch.alternative().order is not trace.Order.REVERSED:
        return None
    return operator(*args, **kwargs).copy_(pair[1])


def _both_orders(name: str, args: tuple) -> tuple[torch.Tensor, torch.Tensor] | None:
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
