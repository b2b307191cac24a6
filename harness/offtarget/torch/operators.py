"""With no GPU, make each of torch's operators refuse, round and wait as it would on one."""

import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import torch

from harness.offtarget import compat
from harness.offtarget.compat import pytree
from harness.offtarget.torch import (
    block_scaled,
    capture,
    cublas_limits,
    hollow,
    host_tensors,
    poison,
    precision,
    repeated_indices,
)
from harness.offtarget.torch.host_tensors import is_in_host_memory

GPU_DTYPES = Path(__file__).with_name("dtypes_not_on_gpu.json")
"""By operator, the dtypes that only a CPU takes. `make tables` derives it from torch's own."""
_OF_A_CONSTANT = ("_local_scalar_dense", "_to_copy", "clone", "detach")
"""TorchScript calls these on constants, which reach a mode as numbers."""

_mixes: dict[tuple, bool] = {}


class AsOnGpu(compat.dispatch_mode()):  # type: ignore[misc]
    def __torch_dispatch__(
        self, operator: Any, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        kwargs = kwargs or {}
        operands = host_tensors.tensors_in((args, kwargs))
        if not operands and operator.overloadpacket.__name__ in _OF_A_CONSTANT:
            args = (torch.tensor(args[0]), *args[1:]) if isinstance(args[0], int | float) else args
        place = host_tensors.common_place(operands)
        if place == "gpu":
            _refuse_host_operands(operator, args, kwargs, operands)
            _refuse_missing_kernel(operator, operands[0])
            cublas_limits.refuse(operator.overloadpacket.__name__, args, kwargs)
            capture.refuse_if_it_waits(operator, args, kwargs)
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
        precision.half_product,
        _integer_histogram,
        repeated_indices.write,
    ):
        if (result := stand_in(operator, args, kwargs)) is not None:
            return result
    return operator(*precision.in_tf32(operator, args), **kwargs)


def _integer_histogram(operator: Any, args: tuple, kwargs: dict) -> torch.Tensor | None:
    """Count integers as only a GPU's `histc` can. The counts have the type of the values."""
    if operator.overloadpacket.__name__ != "histc" or args[0].is_floating_point():
        return None
    counts = torch.histc(args[0].double(), *args[1:]).long().to(args[0].dtype)
    return torch.mul(counts, 1, out=kwargs["out"]) if "out" in kwargs else counts


def _refuse_host_operands(operator: Any, args: tuple, kwargs: dict, operands: list) -> None:
    # A host scalar mixes with anything.
    pattern = tuple((is_in_host_memory(tensor), tensor.dim() > 0) for tensor in operands)
    if (True, True) not in pattern:
        return
    name = operator.overloadpacket.__name__
    if (operator, pattern) not in _mixes:
        # Fake tensors leave out this check of torch's: a host tensor takes only host indices.
        looks_up_on_host = name in capture.INDEXING and is_in_host_memory(args[0])
        _mixes[operator, pattern] = not looks_up_on_host and _may_mix(operator, args, kwargs)
    if not _mixes[operator, pattern]:
        raise RuntimeError(f"one tensor of {name} is on the GPU, but another {host_tensors.ADVICE}")


def _may_mix(operator: Any, args: tuple, kwargs: dict) -> bool:
    """Ask torch's fake tensors, which model its rules for devices, whether it takes these."""

    def fake(tensor: torch.Tensor) -> torch.Tensor:
        device = "cpu" if is_in_host_memory(tensor) else "cuda"
        return torch.ops.aten.empty(tensor.shape, dtype=tensor.dtype, device=device)

    try:
        with compat.FakeTensorMode():
            args, kwargs = pytree.tree_map_only(torch.Tensor, fake, (args, kwargs))
            operator(*args, **kwargs)
    except Exception as error:
        return "different devices" not in str(error) and "same device" not in str(error)
    return True


def _refuse_missing_kernel(operator: Any, first: torch.Tensor) -> None:
    name, dtype = operator.overloadpacket.__name__, str(first.dtype).removeprefix("torch.")
    if dtype in _dtypes_not_on_gpu().get(name.removesuffix("_"), ()):
        raise RuntimeError(f"torch has no GPU kernel of {name} for {dtype}. Convert the operands.")
    if not _has_gpu_kernel(operator):
        raise RuntimeError(f"torch has no GPU kernel of {name}")


@cache
def _dtypes_not_on_gpu() -> dict[str, list[str]]:
    return json.loads(GPU_DTYPES.read_text())


@cache
def _has_gpu_kernel(operator: Any) -> bool:
    """Whether torch's dispatcher has one. A build for the CPU alone cannot tell."""
    with suppress(RuntimeError):  # `prim` operators are not the dispatcher's
        if operator.namespace == "aten" and compat.has_computed_kernel("aten::mm", "CUDA"):
            return compat.has_computed_kernel(operator.name(), "CUDA")
    return True
