"""What this process has used of torch so far, which decides how a capture goes."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import torch

from harness.emulate.threads.device import DEVICE

_PRODUCTS = ("mm", "bmm", "addmm", "baddbmm", "addbmm", "mv", "addmv", "dot", "_scaled_mm")
_MAY_MAKE_THE_HANDLE = ("linalg_", "_linalg_", "geqrf", "ormqr", "cholesky", "triangular_solve")


@dataclass
class _Used:
    cublas: bool = False
    default_generator: bool = False
    device_scalars: bool = False
    """The file has set torch's handle to that pointer mode, and torch never sets it back."""


used = _Used()


def note(operator: Any, kwargs: dict) -> None:
    name = _name_of(operator)
    if name in _PRODUCTS:
        need_cublas()
    if used.device_scalars and name in ("mm", "bmm", "baddbmm"):
        raise RuntimeError(
            "CUDA error: an illegal memory access was encountered. torch's handle of cuBLAS was"
            " left in CUBLAS_POINTER_MODE_DEVICE."
        )
    used.cublas |= name.startswith(_MAY_MAKE_THE_HANDLE) and "norm" not in name
    used.default_generator |= draws(operator) and kwargs.get("generator") is None


def need_cublas() -> None:
    """Make torch's handle, unless it has one. That allocates, so no capture allows it."""
    if not used.cublas:
        DEVICE.captures.allow_unsafe_call("the first use of cuBLAS. Run the work once before")
    used.cublas = True


@cache
def _name_of(operator: Any) -> str:
    return operator.overloadpacket.__name__.removesuffix("_")


@cache
def draws(operator: Any) -> bool:
    return torch.Tag.nondeterministic_seeded in operator.tags
