"""cuBLAS's routines on matrices."""

from dataclasses import replace

import torch
from torch import Tensor, dtype

from harness.offtarget.native.blas import arithmetic
from harness.offtarget.native.blas.arithmetic import PLAIN, Compute, Precision, combined
from harness.offtarget.native.blas.handles import Handle, handle_at
from harness.offtarget.native.blas.operands import Blas, Operand, matrix, require, start, type_of
from harness.offtarget.native.runtime.signatures import Int, Long

Batch = tuple[int, int | None, int | None, int | None]
"""A count, and the strides of A, B and C. Tables of pointers have none."""
_ONE: Batch = 1, 0, 0, 0
_DEFAULT_ALGORITHM = -1
_ALGORITHMS = {*range(-1, 24), *range(99, 116), 999}


def typed_gemm(
    kind: dtype, handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int,
    a: int, lda: Int, b: int, ldb: Int, beta: int, c: int, ldc: Int,
) -> None:  # fmt: skip
    operands = (a, kind, lda), (b, kind, ldb), (c, kind, ldc)
    _gemm(handle, (op_a, op_b), (m, n, k), (alpha, beta), operands, _ONE, PLAIN[kind])


def typed_gemm_batched(
    kind: dtype, handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int,
    a: int, lda: Int, b: int, ldb: Int, beta: int, c: int, ldc: Int, count: Int,
) -> None:  # fmt: skip
    operands, batch = ((a, kind, lda), (b, kind, ldb), (c, kind, ldc)), (count, None, None, None)
    _gemm(handle, (op_a, op_b), (m, n, k), (alpha, beta), operands, batch, PLAIN[kind])


def typed_gemm_strided_batched(
    kind: dtype, handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int,
    a: int, lda: Int, step_a: Long, b: int, ldb: Int, step_b: Long, beta: int,
    c: int, ldc: Int, step_c: Long, count: Int,
) -> None:  # fmt: skip
    operands = (a, kind, lda), (b, kind, ldb), (c, kind, ldc)
    batch = count, step_a, step_b, step_c
    _gemm(handle, (op_a, op_b), (m, n, k), (alpha, beta), operands, batch, PLAIN[kind])


def on_sgemm_ex(
    handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int, a: int, type_a: Int,
    lda: Int, b: int, type_b: Int, ldb: Int, beta: int, c: int, type_c: Int, ldc: Int,
) -> None:  # fmt: skip
    operands = (a, type_of(type_a), lda), (b, type_of(type_b), ldb), (c, type_of(type_c), ldc)
    _gemm(handle, (op_a, op_b), (m, n, k), (alpha, beta), operands, _ONE, Compute.F32)


def on_gemm_ex(
    handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int, a: int, type_a: Int,
    lda: Int, b: int, type_b: Int, ldb: Int, beta: int, c: int, type_c: Int, ldc: Int,
    compute: Int, algorithm: Int,
) -> None:  # fmt: skip
    operands = (a, type_of(type_a), lda), (b, type_of(type_b), ldb), (c, type_of(type_c), ldc)
    _gemm(handle, (op_a, op_b), (m, n, k), (alpha, beta), operands, _ONE, compute, algorithm)


def on_gemm_batched_ex(
    handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int, a: int, type_a: Int,
    lda: Int, b: int, type_b: Int, ldb: Int, beta: int, c: int, type_c: Int, ldc: Int,
    count: Int, compute: Int, algorithm: Int,
) -> None:  # fmt: skip
    operands = (a, type_of(type_a), lda), (b, type_of(type_b), ldb), (c, type_of(type_c), ldc)
    batch = count, None, None, None
    _gemm(handle, (op_a, op_b), (m, n, k), (alpha, beta), operands, batch, compute, algorithm)


def on_gemm_strided_batched_ex(
    handle: int, op_a: Int, op_b: Int, m: Int, n: Int, k: Int, alpha: int,
    a: int, type_a: Int, lda: Int, step_a: Long, b: int, type_b: Int, ldb: Int, step_b: Long,
    beta: int, c: int, type_c: Int, ldc: Int, step_c: Long,
    count: Int, compute: Int, algorithm: Int,
) -> None:  # fmt: skip
    operands = (a, type_of(type_a), lda), (b, type_of(type_b), ldb), (c, type_of(type_c), ldc)
    batch = count, step_a, step_b, step_c
    _gemm(handle, (op_a, op_b), (m, n, k), (alpha, beta), operands, batch, compute, algorithm)


