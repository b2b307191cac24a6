"""With no GPU, change torch's precision where a GPU does: under autocast, and in a division."""

from contextlib import AbstractContextManager, nullcontext
from functools import cache, wraps
from typing import Any

import torch

from harness.offtarget import compat
from harness.offtarget.compat import pytree
from harness.offtarget.torch.host_tensors import Place, is_in_host_memory, tensors_in

_HALVES = (torch.float16, torch.bfloat16)
# Of the operators that only a GPU casts, all others go to fp32.
_LOWERED_ON_GPU = (
    "mv",
    "addmv",
    "addr",
    "einsum",
    "chain_matmul",
    "linalg_multi_dot",
    "cudnn_convolution",
)
_WIDEST_ON_GPU = (
    *("addcdiv", "addcmul", "atan2", "bilinear", "cross", "dot", "vdot", "index_put"),
    *("scatter_add", "tensordot"),
)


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
    """Cast the operands of a call that only a GPU's autocast would."""
    if not (torch.is_autocast_enabled("cpu") and _autocast_on(name) == {"CUDA"}) or "out" in kwargs:
        return args, kwargs
    dtypes = {x.dtype for x in tensors_in((args, kwargs))}
    if name in _WIDEST_ON_GPU and torch.float32 not in dtypes:
        return args, kwargs
    dtype = torch.get_autocast_dtype("cpu") if name in _LOWERED_ON_GPU else torch.float32
    return pytree.tree_map_only(
        torch.Tensor,
        lambda x: x.to(dtype) if x.dtype in (torch.float32, *_HALVES) else x,
        (args, kwargs),
    )


def without_cpus_autocast(name: str, place: Place | None) -> AbstractContextManager:
    """Return a context for a call, in which a CPU casts nothing that a GPU's autocast would not."""
    is_spared = torch.is_autocast_enabled("cuda") and (
        place == "host" or _autocast_on(name) == {"CPU"}
    )
    return compat.DisableAutocast() if is_spared else nullcontext()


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
def _autocast_on(name: str) -> set[str]:
    """Return the kinds of device whose autocast has a rule for an operator."""
    return {
        kind
        for kind in ("CPU", "CUDA")
        for entry in compat.registrations_for(f"Autocast{kind}")
        if entry.partition(".")[0] == f"aten::{name}"
    }
