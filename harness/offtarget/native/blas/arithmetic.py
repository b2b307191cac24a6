"""What cuBLAS's compute types mean: which operands each takes, and how it rounds."""

from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor, bfloat16, float16, float32, float64, int8, int32

from harness import trace
from harness.offtarget.native.blas.operands import DATA_TYPES, Blas, require
from harness.offtarget.torch import sums


class Compute(IntEnum):
    """`cublasComputeType_t`"""

    F16 = 64
    F16_PEDANTIC = 65
    F32 = 68
    F32_PEDANTIC = 69
    F64 = 70
    F64_PEDANTIC = 71
    I32 = 72
    I32_PEDANTIC = 73
    FAST_F16 = 74
    FAST_BF16 = 75
    FAST_TF32 = 77
    EMULATED_F32 = 78
    EMULATED_F64 = 79


PLAIN = {float16: Compute.F16, float32: Compute.F32, float64: Compute.F64, int32: Compute.I32}
"""For each type of sum, the compute type that takes no short cut."""
_BY_DATA_TYPE = {number: PLAIN[kind] for number, kind in DATA_TYPES.items() if kind in PLAIN}
"""Older code names the type of the sums instead."""
FAST = (Compute.FAST_F16, Compute.FAST_BF16, Compute.FAST_TF32)
"""These let cuBLAS narrow fp32 factors. An H100 takes TF32 for all three."""
_SUMS = dict.fromkeys((64, 65), float16) | dict.fromkeys((70, 71, 79), float64)
_SUMS |= dict.fromkeys((72, 73), int32)
_OPERANDS = {
    float16: {(float16, float16)},
    float32: {
        *((half, result) for half in (float16, bfloat16) for result in (half, float32)),
        *((float32, float32), (int8, float32)),
    },
    float64: {(float64, float64)},
    int32: {(int8, int32)},
}
"""For each type of sum, the types that the factors and the result may have."""


@dataclass(frozen=True)
class Precision:
    compute: Compute

    @classmethod
    def of(cls, number: int, allows_tf32: bool = False) -> "Precision":
        """A handle's mode can allow TF32 for a plain fp32 product."""
        number = _BY_DATA_TYPE.get(number, number)
        require(number in set(Compute), f"{number} is no compute type", Blas.NOT_SUPPORTED)
        return cls(Compute.FAST_TF32 if allows_tf32 and number == Compute.F32 else Compute(number))

    def __str__(self) -> str:
        return self.compute.name

    @property
    def sum_type(self) -> torch.dtype:
        return _SUMS.get(self.compute, float32)

    def check(self, a: torch.dtype, b: torch.dtype, result: torch.dtype) -> None:
        names = ", ".join(str(dtype).removeprefix("torch.") for dtype in (a, b, result))
        reason = f"cuBLAS has no product whose A, B and C are {names}, with the compute type {self}"
        require(a == b and (a, result) in _OPERANDS[self.sum_type], reason, Blas.NOT_SUPPORTED)

    def product(self, a: Tensor, b: Tensor) -> Tensor:
        """Multiply batches. The result has at least fp32's range and precision."""
        if self.sum_type in (float64, int32):
            return a.double() @ b.double()  # which holds every sum of int8 products
        is_single, a, b = a.dtype == float32, a.float(), b.float()
        if 1 in (a.shape[-2], b.shape[-1]):  # cuBLAS multiplies by a vector without tensor cores
            return a @ b
        if self.sum_type == float16:
            return sums.summed_in_fp16(a, b).float()
        if is_single and self.compute in FAST and sums.cublas_has_tf32():
            trace.current.used_tf32 = True
            a, b = sums.in_tf32(a), sums.in_tf32(b)
        return a @ b


def combined(alpha: Tensor, product: Tensor, beta: Tensor, old: Tensor) -> Tensor:
    """Return `alpha * product + beta * old`. A term whose factor is 0 is not read at all."""
    total = product * alpha.to(product.dtype) if alpha.any() else torch.zeros_like(product)
    return total + old.to(total.dtype) * beta.to(total.dtype) if beta.any() else total


def triangle(matrix: Tensor, is_upper: bool) -> Tensor:
    return matrix.triu() if is_upper else matrix.tril()


def symmetric(matrix: Tensor, is_upper: bool) -> Tensor:
    """Return the matrix that one triangle stands for."""
    return triangle(matrix, is_upper) + (matrix.triu(1) if is_upper else matrix.tril(-1)).mT


def store_triangle(target: Tensor, values: Tensor, is_upper: bool) -> None:
    mask = triangle(torch.ones(target.shape[-2:], dtype=torch.bool), is_upper)
    target.copy_(torch.where(mask, values.to(target.dtype), target))
