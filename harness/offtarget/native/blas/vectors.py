"""cuBLAS's routines on vectors. None of them uses tensor cores."""

from collections.abc import Callable

from torch import Tensor, dtype

from harness.emulate.threads.device import DEVICE
from harness.offtarget.native.blas import arithmetic
from harness.offtarget.native.blas.arithmetic import combined
from harness.offtarget.native.blas.handles import handle_at
from harness.offtarget.native.blas.matrices import is_upper
from harness.offtarget.native.blas.operands import (
    Blas,
    Operand,
    array,
    forbid_capture,
    matrix,
    start,
)
from harness.offtarget.native.runtime import kernels
from harness.offtarget.native.runtime.signatures import Int, Long


def typed_gemv(
    kind: dtype, handle: int, op: Int, m: Int, n: Int, alpha: int, a: int, lda: Int,
    x: int, incx: Int, beta: int, y: int, incy: Int,
) -> None:  # fmt: skip
    typed_gemv_strided_batched(
        kind, handle, op, m, n, alpha, a, lda, 0, x, incx, 0, beta, y, incy, 0, 1
    )


def typed_gemv_strided_batched(
    kind: dtype, number: int, op: Int, m: Int, n: Int, alpha: int, a: int, lda: Int, step_a: Long,
    x: int, incx: Int, step_x: Long, beta: int, y: int, incy: Int, step_y: Long, count: Int,
) -> None:  # fmt: skip
    handle, (rows, columns) = handle_at(number), (n, m) if op else (m, n)
    operands = [
        handle.scalar("alpha", alpha, kind),
        handle.scalar("beta", beta, kind),
        matrix("A", a, kind, rows, columns, lda, op).batched(count, step_a),
        array("x", x, kind, columns, incx).batched(count, step_x),
        array("y", y, kind, rows, incy).batched(count, step_y).written,
    ]

    def multiply(alpha: Tensor, beta: Tensor, a: Tensor, x: Tensor, y: Tensor) -> None:
        if columns:
            y.copy_(combined(alpha, a @ x, beta, y))

    start("cuBLAS gemv", handle.stream, operands, multiply)


def typed_symv(
    kind: dtype, number: int, fill: Int, n: Int, alpha: int, a: int, lda: Int, x: int, incx: Int,
    beta: int, y: int, incy: Int,
) -> None:  # fmt: skip
    handle, upper = handle_at(number), is_upper(fill)
    scalars = handle.scalar("alpha", alpha, kind), handle.scalar("beta", beta, kind)
    vectors = array("x", x, kind, n, incx), array("y", y, kind, n, incy).written

    def multiply(alpha: Tensor, beta: Tensor, a: Tensor, x: Tensor, y: Tensor) -> None:
        y.copy_(combined(alpha, arithmetic.symmetric(a, upper) @ x, beta, y))

    operands = [*scalars, matrix("A", a, kind, n, n, lda), *vectors]
    start("cuBLAS symv", handle.stream, operands, multiply, upper)


def typed_ger(
    kind: dtype, number: int, m: Int, n: Int, alpha: int, x: int, incx: Int, y: int, incy: Int,
    a: int, lda: Int,
) -> None:  # fmt: skip
    handle = handle_at(number)
    vectors = array("x", x, kind, m, incx), array("y", y, kind, n, incy)
    operands = [
        handle.scalar("alpha", alpha, kind),
        *vectors,
        matrix("A", a, kind, m, n, lda).written,
    ]
    start("cuBLAS ger", handle.stream, operands, lambda by, x, y, a: a.add_(by * x * y.mT))


def typed_axpy(
    kind: dtype, number: int, n: Int, alpha: int, x: int, incx: Int, y: int, incy: Int
) -> None:
    handle = handle_at(number)
    vectors = array("x", x, kind, n, incx), array("y", y, kind, n, incy).written
    operands = [handle.scalar("alpha", alpha, kind), *vectors]
    start("cuBLAS axpy", handle.stream, operands, lambda by, x, y: y.add_(by * x))


def typed_scal(kind: dtype, number: int, n: Int, alpha: int, x: int, incx: Int) -> None:
    handle = handle_at(number)
    operands = [handle.scalar("alpha", alpha, kind), array("x", x, kind, n, incx).written]
    start("cuBLAS scal", handle.stream, operands, lambda by, x: x.mul_(by))


def typed_copy(kind: dtype, number: int, n: Int, x: int, incx: Int, y: int, incy: Int) -> None:
    operands = [array("x", x, kind, n, incx), array("y", y, kind, n, incy).written]
    start("cuBLAS copy", handle_at(number).stream, operands, lambda x, y: y.copy_(x.clone()))


def typed_dot(
    kind: dtype, handle: int, n: Int, x: int, incx: Int, y: int, incy: Int, out: int
) -> None:
    vectors = [array("x", x, kind, n, incx), array("y", y, kind, n, incy)]
    _reduce("dot", handle, vectors, out, lambda x, y: (x * y).sum())


def typed_nrm2(kind: dtype, handle: int, n: Int, x: int, incx: Int, out: int) -> None:
    _reduce("nrm2", handle, [array("x", x, kind, n, incx)], out, lambda x: x.norm())


def typed_asum(kind: dtype, handle: int, n: Int, x: int, incx: Int, out: int) -> None:
    _reduce("asum", handle, [array("x", x, kind, n, incx)], out, lambda x: x.abs().sum())


def _reduce(
    routine: str, number: int, vectors: list[Operand], out: int, total: Callable[..., Tensor]
) -> None:
    """Sum in fp64, since a GPU's tree loses little. The host waits for a result that it gets."""
    handle, result = handle_at(number), array("the result", out, vectors[0].dtype)
    on_gpu, queue = handle.has_device_scalars, DEVICE.stream_at(handle.stream)
    if not on_gpu:
        forbid_capture(f"cuBLAS's {routine} with its result on the host", Blas.INTERNAL_ERROR)

    def reduce(target: Tensor | None, *values: Tensor) -> None:
        (result.view() if target is None else target).copy_(total(*(x.double() for x in values)))

    start(
        f"cuBLAS {routine}", handle.stream, [result.written if on_gpu else None, *vectors], reduce
    )
    if not on_gpu:
        DEVICE.timeline.synchronise(queue)
        kernels.note_read_back()
