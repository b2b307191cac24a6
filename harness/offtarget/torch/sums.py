"""With no GPU, torch's products and long sums, in the precision that a GPU gives them."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import lru_cache
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from harness import trace
from harness.offtarget import compat, devices

# By operator, which of its arguments are multiplied.
_PRODUCTS = dict.fromkeys(("mm", "bmm"), (0, 1)) | dict.fromkeys(
    ("addmm", "baddbmm", "addbmm", "_addmm_activation"), (1, 2)
)
_VECTOR_PRODUCTS = {"dot": (0, 1), "vdot": (0, 1), "mv": (0, 1), "addmv": (1, 2)}
_REDUCTIONS = ("linalg_vector_norm", "norm", "dist", "_softmax", "_log_softmax")
_CONVOLUTIONS = ("convolution", "_convolution")
_ALL = {*_PRODUCTS, *_VECTOR_PRODUCTS, *_REDUCTIONS, *_CONVOLUTIONS}
_HALVES = (torch.float16, torch.bfloat16)
_LONG = 4096
_TERMS_PER_RESULT = 16
"""A GPU spreads a sum over its threads if it has this many times more terms than there are sums."""
_TF32_DROPPED_BITS = 13
_MMA_DEPTH = 16
"""How many fp16 products a tensor core adds before it rounds."""


class Flags(NamedTuple):
    """torch's settings that choose a kernel of cuBLAS or cuDNN."""

    tf32_products: bool
    tf32_convolutions: bool
    fp16_sums: bool


_captured_flags: Flags | None = None


def flags() -> Flags:
    backends: Any = torch.backends
    # Without cuDNN, torch makes a convolution a product.
    convolver = backends.cudnn.conv if backends.cudnn.enabled else backends.cuda.matmul
    return _captured_flags or Flags(
        backends.cuda.matmul.fp32_precision == "tf32",
        convolver.fp32_precision == "tf32",
        backends.cuda.matmul.allow_fp16_accumulation,
    )


@contextmanager
def with_flags(captured: Flags) -> Iterator[None]:
    """For a replay, whose kernels were chosen at the capture."""
    global _captured_flags
    _captured_flags = captured
    try:
        yield
    finally:
        _captured_flags = None


def result_of(operator: Any, args: tuple, kwargs: dict) -> Tensor | None:
    """Run a product, a convolution or a reduction. None for any other call."""
    name = operator.overloadpacket.__name__.removesuffix("_")
    if name not in _ALL:
        return None
    trace.current.summed_in_own_order = True
    if operator.name().partition(".")[2].startswith("dtype") and name in _PRODUCTS:
        return _with_out_dtype(name, operator, args, kwargs)
    operands = [arg for arg in args if isinstance(arg, Tensor)]
    dtype = operands[0].dtype
    if any(x.dtype != dtype or x.layout != torch.strided for x in operands):
        return None
    if dtype == torch.float16 and _accumulates_in_fp16(name, args):
        return _stored(_fp16_product(name, args, kwargs), operator, args, kwargs)
    args_given, args = args, _with_tf32_factors(name, args)
    if dtype in (torch.float32, *_HALVES) and _is_long_sum(name, operator, args, kwargs):
        wide = torch.float64
    elif dtype in _HALVES and name in (*_PRODUCTS, "convolution"):
        wide = torch.float32  # Most CPUs would take a hundred times as long in 16 bits.
    else:
        with in_full_fp32():
            return operator(*args, **kwargs)
    given = (arg for arg in (*args, *kwargs.values()) if isinstance(arg, torch.dtype))
    widened = [x.to(wide) if torch.is_tensor(x) else x for x in args if type(x) is not torch.dtype]
    options = {key: value for key, value in kwargs.items() if key not in ("out", "dtype")}
    with in_full_fp32():
        result = getattr(torch.ops.aten, name)(*widened, **options)
    return _stored(result.to(next(given, dtype)), operator, args_given, kwargs)


def _with_out_dtype(name: str, operator: Any, args: tuple, kwargs: dict) -> Tensor:
    """Run a product of 16-bit floats that gives fp32, which torch has only for a GPU."""
    *operands, wanted = args
    given = operands[-1].dtype
    if operands[-2].dtype != given or wanted not in (given, *[torch.float32] * (given in _HALVES)):
        raise RuntimeError(f"{name} of {given} and {operands[-2].dtype} cannot give {wanted}")
    options = {key: value for key, value in kwargs.items() if key != "out"}
    plain, factors = getattr(torch.ops.aten, name).default, [x.to(wanted) for x in operands]
    result = result_of(plain, tuple(factors), options) if wanted == given else None
    with in_full_fp32():
        result = plain(*factors, **options) if result is None else result
    return _stored(result, operator, args, kwargs)


def _stored(result: Tensor, operator: Any, args: tuple, kwargs: dict) -> Tensor:
    """Put a result where the call wants it, if it works in place or has an `out`."""
    name = operator.overloadpacket.__name__
    target = args[0] if name.endswith("_") else kwargs.get("out")
    if target is not None and target.dtype != result.dtype:
        raise RuntimeError(f"{name} gives {result.dtype}, but its `out` is {target.dtype}")
    return result if target is None else torch.mul(result, 1, out=target)


