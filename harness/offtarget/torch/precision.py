"""With no GPU, lower torch's precision wherever a GPU would: for TF32, and under autocast."""

from functools import cache, wraps
from typing import Any

import torch

from harness import trace
from harness.offtarget import compat, devices
from harness.offtarget.callers import Caller, who_asks
from harness.offtarget.compat import pytree

# By operator, which of its arguments are multiplied.
_PRODUCTS = dict.fromkeys(("mm", "bmm"), (0, 1)) | dict.fromkeys(
    ("addmm", "baddbmm", "addbmm", "_addmm_activation"), (1, 2)
)
_DROPPED_BITS = 13
_HALVES = (torch.float16, torch.bfloat16)


def install() -> None:
    begin = torch.amp.autocast.__init__

    @wraps(begin)  # Dynamo reads its signature.
    def begin_on_cpu(self: Any, device_type: str, dtype: Any = None, *args: Any, **kw: Any) -> None:
        if device_type == "cuda" and who_asks(through_torch=True) is not Caller.KETTLE:
            device_type, dtype = "cpu", dtype or torch.get_autocast_dtype("cuda")
        begin(self, device_type, dtype, *args, **kw)

    torch.amp.autocast.__init__ = begin_on_cpu  # type: ignore[method-assign]


def autocast(name: str, args: tuple, kwargs: dict) -> tuple[tuple, dict]:
    """Widen the operands of a call that autocast runs in fp32 on a GPU, and not so on a CPU."""
    if not (torch.is_autocast_enabled("cpu") and _only_gpu_autocasts(name)):
        return args, kwargs
    return pytree.tree_map_only(
        torch.Tensor, lambda x: x.float() if x.dtype in _HALVES else x, (args, kwargs)
    )


def half_product(operator: Any, args: tuple, kwargs: dict) -> torch.Tensor | None:
    """Multiply fp16 or bf16 as a GPU does: in fp32, and rounded once. None for any other call.

    Most CPUs have no such instructions, and would take a hundred times as long.
    """
    name = operator.overloadpacket.__name__
    if name.removesuffix("_") not in (*_PRODUCTS, "convolution"):
        return None
    operands = [arg for arg in args if isinstance(arg, torch.Tensor)]
    if {x.dtype for x in operands} not in ({torch.float16}, {torch.bfloat16}):
        return None
    dtype = next((arg for arg in args if isinstance(arg, torch.dtype)), operands[0].dtype)
    wide = [x.float() if torch.is_tensor(x) else x for x in args if not isinstance(x, torch.dtype)]
    options = {key: value for key, value in kwargs.items() if key != "out"}
    result = getattr(torch.ops.aten, name.removesuffix("_"))(*wide, **options).to(dtype)
    target = args[0] if name.endswith("_") else kwargs.get("out")
    if target is not None and target.dtype != dtype:
        raise RuntimeError(f"{name} gives {dtype}, but its `out` is {target.dtype}")
    return result if target is None else torch.mul(result, 1, out=target)


def in_tf32(operator: Any, args: tuple) -> tuple:
    """Return the arguments, with the factors rounded to TF32 if the GPU would use that."""
    name, backends = operator.overloadpacket.__name__.removesuffix("_"), torch.backends
    if name in _PRODUCTS and _allows_tf32(backends.cuda.matmul):
        factors = _PRODUCTS[name]
        # cuBLAS multiplies a matrix by a vector without its tensor cores.
        rounds = 1 not in (args[factors[0]].shape[-2], args[factors[1]].shape[-1])
    elif name == "_convolution":  # in a trace, which holds the flags as they were
        factors, rounds = (0, 1), all(args[11:13]) and (args[8] == 1 or args[1].shape[1] > 1)
    elif name == "convolution" and backends.cudnn.enabled and _allows_tf32(backends.cudnn.conv):  # type: ignore[attr-defined]
        # torch has a kernel of its own for a depthwise convolution.
        factors, rounds = (0, 1), args[-1] == 1 or args[1].shape[1] > 1
    else:
        return args
    is_single = args[factors[0]].dtype in (torch.float32, torch.complex64)
    if not (rounds and devices.target().has_tf32 and is_single):
        return args
    trace.current.used_tf32 = True
    return tuple(_rounded(x) if index in factors else x for index, x in enumerate(args))


def _allows_tf32(flags: Any) -> bool:
    return flags.fp32_precision == "tf32"


def _rounded(tensor: torch.Tensor) -> torch.Tensor:
    """Round to 10 bits of fraction, with ties away from zero as the GPU's conversion does."""
    if tensor.is_complex():
        values = tensor.resolve_conj()
        return torch.complex(_rounded(values.real), _rounded(values.imag))
    bits = tensor.view(torch.int32) + (1 << _DROPPED_BITS - 1) & -(1 << _DROPPED_BITS)
    return torch.where(tensor.isfinite(), bits.view(torch.float32), tensor)


@cache
def _only_gpu_autocasts(name: str) -> bool:
    def casts(key: str) -> bool:
        registered = compat.registrations_for(key)
        return any(entry.partition(".")[0] == f"aten::{name}" for entry in registered)

    return casts("AutocastCUDA") and not casts("AutocastCPU") and name not in _LOWERED_ON_GPU


_LOWERED_ON_GPU = ("mv", "addmv", "addr", "einsum", "chain_matmul", "linalg_multi_dot")
"""A GPU runs these in the low precision. A CPU leaves them as they are."""
