"""With no GPU, the operators that a CPU lacks, or for which it gives another result."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness.offtarget import compat
from harness.offtarget.torch import sums

_WIDE_FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def result_of(operator: Any, args: tuple, kwargs: dict) -> Any:
    """Run a call as a GPU does. None if a CPU's own result is the same."""
    stand_in = _STAND_INS.get(operator.overloadpacket.__name__.removesuffix("_"))
    return stand_in(operator, args, kwargs) if stand_in else None


def _stored(result: Tensor, kwargs: dict) -> Tensor:
    return torch.mul(result, 1, out=kwargs["out"]) if "out" in kwargs else result


def _integer_histogram(operator: Any, args: tuple, kwargs: dict) -> Tensor | None:
    """Count integers as only a GPU's `histc` can. The counts have the type of the values."""
    if args[0].is_floating_point():
        return None
    return _stored(torch.histc(args[0].double(), *args[1:]).long().to(args[0].dtype), kwargs)


def _saturated(operator: Any, args: tuple, kwargs: dict) -> Tensor | None:
    """Convert a float that is too large to the largest integer. A CPU gives the smallest."""
    is_a_copy = operator.overloadpacket.__name__ != "_to_copy"
    source, dtype = (args[1], args[0].dtype) if is_a_copy else (args[0], kwargs.get("dtype"))
    if dtype not in (torch.int32, torch.int64) or getattr(source, "dtype", 0) not in _WIDE_FLOATS:
        return None
    if source.layout != torch.strided:
        return None
    most = torch.iinfo(dtype).max
    too_large = source >= float(most + 1)
    return operator(*args, **kwargs).masked_fill_(too_large, most)


def _integer_quotient(operator: Any, args: tuple, kwargs: dict) -> Tensor | None:
    """Give garbage where integers are divided by zero, as a GPU does. A CPU raises."""
    if operator.overloadpacket.__name__.startswith("div") and not kwargs.get("rounding_mode"):
        return None
    dividend, divisor = args[:2]
    dtype = torch.result_type(dividend, divisor)
    if dtype.is_floating_point or dtype.is_complex or not torch.is_tensor(divisor):
        return None
    if not (is_zero := divisor == 0).any():
        return None
    result = operator(dividend, divisor.masked_fill(is_zero, 1), **kwargs)
    return result.masked_fill_(is_zero, torch.iinfo(result.dtype).max)


def _unsorted_top(operator: Any, args: tuple, kwargs: dict) -> tuple[Tensor, Tensor] | None:
    """Leave an unsorted `topk` in the order of its input. A CPU may sort it all the same."""
    given = compat.arguments_of(operator, args, kwargs)
    if given.get("sorted", True):
        return None
    axis, (values, indices) = given.get("dim", -1), operator(*args, **kwargs)
    order = indices.argsort(axis)
    return values.copy_(values.gather(axis, order)), indices.copy_(indices.gather(axis, order))


def _cudnn_convolution(operator: Any, args: tuple, kwargs: dict) -> Tensor | None:
    x, weight, padding, stride, dilation, groups, _, _, allows_tf32 = args
    # This is the form that a trace holds, in which the call itself says whether TF32 is allowed.
    shape = stride, padding, dilation, False, [0] * len(stride), groups
    call = x, weight, None, *shape, False, False, True, allows_tf32
    result = sums.result_of(compat.traced_convolution.default, call, {})
    return None if result is None else _stored(result, kwargs)


def _svd(operator: Any, args: tuple, kwargs: dict) -> Any:
    """Leave out the choice of cuSOLVER's method."""
    return operator(*args, **kwargs | {"driver": None}) if kwargs.get("driver") else None


def _lu_without_pivots(operator: Any, args: tuple, kwargs: dict) -> tuple[Tensor, ...] | None:
    if kwargs.get("pivot", True) or operator is not operator.overloadpacket.default:
        return None
    factors = args[0].mT.clone(memory_format=torch.contiguous_format).mT
    with sums.in_full_fp32():
        _factorise(factors)
    diagonal = factors.diagonal(0, -2, -1)
    pivots = torch.arange(1, diagonal.shape[-1] + 1, dtype=torch.int32).expand_as(diagonal).clone()
    if operator.overloadpacket.__name__ == "linalg_lu":
        return torch.lu_unpack(factors, pivots, unpack_pivots=False)
    is_zero = diagonal == 0
    return factors, pivots, (is_zero.any(-1) * (1 + is_zero.byte().argmax(-1))).int()


def _factorise(a: Tensor) -> None:
    """Overwrite matrices with L and U, one half of the columns after the other."""
    if not (half := min(a.shape[-2:]) // 2):
        a[..., 1:, :1] /= a[..., :1, :1].clone()
        return
    left, right = a[..., :half], a[..., half:]
    _factorise(left)
    right[..., :half, :] = torch.linalg.solve_triangular(
        left[..., :half, :], right[..., :half, :], upper=False, unitriangular=True
    )
    right[..., half:, :] -= left[..., half:, :] @ right[..., :half, :]
    _factorise(right[..., half:, :])


_STAND_INS: dict[str, Callable[[Any, tuple, dict], Any]] = {
    "histc": _integer_histogram,
    **dict.fromkeys(("_to_copy", "copy"), _saturated),
    **dict.fromkeys(("div", "floor_divide", "remainder", "fmod"), _integer_quotient),
    **dict.fromkeys(("linalg_lu", "linalg_lu_factor_ex"), _lu_without_pivots),
    "_linalg_svd": _svd,
    "topk": _unsorted_top,
    "cudnn_convolution": _cudnn_convolution,
}
