"""With no GPU, change torch's precision where a GPU does: under autocast, and in a division."""

from functools import cache, wraps
from typing import Any

import torch

from harness.offtarget import compat
from harness.offtarget.compat import pytree
from harness.offtarget.torch.host_tensors import is_in_host_memory

_HALVES = (torch.float16, torch.bfloat16)


def install() -> None:
    """Make a GPU's autocast hold for the CPU too. It stays on, since a tracer's tensors need it."""
    kind = torch.amp.autocast
    enter, leave = kind.__enter__, kind.__exit__

    @wraps(enter)
    def enter_on_both(self: Any) -> Any:
        if self.device == "cuda":
            self.on_cpu = torch.is_autocast_enabled("cpu"), torch.get_autocast_dtype("cpu")
        entered = enter(self)
        if self.device == "cuda":
            _set_on_cpu(torch.is_autocast_enabled("cuda"), torch.get_autocast_dtype("cuda"))
        return entered

    @wraps(leave)
    def leave_both(self: Any, *args: Any) -> Any:
        if self.device == "cuda":
            _set_on_cpu(*self.on_cpu)
        return leave(self, *args)

    compat.replace("lacks_autocast", lambda: False)
    kind.__enter__, kind.__exit__ = enter_on_both, leave_both  # type: ignore[method-assign]


def _set_on_cpu(is_enabled: bool, dtype: torch.dtype) -> None:
    torch.set_autocast_enabled("cpu", is_enabled)
    torch.set_autocast_dtype("cpu", dtype)


def autocast(name: str, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """Widen the operands of a call that autocast runs in fp32 on a GPU, and not so on a CPU."""
    if not (torch.is_autocast_enabled("cpu") and _only_gpu_autocasts(name)):
        return args, kwargs
    return pytree.tree_map_only(
        torch.Tensor, lambda x: x.float() if x.dtype in _HALVES else x, (args, kwargs)
    )


def quotient(operator: Any, args: tuple, kwargs: dict) -> torch.Tensor | None:
    """Divide by a number on the host as a GPU does, which multiplies by its reciprocal.

    The product can fall short of a whole quotient: 41 / 41 is then below 1.
    """
    name, rounding = operator.overloadpacket.__name__, kwargs.get("rounding_mode")
    if name not in ("div", "div_") or rounding == "floor":
        return None
    dividend, divisor = args
    is_number = isinstance(divisor, int | float) or (
        is_in_host_memory(divisor) and not divisor.dim()
    )
    if not (is_number and torch.is_tensor(dividend) and dividend.layout == torch.strided):
        return None
    dtype = torch.result_type(dividend, divisor)
    if dtype.is_complex or (rounding and not dtype.is_floating_point):
        return None
    dtype = dtype if dtype.is_floating_point else torch.get_default_dtype()
    reciprocal = torch.as_tensor(divisor, dtype=torch.float64).reciprocal().item()
    target = dividend if name == "div_" else kwargs.get("out")
    if not rounding:
        return torch.mul(dividend.to(dtype), reciprocal, out=target)
    whole = (dividend.to(dtype).to(torch.promote_types(dtype, torch.float32)) * reciprocal).trunc()
    return torch.mul(whole.to(dtype), 1, out=target)


@cache
def _only_gpu_autocasts(name: str) -> bool:
    def casts(key: str) -> bool:
        registered = compat.registrations_for(key)
        return any(entry.partition(".")[0] == f"aten::{name}" for entry in registered)

    return casts("AutocastCUDA") and not casts("AutocastCPU") and name not in _LOWERED_ON_GPU


_LOWERED_ON_GPU = ("mv", "addmv", "addr", "einsum", "chain_matmul", "linalg_multi_dot")
"""A GPU runs these in the low precision. A CPU leaves them as they are."""
