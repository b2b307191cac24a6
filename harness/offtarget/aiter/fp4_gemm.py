"""What aiter's assembly and blockscale kernels compute, from addresses and first strides."""

from dataclasses import dataclass

from torch import Tensor

from harness import mxfp4
from harness.aiter_facts import asm_gemm
from harness.offtarget.aiter import memory
from harness.offtarget.aiter.calls import launch, report_uncovered


@dataclass(frozen=True)
class Product:
    shape: tuple[int, int, int]
    """m, n and k."""
    tensors: tuple[Tensor, Tensor, Tensor, Tensor, Tensor]
    """A, B, their scales and the output. Only their addresses and the output's dtype count."""
    strides: tuple[int, ...]
    """From row to row of each."""
    log2_split: int = 0

    @classmethod
    def of(cls, a: Tensor, b: Tensor, *rest: Tensor, log2_split: int = 0) -> "Product":
        a_scale, b_scale, out = rest
        tensors, shape = (a, b, a_scale, b_scale, out), (len(a), len(b), 2 * a.shape[1])
        return cls(shape, tensors, tuple(x.stride(0) for x in tensors), log2_split)


def multiply(name: str, product: Product, grid: tuple[int, ...] | None, **choice: str) -> None:
    """Record the kernel and run it. It checks nothing, and a split adds to what the output has."""
    (m, n, k), split = product.shape, product.log2_split
    a, b, a_scale, b_scale, out = product.tensors
    a_stride, b_stride, a_scale_stride, b_scale_stride, out_stride = product.strides
    computes = launch(name, {**choice, "log2_k_split": split, "m": m, "n": n, "k": k}, grid)
    if k % asm_gemm.K_STEP or n % asm_gemm.N_STEP:
        report_uncovered(f"{name} on n={n}, k={k}: it is known only for n % 32 == k % 256 == 0")

    def pointer(label: str, tensor: Tensor) -> memory.Pointer:
        return memory.Pointer(name, label, memory.as_bytes(tensor))

    a_codes = pointer("A", a).read((m, k // 2), (a_stride, 1))
    b_codes = memory.shuffled_codes(pointer("B", b), n, k, (16 * b_stride, 1))
    a_scales = memory.shuffled_scales(pointer("A_scale", a_scale), m, k, (32 * a_scale_stride, 1))
    b_scales = memory.shuffled_scales(pointer("B_scale", b_scale), n, k, (32 * b_scale_stride, 1))
    result = memory.Pointer(name, "out", out).target((m, n), (out_stride, 1))
    if not computes:
        return

    left = mxfp4.dequantise(a_codes, a_scales)
    if not split:
        result.copy_(mxfp4.multiply(left, b_codes, b_scales))
        return
    # Each slice is rounded, then added atomically in the output's own precision.
    width, right = asm_gemm.slice_k(k, split), mxfp4.dequantise(b_codes, b_scales)
    for left_slice, right_slice in zip(left.split(width, 1), right.split(width, 1), strict=True):
        result += (left_slice @ right_slice.T).to(out.dtype)
