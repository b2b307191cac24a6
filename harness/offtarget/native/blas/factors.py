"""cuSOLVER's dense factorisations, and cuBLAS's batched ones. They follow LAPACK, as torch does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, dtype

from harness.emulate.checks.garbage import POISON
from harness.emulate.threads.device import DEVICE
from harness.emulate.threads.program import Unmodelled
from harness.offtarget.native.blas import arithmetic, operands, workspaces
from harness.offtarget.native.blas.handles import Handle, handle_at
from harness.offtarget.native.blas.matrices import is_upper
from harness.offtarget.native.blas.operands import Operand, Solver, array, require, type_of
from harness.offtarget.native.runtime.signatures import Double, Int, Long, with_words, write

_SCRATCH = 1e30
"""Stands for what a routine leaves in a part of a matrix that it uses as workspace."""
_INVALID = Solver.INVALID_VALUE
_ENOUGH_SWEEPS, _TIGHT_TOLERANCE = 10, 1e-6


@dataclass(eq=False)
class _Settings:
    is_rough: bool = False
    """A Jacobi method is told to stop early, so its result depends on the method."""


_torchs = Handle()


def on_torch_handle() -> int:
    """Answer queries.cpp. torch sets the stream each time that it is asked for its handle."""
    _torchs.stream = DEVICE.handle_of(DEVICE.stream)
    return DEVICE.handle_of(_torchs)


def _matrix(address: int, kind: dtype, m: int, n: int, leading: int, name: str = "A") -> Operand:
    return operands.matrix(name, address, kind, m, n, leading, status=_INVALID)


def _start(
    routine: str,
    handle: int,
    given: Sequence[Operand | None],
    compute: Callable[..., Tensor | int],
    ending: tuple[int, int, int],
    settings: object = "",
    sizes: Sequence[int] = (),
) -> None:
    """`ending` is the workspace, its bytes and the place for the `info` that `compute` returns.

    `sizes` are those on which the workspace depends, as in `_QUERIES`, if the routine has one.
    """
    workspace, size, info = ending
    assert given[0]
    if sizes:
        needed = workspaces.elements_for(sizes) * given[0].dtype.itemsize
        size = workspaces.usable_bytes(routine, needed, workspace, size, given[0])
    scratch = array("its workspace", workspace, torch.uint8, size).written
    infos = array("info", info, torch.int32, given[0].shape[0]).written if info else None

    def run(scratch: Tensor, infos: Tensor | None, *tensors: Tensor | None) -> None:
        scratch.fill_(POISON)
        outcome = torch.as_tensor(compute(*tensors))
        if infos is not None:
            infos.copy_(outcome.view(1, -1, 1))

    name = routine if " " in routine else f"cuSOLVER {routine}"
    operands.start(name, handle_at(handle).stream, [scratch, infos, *given], run, settings)


def _cholesky(handle: int, fill: int, a: Operand, ending: tuple[int, int, int]) -> None:
    upper, is_batched = is_upper(fill, _INVALID), a.is_table

    def factor(a: Tensor) -> Tensor:
        lower, info = torch.linalg.cholesky_ex(arithmetic.symmetric(a, upper))
        if upper and is_batched:
            a.fill_(_SCRATCH)
        arithmetic.store_triangle(a, lower.mT if upper else lower, upper)
        return info

    _start("potrf", handle, [a.written], factor, ending, upper, () if is_batched else a.shape[1:2])


def typed_potrf(
    kind: dtype, handle: int, fill: Int, n: Int, a: int, lda: Int, work: int, size: Int, info: int
) -> None:
    _cholesky(handle, fill, _matrix(a, kind, n, n, lda), (work, size * kind.itemsize, info))


def typed_potrf_batched(
    kind: dtype, handle: int, fill: Int, n: Int, a: int, lda: Int, info: int, count: Int
) -> None:
    _cholesky(handle, fill, _matrix(a, kind, n, n, lda).batched(count), (0, 0, info))


def on_xpotrf(
    handle: int, _options: int, fill: Int, n: Long, type: Int, a: int, lda: Long, _compute: Int,
    work: int, size: int, _on_host: int, _host_size: int, info: int,
) -> None:  # fmt: skip
    _cholesky(handle, fill, _matrix(a, type_of(type), n, n, lda), (work, size, info))


def typed_potrs(
    kind: dtype, handle: int, fill: Int, n: Int, count: Int, a: int, lda: Int, b: int, ldb: Int,
    info: int,
) -> None:  # fmt: skip
    upper = is_upper(fill, _INVALID)

    def solve(a: Tensor, b: Tensor) -> int:
        b.copy_(torch.cholesky_solve(b, arithmetic.triangle(a, upper), upper))
        return 0

    given = _matrix(a, kind, n, n, lda), _matrix(b, kind, n, count, ldb, "B").written
    _start("potrs", handle, given, solve, (0, 0, info), upper)


def _householder(a: Tensor, tau: Tensor) -> int:
    reflectors, scales = torch.geqrf(a)
    a.copy_(reflectors)
    tau.copy_(scales[..., None])
    return 0


def typed_geqrf(
    kind: dtype, handle: int, m: Int, n: Int, a: int, lda: Int, tau: int, work: int, size: Int,
    info: int,
) -> None:  # fmt: skip
    given = _matrix(a, kind, m, n, lda).written, array("tau", tau, kind, min(m, n)).written
    _start("geqrf", handle, given, _householder, (work, size * kind.itemsize, info), sizes=(m, n))


def on_xgeqrf(
    handle: int, _options: int, m: Long, n: Long, type: Int, a: int, lda: Long, _tau_type: Int,
    tau: int, _compute: Int, work: int, size: int, _on_host: int, _host_size: int, info: int,
) -> None:  # fmt: skip
    kind = type_of(type)
    typed_geqrf(kind, handle, m, n, a, lda, tau, work, size // kind.itemsize, info)


def typed_geqrf_batched(
    kind: dtype, handle: int, m: Int, n: Int, a: int, lda: Int, tau: int, info: int, count: Int
) -> None:
    given = operands.matrix("A", a, kind, m, n, lda), array("tau", tau, kind, min(m, n))
    written = [one.batched(count).written for one in given]
    _start("cuBLAS geqrf", handle, written, _householder, (0, 0, 0))
    write("i", info, 0)  # This one is on the host.


def typed_orgqr(
    kind: dtype, handle: int, m: Int, n: Int, k: Int, a: int, lda: Int, tau: int, work: int,
    size: Int, info: int,
) -> None:  # fmt: skip
    require(m >= n >= k >= 0, f"orgqr needs m >= n >= k, not {m}, {n} and {k}", _INVALID)

    def expand(a: Tensor, tau: Tensor) -> int:
        a.copy_(torch.linalg.householder_product(a, tau[..., 0]))
        return 0

    given = _matrix(a, kind, m, n, lda).written, array("tau", tau, kind, k)
    _start("orgqr", handle, given, expand, (work, size * kind.itemsize, info), sizes=(m, n, k))


def typed_ormqr(
    kind: dtype, handle: int, side: Int, op: Int, m: Int, n: Int, k: Int, a: int, lda: Int,
    tau: int, c: int, ldc: Int, work: int, size: Int, info: int,
) -> None:  # fmt: skip
    rows = n if side else m
    require(rows >= k, f"ormqr has {k} reflectors of {rows} rows", _INVALID)

    def reflect(a: Tensor, tau: Tensor, c: Tensor) -> int:
        c.copy_(torch.ormqr(a, tau[..., 0], c, left=not side, transpose=bool(op)))
        return 0

    target = _matrix(c, kind, m, n, ldc, "C").written
    given = _matrix(a, kind, rows, k, lda), array("tau", tau, kind, k), target
    ending = work, size * kind.itemsize, info
    _start("ormqr", handle, given, reflect, ending, (side, op), (m, n, k))


def _eliminate(a: Tensor, pivots: Tensor | None) -> Tensor:
    if pivots is not None:
        factors, order, info = torch.linalg.lu_factor_ex(a)
        a.copy_(factors)
        pivots.copy_(order[..., None])
        return info
    _eliminate_in_order(a)
    is_zero = a.diagonal(0, 1, 2) == 0
    return (is_zero.int().argmax(1) + 1) * is_zero.any(1)


def _eliminate_in_order(a: Tensor) -> None:
    """Factor without pivots, by halves. torch has this only for a GPU."""
    if not (half := min(a.shape[1:]) // 2):
        a[:, 1:, :1] /= a[:, :1, :1]
        return
    _eliminate_in_order(a[:, :, :half])
    corner, right = a[:, :half, :half], a[:, :half, half:]
    right.copy_(torch.linalg.solve_triangular(corner, right, upper=False, unitriangular=True))
    a[:, half:, half:] -= a[:, half:, :half] @ right
    _eliminate_in_order(a[:, half:, half:])


def typed_getrf(
    kind: dtype, handle: int, m: Int, n: Int, a: int, lda: Int, work: int, pivots: int, info: int
) -> None:
    order = array("the pivots", pivots, torch.int32, min(m, n)).written if pivots else None
    given = _matrix(a, kind, m, n, lda).written, order
    size = workspaces.elements_for((m, n)) * kind.itemsize  # This routine is not told it.
    _start("getrf", handle, given, _eliminate, (work, size, info), sizes=(m, n))


def typed_getrf_batched(
    kind: dtype, handle: int, n: Int, a: int, lda: Int, pivots: int, info: int, count: Int
) -> None:
    order = array("the pivots", pivots, torch.int32, n).batched(count, n).written
    given = operands.matrix("A", a, kind, n, n, lda).batched(count).written
    _start("cuBLAS getrf", handle, [given, order if pivots else None], _eliminate, (0, 0, info))


def _eigen(
    handle: int, job: int, fill: int, a: Operand, w: int, count: int, ending: tuple[int, int, int]
) -> None:
    upper, n = is_upper(fill, _INVALID), a.shape[1]
    operands.forbid_capture("cuSOLVER's eigensolvers", Solver.INTERNAL_ERROR)

    def decompose(a: Tensor, w: Tensor) -> Tensor:
        whole = arithmetic.symmetric(a, upper)
        is_lost = ~whole.isfinite().flatten(1).all(1)
        values, vectors = torch.linalg.eigh(whole.masked_fill(is_lost[:, None, None], 0))
        w.copy_(values[..., None].masked_fill(is_lost[:, None, None], torch.nan))
        arithmetic.store_triangle(a, torch.full_like(a, _SCRATCH), upper)
        if job:
            a.copy_(vectors)
        return is_lost

    given = a.batched(count, a.strides[2] * n), array("W", w, a.dtype, n).batched(count, n)
    written = [one.written for one in given]
    _start("syev", handle, written, decompose, ending, (job, upper), (job, n, count - 1))


def typed_syevd(
    kind: dtype, handle: int, job: Int, fill: Int, n: Int, a: int, lda: Int, w: int, work: int,
    size: Int, info: int,
) -> None:  # fmt: skip
    _eigen(handle, job, fill, _matrix(a, kind, n, n, lda), w, 1, (work, size * kind.itemsize, info))


def typed_syevj(
    kind: dtype, handle: int, job: Int, fill: Int, n: Int, a: int, lda: Int, w: int, work: int,
    size: Int, info: int, settings: int,
) -> None:  # fmt: skip
    typed_syevj_batched(kind, handle, job, fill, n, a, lda, w, work, size, info, settings, 1)


def typed_syevj_batched(
    kind: dtype, handle: int, job: Int, fill: Int, n: Int, a: int, lda: Int, w: int, work: int,
    size: Int, info: int, settings: int, count: Int,
) -> None:  # fmt: skip
    if _settings_at(settings).is_rough:
        raise Unmodelled("syevj with a loose tolerance or few sweeps")
    ending = work, size * kind.itemsize, info
    _eigen(handle, job, fill, _matrix(a, kind, n, n, lda), w, count, ending)


def on_xsyevd(
    handle: int, _options: int, job: Int, fill: Int, n: Long, type: Int, a: int, lda: Long,
    _w_type: Int, w: int, _compute: Int, work: int, size: int, _on_host: int, _host_size: int,
    info: int,
) -> None:  # fmt: skip
    _eigen(handle, job, fill, _matrix(a, type_of(type), n, n, lda), w, 1, (work, size, info))


def on_xsyev_batched(
    handle: int, _options: int, job: Int, fill: Int, n: Long, type: Int, a: int, lda: Long,
    _w_type: Int, w: int, _compute: Int, work: int, size: int, _on_host: int, _host_size: int,
    info: int, count: Long,
) -> None:  # fmt: skip
    _eigen(handle, job, fill, _matrix(a, type_of(type), n, n, lda), w, count, (work, size, info))


def on_create_params(out: int) -> None:
    write("Q", out, DEVICE.handle_of(_Settings()))


def on_destroy_params(settings: int) -> None:
    DEVICE.forget(settings)


on_create_syevj_info, on_destroy_syevj_info = on_create_params, on_destroy_params


def on_xsyevj_set_tolerance(settings: int, tolerance: Double) -> None:
    _settings_at(settings).is_rough |= tolerance > _TIGHT_TOLERANCE


def on_xsyevj_set_max_sweeps(settings: int, sweeps: Int) -> None:
    _settings_at(settings).is_rough |= sweeps < _ENOUGH_SWEEPS


def on_xsyevj_set_sort_eig(settings: int, sorts: Int) -> None:
    _settings_at(settings).is_rough |= not sorts


def _settings_at(number: int) -> _Settings:
    settings = DEVICE.find(number, _Settings)
    require(settings, "syevj's settings were never created", _INVALID)
    assert settings
    return settings


def size_query(name: str) -> Callable[..., None] | None:
    """Return what answers a routine's `_bufferSize`."""
    is_typed = name[0] != "x"
    if not (query := _QUERIES.get(name[1:] if is_typed else name)):
        return None
    routine, result, positions = query

    def answer(*words: int) -> None:
        numbers = [word % 2**32 for word in words]
        if name in ("spotrf", "dpotrf"):
            is_upper(numbers[1], _INVALID)
        sizes = [numbers[at] - (at > result) for at in positions]  # A batch of one adds nothing.
        if is_typed:
            write("i", words[result], workspaces.answer(routine, sizes, 8 if name[0] == "d" else 4))
        else:
            width = type_of(numbers[result - 1]).itemsize
            write("Q", words[result], width * workspaces.answer(routine, sizes, width))
            write("Q", words[result + 1], 0)

    return with_words(answer, max(result + 1 - is_typed, *positions) + 1)


_QUERIES = {
    "potrf": ("potrf", 5, (2,)),
    "geqrf": ("geqrf", 5, (1, 2)),
    "getrf": ("getrf", 5, (1, 2)),
    "orgqr": ("orgqr", 7, (1, 2, 3)),
    "ormqr": ("ormqr", 11, (3, 4, 5)),
    "syevd": ("syev", 7, (1, 3)),
    "syevj": ("syev", 7, (1, 3)),
    "syevj_batched": ("syev", 7, (1, 3, 9)),
    "xpotrf": ("potrf", 8, (3,)),
    "xgeqrf": ("geqrf", 10, (2, 3)),
    "xsyevd": ("syev", 11, (2, 4)),
    "xsyev_batched": ("syev", 11, (2, 4, 13)),
}
"""For each `_bufferSize`: its routine, and which arguments are its first result and its sizes."""
