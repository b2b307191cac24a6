"""Stand in for `torch.FloatTensor` and its kin, whose constructors no hook can reach.

With no GPU, this also makes `torch.cuda.FloatTensor` work, and `x.type` with it.
"""

import pkgutil
from types import ModuleType
from typing import Any

import torch

from harness.offtarget.torch import poison
from harness.offtarget.torch.host_tensors import is_on_host

_NAMES = ("Double", "Float", "Half", "BFloat16", "Long", "Int", "Short", "Char", "Byte", "Bool")
_DTYPES = {f"{name}Tensor": getattr(torch, f"{name}Tensor").dtype for name in _NAMES}


class _TensorType(type):
    """Has the names of torch's own, by which Dynamo and `x.type` know such a class."""

    def __init_subclass__(cls) -> None:
        cls.__module__, cls.__qualname__ = "torch", "tensortype"

    @classmethod
    def replace(cls, module: ModuleType, name: str, **members: Any) -> None:
        members |= {"__module__": module.__name__, "__qualname__": name}
        setattr(module, name, cls(f"{module.__name__}.{name}", (), members))

    @property
    def __name__(cls) -> str:  # type: ignore[override]
        return cls.__qualname__


class _PoisoningType(_TensorType):
    real: Any

    @poison.poisoning_if_sized
    def __call__(cls, *args: Any, **kwargs: Any) -> torch.Tensor:
        return cls.real(*args, **kwargs)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.real)

    def __getattr__(cls, name: str) -> Any:
        return getattr(cls.real, name)


class _GpuType(_TensorType):
    dtype: torch.dtype

    def __call__(cls, *args: Any, device: Any = None, **kwargs: Any) -> torch.Tensor:
        return torch.zeros(0, dtype=cls.dtype).new(*args, **kwargs).cuda()

    def __instancecheck__(cls, value: Any) -> bool:
        return torch.is_tensor(value) and value.dtype == cls.dtype and not is_on_host(value)


def install_poison() -> None:
    for module in (torch, torch.cuda):
        for name in _DTYPES:
            _PoisoningType.replace(module, name, real=getattr(module, name))
    set_default = torch.set_default_tensor_type

    def set_real_default(t: Any) -> None:
        kind = pkgutil.resolve_name(t) if isinstance(t, str) else t
        set_default(getattr(kind, "real", kind))

    torch.set_default_tensor_type = set_real_default


def install() -> None:
    for name, dtype in _DTYPES.items():
        _GpuType.replace(torch.cuda, name, dtype=dtype)
    set_default = torch.set_default_tensor_type

    def set_default_on_gpu(kind: Any) -> None:
        if not (move := move_for(kind)):
            set_default(kind)
            return
        torch.set_default_dtype(move["dtype"])
        torch.set_default_device("cuda" if move["device"] == "cuda" else None)

    torch.set_default_tensor_type = set_default_on_gpu


def name_of(tensor: torch.Tensor) -> str:
    """Return what `tensor.type()` would on the board."""
    name = tensor.type()
    return name if is_on_host(tensor) else name.replace("torch.", "torch.cuda.")


def move_for(kind: Any) -> dict[str, Any] | None:
    """Return the arguments of `to` that do what `type(kind)` does. None for a plain dtype."""
    name = f"{kind.__module__}.{kind.__name__}" if isinstance(kind, type) else str(kind)
    if not (dtype := _DTYPES.get(name.rpartition(".")[2])):
        return None
    return {"device": "cuda" if ".cuda." in name else "cpu", "dtype": dtype}
