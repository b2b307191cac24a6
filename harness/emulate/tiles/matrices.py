"""`tl.dot` and `tl.dot_scaled`."""

from typing import Any

import numpy as np
import triton.language as tl

from harness.emulate.tiles.arithmetic import without_repeats
from harness.emulate.tiles.floats import Handle, decode, encode
from harness.emulate.tiles.internals import ir
from harness.mxfp4 import E2M1_VALUES

_CODES = np.array(E2M1_VALUES, np.float32)
_BYTES = np.arange(256)
# Both values of a byte in one word, so that one lookup decodes two.
_PAIRS = np.stack([_CODES[_BYTES & 15], _CODES[_BYTES >> 4]], axis=-1).view(np.uint64).ravel()
_SCALES = np.append(np.ldexp(1.0, _BYTES[:255] - 127), np.nan).astype(np.float32)
_SAFE_SCALES = range(127 - 48, 127 + 48)
"""Between these, neither a scaled fp4 value nor a product of two leaves fp32's range."""


def dot(a: Handle, b: Handle, total: Handle, precision: Any) -> Handle:
    if total.dtype.is_int():
        product = a.data.astype(np.float64) @ b.data.astype(np.float64)
        return Handle(product.astype(np.int64).astype(np.int32) + total.data, total.dtype)
    lhs, rhs = decode(a), decode(b)
    if precision == ir.INPUT_PRECISION.TF32 and a.dtype.is_fp32():
        lhs, rhs = ((x.view(np.uint32) & 0xFFFFE000).view(np.float32) for x in (lhs, rhs))
    product, start = _product(lhs, rhs), without_repeats(total.data)
    is_zero = start.size == 1 and not start.item() and len(total.data) <= len(product)
    return encode(product if is_zero else product + decode(total), total.dtype)


def dot_scaled(
    lhs: tuple[Handle, Handle | None, bool],
    rhs: tuple[Handle, Handle | None, bool],
    total: Handle,
) -> Handle:
    """Multiply two sides, each its values, its scales and whether fp4 pairs lie along K."""
    (a, a_scales, a_along_k), (b, b_scales, b_along_k) = lhs, rhs
    b = Handle(b.data.swapaxes(-1, -2), b.dtype)
    wide = not all(map(_stays_in_range, (a_scales, b_scales)))
    rows = _scaled(_unpack(a, a_along_k), a_scales, wide)
    columns = _scaled(_unpack(b, b_along_k), b_scales, wide)
    return encode(_product(rows, columns.swapaxes(-1, -2)) + decode(total), tl.float32)


def _product(lhs: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    """Multiply, after copying a broadcast matrix: numpy would leave BLAS for a slow loop."""
    lhs, rhs = (x if all(x.strides) else x.copy() for x in (lhs, rhs))
    return lhs @ rhs


def _stays_in_range(scales: Handle | None) -> bool:
    if scales is None or scales.dtype.is_floating():
        return True
    exponents = scales.data.view(np.uint8)
    return int(exponents.min()) in _SAFE_SCALES and int(exponents.max()) in _SAFE_SCALES


def _unpack(matrix: Handle, along_k: bool) -> np.ndarray:
    """[rows, K] in fp32. Only fp4 arrives as an integer type, with its first value low."""
    if matrix.dtype.is_floating():
        return decode(matrix)
    codes = matrix.data.view(np.uint8)
    if along_k:
        return _PAIRS.take(codes).view(np.float32)
    return _PAIRS.take(codes.swapaxes(-1, -2)).view(np.float32).swapaxes(-1, -2)


def _scaled(values: np.ndarray, scales: Handle | None, wide: bool) -> np.ndarray:
    if wide:
        values = values.astype(np.float64)
    if scales is None:
        return values
    factors = decode(scales) if scales.dtype.is_floating() else _SCALES[scales.data.view(np.uint8)]
    return (values.reshape(*factors.shape, -1) * factors[..., None]).reshape(values.shape)