def _gemm(
    number: int,
    operations: tuple[int, int],
    sizes: tuple[int, int, int],
    scalars: tuple[int, int],
    operands: tuple[tuple[int, dtype, int], ...],
    batch: Batch,
    compute: int,
    algorithm: int = _DEFAULT_ALGORITHM,
) -> None:
    handle, (m, n, k), (count, *steps) = handle_at(number), sizes, batch
    forms = zip("ABC", operands, ((m, k), (k, n), (m, n)), (*operations, 0), steps, strict=True)
    a, b, c = (
        matrix(name, address, kind, *shape, leading, operation).batched(count, step)
        for name, (address, kind, leading), shape, operation, step in forms
    )
    require(algorithm in _ALGORITHMS, f"{algorithm} is no algorithm")
    require(a.dtype.itemsize > 1 or not a.dtype.is_floating_point, "only cuBLASLt multiplies fp8")
    precision = Precision.of(compute, handle.allows_tf32)
    precision.check(a.dtype, b.dtype, c.dtype)
    if precision.sum_type == torch.int32:
        is_aligned = not any(x.address % 4 or max(x.strides[1:]) % 4 for x in (a, b))
        require(is_aligned, "int8 columns must be aligned to 4 bytes", Blas.NOT_SUPPORTED)

    def multiply(alpha: Tensor, beta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
        c.copy_(combined(alpha, precision.product(a, b), beta, c))

    factors = _scalars(handle, scalars, precision.sum_type)
    start("cuBLAS gemm", handle.stream, [*factors, a, b, c.written], multiply, precision, True)


def _scalars(handle: Handle, addresses: tuple[int, ...], kind: dtype) -> list[Operand | Tensor]:
    return [handle.scalar(*one, kind) for one in zip(("alpha", "beta"), addresses, strict=False)]


def is_upper(fill: int, status: int = Blas.INVALID_VALUE) -> bool:
    require(fill in (0, 1), f"{fill} names no triangle", status)
    return bool(fill)


def _is_left(side: int) -> bool:
    require(side in (0, 1), f"{side} names no side")
    return not side


def typed_syrk(
    kind: dtype, handle: int, fill: Int, op: Int, n: Int, k: Int, alpha: int, a: int, lda: Int,
    beta: int, c: int, ldc: Int,
) -> None:  # fmt: skip
    typed_syrkx(kind, handle, fill, op, n, k, alpha, a, lda, a, lda, beta, c, ldc)


def typed_syrkx(
    kind: dtype, handle: int, fill: Int, op: Int, n: Int, k: Int, alpha: int, a: int, lda: Int,
    b: int, ldb: Int, beta: int, c: int, ldc: Int,
) -> None:  # fmt: skip
    factors = matrix("A", a, kind, n, k, lda, op), matrix("B", b, kind, n, k, ldb, op)
    _update(handle, fill, (alpha, beta), [*factors, matrix("C", c, kind, n, n, ldc)], False)


def typed_syr2k(
    kind: dtype, handle: int, fill: Int, op: Int, n: Int, k: Int, alpha: int, a: int, lda: Int,
    b: int, ldb: Int, beta: int, c: int, ldc: Int,
) -> None:  # fmt: skip
    factors = matrix("A", a, kind, n, k, lda, op), matrix("B", b, kind, n, k, ldb, op)
    _update(handle, fill, (alpha, beta), [*factors, matrix("C", c, kind, n, n, ldc)], True)


def _update(
    number: int, fill: int, scalars: tuple[int, int], operands: list[Operand], both_ways: bool
) -> None:
    """Add A times B's transpose to one triangle of C."""
    handle, upper, (a, b, c) = handle_at(number), is_upper(fill), operands

    def update(alpha: Tensor, beta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
        product = a @ b.mT
        total = combined(alpha, product + product.mT if both_ways else product, beta, c)
        arithmetic.store_triangle(c, total, upper)

    given = [*_scalars(handle, scalars, c.dtype), a, b, c.written]
    start("cuBLAS syrk", handle.stream, given, update, (upper, both_ways))


def typed_symm(
    kind: dtype, number: int, side: Int, fill: Int, m: Int, n: Int, alpha: int, a: int, lda: Int,
    b: int, ldb: Int, beta: int, c: int, ldc: Int,
) -> None:  # fmt: skip
    handle, left, upper = handle_at(number), _is_left(side), is_upper(fill)

    def multiply(alpha: Tensor, beta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
        whole = arithmetic.symmetric(a, upper)
        c.copy_(combined(alpha, whole @ b if left else b @ whole, beta, c))

    size = m if left else n
    factors = matrix("A", a, kind, size, size, lda), matrix("B", b, kind, m, n, ldb)
    result = matrix("C", c, kind, m, n, ldc).written
    operands = [*_scalars(handle, (alpha, beta), kind), *factors, result]
    start("cuBLAS symm", handle.stream, operands, multiply, (left, upper), True)


def typed_geam(
    kind: dtype, number: int, op_a: Int, op_b: Int, m: Int, n: Int, alpha: int, a: int, lda: Int,
    beta: int, b: int, ldb: Int, c: int, ldc: Int,
) -> None:  # fmt: skip
    handle, result = handle_at(number), matrix("C", c, kind, m, n, ldc)
    terms = [matrix("A", a, kind, m, n, lda, op_a), matrix("B", b or a, kind, m, n, ldb, op_b)]
    for term in terms:
        is_alike = term.address != c or replace(term, name="C") == result
        require(is_alike, f"geam works in place, but {term.name} is laid out otherwise than C")

    def add(alpha: Tensor, beta: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
        c.copy_(combined(alpha, a, beta, b))

    operands = [*_scalars(handle, (alpha, beta), kind), *terms, result.written]
    start("cuBLAS geam", handle.stream, operands, add)


def typed_trsm(
    kind: dtype, handle: int, side: Int, fill: Int, op: Int, unit: Int, m: Int, n: Int,
    alpha: int, a: int, lda: Int, b: int, ldb: Int,
) -> None:  # fmt: skip
    operands = (a, lda), (b, ldb), (b, ldb)
    _triangular("trsm", kind, handle, (side, fill, op, unit), (m, n), alpha, operands, _ONE[:2])


def typed_trsm_batched(
    kind: dtype, handle: int, side: Int, fill: Int, op: Int, unit: Int, m: Int, n: Int,
    alpha: int, a: int, lda: Int, b: int, ldb: Int, count: Int,
) -> None:  # fmt: skip
    operands, batch = ((a, lda), (b, ldb), (b, ldb)), (count, None)
    _triangular("trsm", kind, handle, (side, fill, op, unit), (m, n), alpha, operands, batch)


def typed_trmm(
    kind: dtype, handle: int, side: Int, fill: Int, op: Int, unit: Int, m: Int, n: Int,
    alpha: int, a: int, lda: Int, b: int, ldb: Int, c: int, ldc: Int,
) -> None:  # fmt: skip
    operands = (a, lda), (b, ldb), (c, ldc)
    _triangular("trmm", kind, handle, (side, fill, op, unit), (m, n), alpha, operands, _ONE[:2])


def _triangular(
    routine: str,
    kind: dtype,
    number: int,
    form: tuple[int, int, int, int],
    sizes: tuple[int, int],
    alpha: int,
    operands: tuple[tuple[int, int], ...],
    batch: tuple[int, int | None],
) -> None:
    """Solve with one triangle of A, or multiply by it."""
    handle, (side, fill, op, unit) = handle_at(number), form
    left, upper = _is_left(side), is_upper(fill) != bool(op)
    require(unit in (0, 1), f"{unit} is no kind of diagonal")
    size = sizes[not left]
    forms = zip("ABC", operands, ((size, size), sizes, sizes), (op, 0, 0), strict=True)
    a, b, c = (
        matrix(name, address, kind, *shape, leading, operation).batched(*batch)
        for name, (address, leading), shape, operation in forms
    )

    def apply(alpha: Tensor, a: Tensor, b: Tensor, c: Tensor) -> None:
        a = arithmetic.triangle(a, upper)
        if unit:
            a.diagonal(0, -2, -1).fill_(1)
        if routine == "trsm":
            c.copy_(torch.linalg.solve_triangular(a, alpha * b, upper=upper, left=left))
        else:
            c.copy_(alpha * (a @ b if left else b @ a))

    given = [handle.scalar("alpha", alpha, kind), a, b, c.written]
    start(f"cuBLAS {routine}", handle.stream, given, apply, form)
