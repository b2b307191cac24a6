"""List the work that a submission's own lines give to torch."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn.parameter import is_lazy
from torch.overrides import TorchFunctionMode

from harness.evaluate.records import TorchCall
from harness.offtarget.callers import Caller, passes_calls_on, who_asks
from harness.offtarget.compat import DisableTorchFunction, has_storage, storage_id
from harness.offtarget.torch.host_tensors import leaves_of
from harness.trace import Argument, TensorType

passes_calls_on(__file__)

_COPIES = ("copy", "to", "cuda")


class TorchCalls(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.calls: list[TorchCall] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        name = getattr(func, "__name__", "")
        is_own = name != "__get__" and who_asks(through_torch=True) is Caller.SUBMISSION
        if is_own and _did_work(name, result, args, kwargs or {}):
            arguments = tuple(map(_describe, leaves_of((args, kwargs or {}))))
            name = name.strip("_")
            is_non_blocking = name in _COPIES and any(x is True for x in arguments)
            self.calls.append(TorchCall(name, arguments, blas_flags(), is_non_blocking))
        return result


def blas_flags() -> tuple[str, ...]:
    """Return the settings that choose how cuBLAS sums 16-bit floats, first whether in fp16."""
    cuda = torch.backends.cuda
    flags = cuda.matmul.allow_fp16_accumulation, cuda.matmul.allow_fp16_reduced_precision_reduction
    return tuple(map(str, (*flags, cuda.preferred_blas_library())))


def _did_work(name: str, result: Any, args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether a call launches anything. Views and bare allocations do not."""
    in_place = name.endswith("_") and not name.endswith("__")
    if in_place or name == "__setitem__" or name.startswith("__i") or "out" in kwargs:
        return True
    given = {_memory(leaf) for leaf in leaves_of((args, kwargs)) if torch.is_tensor(leaf)}
    made = {_memory(leaf) for leaf in leaves_of(result) if torch.is_tensor(leaf)}
    return "empty" not in name and bool(made - given)


def _memory(tensor: torch.Tensor) -> int:
    with DisableTorchFunction():  # a lazy module's parameter refuses to be asked
        return storage_id(tensor) if has_storage(tensor) else id(tensor)


def _describe(value: Any) -> Argument:
    if isinstance(value, torch.Tensor) and not (is_lazy(value) or value.is_nested):
        return TensorType.of(value)
    if type(value) in (bool, int, str):
        return value
    plain = float | slice | torch.dtype | torch.device
    return str(value) if value is None or isinstance(value, plain) else type(value).__name__
