"""The tensor cores' arithmetic on numpy's arrays. It mirrors engine/tensor_arithmetic.h."""

from ctypes import Structure, byref, c_bool, c_uint32, c_void_p
from dataclasses import dataclass
from enum import IntEnum
from itertools import product

import numpy as np

from harness.emulate.threads import engine

Element = IntEnum(
    "Element",
    "F16 BF16 TF32 E4M3 E5M2 E2M3 E3M2 E2M1 E2M1_PAIRS S8 U8 F32 S32 UE4M3 UE8M0",
    start=0,
)
TensorCore = IntEnum("TensorCore", "AMPERE ADA HOPPER BLACKWELL", start=0)
_TILE = 256


class _Factor(Structure):
    _fields_ = (
        *(("type", c_uint32), ("rows", c_void_p), ("stride", c_uint32)),
        *(("scales", c_void_p), ("scale_stride", c_uint32), ("is_negated", c_bool)),
    )


class _MatrixProduct(Structure):
    _fields_ = (
        *((name, c_uint32) for name in ("core", "m", "n", "k")),
        *(("a", _Factor), ("b", _Factor), ("d_type", c_uint32), ("d", c_void_p)),
        *(("d_stride", c_uint32), ("accumulates", c_bool), ("saturates", c_bool)),
        *(("scale_type", c_uint32), ("scale_block", c_uint32)),
    )


@dataclass(frozen=True)
class Factor:
    """A or B, with k along its rows, which must be contiguous. It has a multiple of eight rows."""

    type: Element
    rows: np.ndarray
    scales: np.ndarray | None = None

    def from_row(self, row: int) -> _Factor:
        factor = _Factor(self.type, self.rows[row:].ctypes.data, self.rows.strides[0])
        if self.scales is not None:
            factor.scales, factor.scale_stride = (
                self.scales[row:].ctypes.data,
                self.scales.strides[0],
            )
        return factor


def add_product(
    core: TensorCore,
    a: Factor,
    b: Factor,
    sums: np.ndarray,
    scale_type: Element = Element.UE8M0,
) -> None:
    """Add the product to `sums`, which are fp32, in steps along k."""
    (m, n), k = sums.shape, a.rows.shape[1] * (2 if a.type is Element.E2M1_PAIRS else 1)
    block = 0 if a.scales is None else k // a.scales.shape[1]
    for row, column in product(range(0, m, _TILE), range(0, n, _TILE)):
        tile = sums[row : row + _TILE, column : column + _TILE]
        factors = a.from_row(row), b.from_row(column)
        place = tile.ctypes.data, tile.strides[0] // 4
        work = _MatrixProduct(core, *tile.shape, k, *factors, Element.F32, *place, True, False)
        work.scale_type, work.scale_block = scale_type, block
        engine.library().kettle_multiply(byref(work))
