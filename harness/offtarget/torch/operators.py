"""With no GPU, make each of torch's operators refuse, round and wait as it would on one."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from harness.emulate.threads.device import DEVICE
from harness.offtarget import compat, work
from harness.offtarget.torch import (
    allocator,
    cublas_limits,
    deferred,
    determinism,
    draws,
    first_uses,
    gpu_results,
    graph_memory,
    hollow,
    host_tensors,
    large_tensors,
    poison,
    precision,
    refusals,
    scaled_products,
    streams,
    sums,
    transfers,
    unordered_writes,
    uses,
)
from harness.offtarget.torch.host_tensors import Place, is_in_host_memory

_OF_A_CONSTANT = ("_local_scalar_dense", "_to_copy", "clone", "detach")
"""TorchScript calls these on constants, which reach a mode as numbers."""


class AsOnGpu(compat.dispatch_mode()):  # type: ignore[misc]
    def __init__(self, place: Place | None = None) -> None:
        """`place` is where the call's result goes, which a factory's operator does not show."""
        super().__init__()
        self._place = place

    def __torch_dispatch__(
        self, operator: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if composite := compat.composite_of(operator):
            with self:
                return composite(*args, **kwargs)
        operands = host_tensors.tensors_in((args, kwargs))
        if not operands and operator.overloadpacket.__name__ in _OF_A_CONSTANT:
            args = (torch.tensor(args[0]), *args[1:]) if isinstance(args[0], int | float) else args
        place = host_tensors.common_place(operands)
        is_mixed = place == "gpu" and any(map(is_in_host_memory, operands))
        if place == "gpu":
            host_tensors.refuse_overwritten(operands if uses.reads_operands(operator) else ())
            if is_mixed:
                refusals.refuse_host_operands(operator, args, kwargs)
            refusals.refuse_missing_kernel(operator, args, operands)
            cublas_limits.refuse(operator.overloadpacket.__name__, args, kwargs)
            determinism.refuse(operator, args, kwargs)
        if is_mixed and operator is torch.ops.aten.copy_.default:
            return _copy_across(*args)
        transfers.operator_uses(operator, args, kwargs)
        if (place or self._place) != "gpu":
            return _result_of(operator, args, kwargs, place)
        if uses.does_work(operator):
            return _on_stream(operator, args, kwargs, place)
        result = _result_of(operator, args, kwargs, place)
        if "empty" in operator.overloadpacket.__name__:
            allocator.note_new(host_tensors.tensors_in(result))
        return result


def _on_stream(operator: Any, args: tuple, kwargs: dict, place: Place | None) -> Any:
    name = operator.overloadpacket.__name__
    first_uses.note(operator, kwargs)
    waits_as = place and streams.reason_to_wait(operator, args, kwargs)

    def compute(args: tuple, kwargs: dict) -> Any:
        run = partial(_result_of, operator, args, kwargs, place)
        return draws.drawn(operator, args, kwargs, run) if first_uses.draws(operator) else run()

    def perform(args: tuple, kwargs: dict, allocates: bool = False) -> Any:
        result = compute(args, kwargs)
        if allocates:
            allocator.note_new(host_tensors.tensors_in(result))
        work.enqueue(name, uses.of_operator(operator, args, kwargs, result))
        return result

    if DEVICE.captures.active and waits_as:
        DEVICE.captures.allow_wait(waits_as, DEVICE.stream)
    if DEVICE.capture:
        return deferred.record(name, args, kwargs, compute, perform)
    result = perform(args, kwargs, allocates=not compat.written_by(operator))
    if waits_as:
        streams.wait(waits_as)
    return result


def _copy_across(target: Tensor, source: Tensor, non_blocking: bool = False) -> Tensor:
    """Run a `copy_` between the host and the GPU."""

    def perform(target: Tensor, source: Tensor) -> None:
        with transfers.copying(target, source, non_blocking), host_tensors.unseen():
            _result_of(torch.ops.aten.copy_.default, (target, source), {}, "gpu")

    transfers.allow_copy(target, source, non_blocking)
    work.submit("a copy", partial(perform, *graph_memory.held((target, source), DEVICE.stream)))
    return target


def _result_of(operator: Any, args: tuple, kwargs: dict, place: Place | None) -> Any:
    result = hollow.unset_result(operator, args, kwargs)
    if result is None:
        result = large_tensors.made_by(operator, args, kwargs)
    if result is None and (poisoned := poison.behind_the_hooks(operator)):
        result = poisoned(*args, **kwargs)
    if result is None:
        result = _run(operator, args, kwargs) if place == "gpu" else operator(*args, **kwargs)
    if place:
        host_tensors.mark_new(result, place)
    return result


def _run(operator: Any, args: tuple, kwargs: dict) -> Any:
    for stand_in in (
        unordered_writes.over_an_operand,
        unordered_writes.by_index,
        scaled_products.product,
        sums.result_of,
        precision.quotient,
        gpu_results.result_of,
    ):
        if (result := stand_in(operator, args, kwargs)) is not None:
            return result
    return operator(*args, **kwargs)
