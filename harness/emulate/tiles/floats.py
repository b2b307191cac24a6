"""Triton's float types in numpy. bf16 and fp8 are stored as their bits."""

from functools import cache

import numpy as np
import torch
import triton.language as tl
from triton.runtime.interpreter import TensorHandle

STORAGE: dict[str, type] = {
    "int1": np.bool_,
    **{f"{sign}int{n}": getattr(np, f"int{n}") for sign in ("", "u") for n in (8, 16, 32, 64)},
    **{f"fp{n}": getattr(np, f"float{n}") for n in (16, 32, 64)},
    "bf16": np.uint16,
    **{name: np.uint8 for name in tl.dtype.FP_TYPES if name.startswith("fp8")},
}
"""Integers have no sign of their own, as in LLVM: each operation says how it reads them."""
_FEWEST_FOR_TORCH, _ON_ONE_THREAD = 2048, 32768


class Handle(TensorHandle):
    """A value. Triton's own class checks each new one, which costs as much as a step."""

    is_constant = False
    """The compiler knows it."""

    def __init__(self, data: np.ndarray, dtype: tl.dtype) -> None:
        self.data, self.dtype = data, dtype


def storage_of(dtype: tl.dtype) -> type:
    """Return the numpy type that holds a Triton type. A pointer is an int64."""
    return STORAGE.get(dtype.name, np.int64)


def decode(handle: Handle) -> np.ndarray:
    """The values as fp32, or as fp64 if that is what they are."""
    name = handle.dtype.name
    if name == "bf16":
        return np.left_shift(handle.data, 16, dtype=np.uint32).view(np.float32)
    if name.startswith("fp8"):
        return _fp8_values(name)[handle.data]
    return _converted(handle.data, np.float32) if name == "fp16" else handle.data


def encode(values: np.ndarray, dtype: tl.dtype, toward_zero: bool = False) -> Handle:
    """Round to the nearest value of `dtype`, with ties to even."""
    if dtype.name.startswith("fp8"):
        return Handle(_to_fp8(values, dtype.name, toward_zero), dtype)
    if dtype.name == "bf16":
        bits = values.astype(np.float32, copy=False).view(np.uint32)
        high = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
        rounded = Handle(np.where(np.isnan(values), 0x7FFF, high).astype(np.uint16), dtype)
    elif dtype.name == "fp16" and values.dtype == np.float32:
        rounded = Handle(_converted(values, np.float16), dtype)
    else:
        rounded = Handle(values.astype(STORAGE[dtype.name], copy=False), dtype)
    if toward_zero:
        bits = rounded.data.view(f"u{rounded.data.itemsize}")
        too_far = np.abs(decode(rounded)) > np.abs(values)
        return Handle((bits - too_far).view(rounded.data.dtype), dtype)
    return rounded


def _converted(values: np.ndarray, wanted: type) -> np.ndarray:
    """Convert between fp16 and fp32. torch has the processor do it, twenty times as fast."""
    if values.size < _FEWEST_FOR_TORCH:
        return values.astype(wanted)
    result: np.ndarray = np.empty(values.shape, wanted)
    source, target = np.require(values, requirements=["C", "W", "A"]).ravel(), result.ravel()
    # torch would share a long copy among threads, whose spinning counts as the launch's time.
    step = _ON_ONE_THREAD if torch.get_num_threads() > 1 else values.size
    for start in range(0, values.size, step):
        old, new = (torch.asarray(x[start : start + step], device="cpu") for x in (source, target))
        new.copy_(old)
    return result


@cache
def _fp8_values(name: str) -> np.ndarray:
    dtype, codes = tl.dtype(name), np.arange(256)
    exponent, fraction = np.divmod(codes & 127, 1 << dtype.fp_mantissa_width)
    significand = (exponent > 0) + fraction / (1 << dtype.fp_mantissa_width)
    values = np.ldexp(significand, np.maximum(exponent, 1) - dtype.exponent_bias)
    if name == "fp8e5":
        values[exponent == 31] = [np.inf, np.nan, np.nan, np.nan] * 2
    elif name == "fp8e4nv":
        values[[127, 255]] = np.nan
    elif name != "fp8e4b15":
        values[128] = np.nan
    return np.where(codes < 128, values, -values).astype(np.float32)


def _to_fp8(values: np.ndarray, name: str, toward_zero: bool) -> np.ndarray:
    """Round to fp8 codes, saturating at the largest finite value as both vendors do."""
    table = _fp8_values(name)
    steps = table[:128][np.isfinite(table[:128])]
    magnitudes = np.abs(values)
    if toward_zero:
        codes = np.searchsorted(steps, magnitudes, side="right") - 1
    else:
        midpoints = (steps[:-1] + steps[1:]) / 2
        down, up = (np.searchsorted(midpoints, magnitudes, side) for side in ("left", "right"))
        codes = np.where(down % 2 == 0, down, up)
    has_negative_zero = table[128] == 0
    negative = np.signbit(values) & ((codes > 0) | has_negative_zero)
    nan = 127 if has_negative_zero else 128
    return np.where(np.isnan(values), nan, codes | (negative << 7)).astype(np.uint8)
