"""With no GPU, make each of torch's operators refuse, round and wait as it would on one."""

from typing import Any

import torch

from harness.offtarget import compat
from harness.offtarget.torch import (
    block_scaled,
    cublas_limits,
    determinism,
    hollow,
    host_tensors,
    poison,
    precision,
    refusals,
    repeated_indices,
    streams,
    sums,
    transfers,
)
from harness.offtarget.torch.host_tensors import Place, is_in_host_memory

_OF_A_CONSTANT = ("_local_scalar_dense", "_to_copy", "clone", "detach")
"""TorchScript calls these on constants, which reach a mode as numbers."""


class AsOnGpu(compat.dispatch_mode()):  # type: ignore[misc]
    def __torch_dispatch__(
        self, operator: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operands = host_tensors.tensors_in((args, kwargs))
        if not operands and operator.overloadpacket.__name__ in _OF_A_CONSTANT:
            args = (torch.tensor(args[0]), *args[1:]) if isinstance(args[0], int | float) else args
        place = host_tensors.common_place(operands)
        is_mixed = place == "gpu" and any(map(is_in_host_memory, operands))
        if place == "gpu":
            if is_mixed:
                refusals.refuse_host_operands(operator, args, kwargs)
            refusals.refuse_missing_kernel(operator, args, operands[0])
            cublas_limits.refuse(operator.overloadpacket.__name__, args, kwargs)
            determinism.refuse(operator, args, kwargs)
        if is_mixed and operator is torch.ops.aten.copy_.default:
            with transfers.copying(args[0], args[1], non_blocking=True in args[2:]):
                return _result_of(operator, args, kwargs, place)
        if place == "gpu":
            streams.wait_if_needed(operator, args, kwargs)
        transfers.operator_uses(operator, args, kwargs)
        return _result_of(operator, args, kwargs, place)


def _result_of(operator: Any, args: tuple, kwargs: dict, place: Place | None) -> Any:
    result = hollow.unset_result(operator, args, kwargs)
    if result is None and (poisoned := poison.behind_the_hooks(operator)):
        result = poisoned(*args, **kwargs)
    if result is None:
        result = _run(operator, args, kwargs) if place == "gpu" else operator(*args, **kwargs)
    if place:
        host_tensors.mark_new(result, place)
    return result


def _run(operator: Any, args: tuple, kwargs: dict) -> Any:
    for stand_in in (
        block_scaled.product,
        sums.result_of,
        precision.quotient,
        _integer_histogram,
        repeated_indices.write,
    ):
        if (result := stand_in(operator, args, kwargs)) is not None:
            return result
    return operator(*args, **kwargs)


def _integer_histogram(operator: Any, args: tuple, kwargs: dict) -> torch.Tensor | None:
    """Count integers as only a GPU's `histc` can. The counts have the type of the values."""
    if operator.overloadpacket.__name__ != "histc" or args[0].is_floating_point():
        return None
    counts = torch.histc(args[0].double(), *args[1:]).long().to(args[0].dtype)
    return torch.mul(counts, 1, out=kwargs["out"]) if "out" in kwargs else counts