def in_full_fp32() -> AbstractContextManager:
    """Keep a CPU from rounding to bf16, as some do after `set_float32_matmul_precision`."""
    mkldnn: Any = torch.backends.mkldnn
    if {mkldnn.matmul.fp32_precision, mkldnn.conv.fp32_precision} <= {"none", "ieee"}:
        return nullcontext()
    return mkldnn.flags(enabled=False, allow_tf32=None, fp32_precision=None)


def _is_long_sum(name: str, operator: Any, args: tuple, kwargs: dict) -> bool:
    """Whether a GPU adds in a tree, while a CPU adds in turn and loses far more to rounding."""
    if name in _CONVOLUTIONS:
        return False
    if name in _REDUCTIONS:
        shape = args[0].shape or (1,)
        axes = compat.arguments_of(operator, args, kwargs).get("dim")
        axes = [axes] if isinstance(axes, int) else axes or range(len(shape))
        terms = math.prod(shape[axis % len(shape)] for axis in axes)
        return terms >= max(_LONG, _TERMS_PER_RESULT * args[0].numel() // max(terms, 1))
    a, b = (args[index] for index in (_PRODUCTS | _VECTOR_PRODUCTS)[name])
    results = math.prod(a.shape[-2:-1]) * math.prod(b.shape[1:][-1:])
    return math.prod(a.shape[-1:]) >= max(_LONG, _TERMS_PER_RESULT * results)


def _uses_tensor_cores(name: str, args: tuple) -> bool:
    """Whether it is a product of matrices. cuBLAS multiplies by a vector without them."""
    if name not in _PRODUCTS:
        return False
    a, b = (args[index] for index in _PRODUCTS[name])
    return a.dim() > 1 and b.dim() > 1 and 1 not in (a.shape[-2], b.shape[-1])


def _accumulates_in_fp16(name: str, args: tuple) -> bool:
    is_asked = flags().fp16_sums
    is_plain = name in ("mm", "bmm", "addmm", "baddbmm")
    return (
        is_asked
        and is_plain
        and devices.target().vendor == "nvidia"
        and _uses_tensor_cores(name, args)
    )


def _fp16_product(name: str, args: tuple, kwargs: dict) -> Tensor:
    a, b = (args[index].float() for index in _PRODUCTS[name])
    if a.shape[-1] != b.shape[-2]:
        raise RuntimeError(f"{name} cannot multiply {list(a.shape)} by {list(b.shape)}")
    total = summed_in_fp16(a, b)
    total, beta = total * kwargs.get("alpha", 1), kwargs.get("beta", 1)
    return total.add(args[0], alpha=beta) if "add" in name and beta else total


def summed_in_fp16(a: Tensor, b: Tensor) -> Tensor:
    """Multiply fp32 matrices, and round the sum to fp16 after each step of a tensor core."""
    total = a.new_zeros((), dtype=torch.float16)
    with in_full_fp32():
        for left, right in zip(a.split(_MMA_DEPTH, -1), b.split(_MMA_DEPTH, -2), strict=True):
            total = (left @ right).add_(total).half()
    return total


def cublas_has_tf32() -> bool:
    return devices.target().has_tf32 and not _is_overridden("cuBLAS")


def _with_tf32_factors(name: str, args: tuple) -> tuple:
    """Return the arguments, with the factors rounded to TF32 if the GPU would use that."""
    if name in _PRODUCTS and not _is_overridden("cuBLAS"):
        factors = _PRODUCTS[name]
        rounds = flags().tf32_products and _uses_tensor_cores(name, args)
    elif name in _CONVOLUTIONS and not _is_overridden("cuDNN"):
        is_traced = name == "_convolution"  # A trace holds the flags as they were.
        is_allowed = all(args[11:13]) if is_traced else flags().tf32_convolutions
        # torch has a kernel of its own for a depthwise convolution.
        factors, rounds = (0, 1), is_allowed and (args[8] == 1 or args[1].shape[1] > 1)
    else:
        return args
    is_single = args[factors[0]].dtype in (torch.float32, torch.complex64)
    if not (rounds and devices.target().has_tf32 and is_single):
        return args
    trace.current.used_tf32 = True
    return tuple(in_tf32(x) if index in factors else x for index, x in enumerate(args))


def _is_overridden(library: str) -> bool:
    """Whether NVIDIA's variable turns TF32 off. A library reads it once, when it is first used."""
    return _override_at_first_use(library, sys.modules.get("submission"))


@lru_cache(maxsize=2)
def _override_at_first_use(library: str, submission: ModuleType | None) -> bool:
    return os.environ.get("NVIDIA_TF32_OVERRIDE") == "0"


def in_tf32(tensor: Tensor) -> Tensor:
    """Round to 10 bits of fraction, with ties away from zero as the GPU's conversion does."""
    if tensor.is_complex():
        values = tensor.resolve_conj()
        return torch.complex(in_tf32(values.real), in_tf32(values.imag))
    bits = tensor.view(torch.int32) + (1 << _TF32_DROPPED_BITS - 1)
    rounded = bits.bitwise_and_(-(1 << _TF32_DROPPED_BITS)).view(torch.float32)
    # Only a NaN can be spoilt by that, and a sum finds one in a fraction of the time.
    return torch.where(tensor.isnan(), tensor, rounded) if tensor.sum().isnan() else rounded
