"""aiter's assembly GEMMs, for a submission that loads their files and launches them itself.

The model holds for the launches that aiter's own launcher can make. Any other is left undone.
"""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from harness import mxfp4
from harness.aiter_facts import asm_gemm
from harness.aiter_facts.asm_gemm import Arguments, Tile
from harness.offtarget.aiter import fp4_gemm, install_folder

_TILE_BY_FILE = {tile.file_name: tile for tile in asm_gemm.TILES}


@dataclass(frozen=True)
class AssemblyLaunch:
    tile: Tile
    grid: tuple[int, ...]
    block: tuple[int, ...]
    dynamic_lds: int
    arguments: bytes


def tile_in(path: str) -> Tile | None:
    """Return the tile of the kernel in the board's file at this path, if it is a modelled one."""
    return _TILE_BY_FILE.get(_name_in_folder(path))


def is_missing(path: str) -> bool:
    """Whether the path names a file among aiter's fp4 GEMMs that the board does not have."""
    name = _name_in_folder(path)
    return name.endswith(".co") and name not in (*_TILE_BY_FILE, asm_gemm.UNSHUFFLED_FILE)


def launch(request: AssemblyLaunch, bytes_from: Callable[[int], Tensor | None]) -> str | None:
    """Record the launch and compute its result, or say why its effect is not known.

    `bytes_from` gives the GPU's memory from an address to the end of its allocation.
    """
    tile = request.tile
    if len(request.arguments) < tile.argument_bytes:
        return _gap(tile, f"a block of fewer than {tile.argument_bytes} bytes of arguments")
    given = Arguments.read(request.arguments, tile)
    if difference := next(_differences(request, given), None):
        return _gap(tile, difference)
    operands = []
    for name in ("a", "b", "a_scale", "b_scale", "out"):
        address = getattr(given, name)
        if address % 16 or (memory := bytes_from(address)) is None:
            return _gap(tile, f"a pointer for {name} that is not to aligned memory of the GPU's")
        operands.append(memory)
    a, b, a_scale, b_scale, out = operands
    out = out[: len(out) // 2 * 2].view(torch.bfloat16)
    strides = given.a_stride // 2, given.b_stride // 2, given.a_scale_stride, given.b_scale_stride
    product = fp4_gemm.Product(
        (given.m, given.n, given.k),
        (a, b, a_scale, b_scale, out),
        (*strides, given.out_stride),
        given.log2_split,
    )
    fp4_gemm.multiply("gemm_a4w4_asm", product, request.grid, kernel=str(tile))
    return None


def _name_in_folder(path: str) -> str:
    folder, name = os.path.split(os.path.normpath(path))
    roots = install_folder.ON_THE_BOARD, install_folder.root()
    is_inside = any(Path(folder) == root / asm_gemm.FOLDER for root in roots)
    # A file that the submission has put there is its own.
    return name if is_inside and not os.path.lexists(path) else ""


def _differences(request: AssemblyLaunch, given: Arguments) -> Iterator[str]:
    """Name what aiter's launcher would not have passed, or the model does not cover."""
    tile, m, n, k, split = request.tile, given.m, given.n, given.k, given.log2_split
    if 0 in (m, n, k) or k % asm_gemm.K_STEP or n % asm_gemm.N_STEP or not tile.suits(n):
        yield f"m={m}, n={n}, k={k}"
    if split > 31 or k % (1 << split):
        yield f"log2_k_split={split} on k={k}"
    if request.grid != (grid := tile.grid(m, n, k, split)):
        yield f"grid {request.grid} in place of {grid}"
    if (request.block, request.dynamic_lds) != (asm_gemm.BLOCK, 0):
        asked = f"block {request.block} and {request.dynamic_lds:,} bytes of dynamic LDS"
        yield f"{asked} in place of {asm_gemm.BLOCK} and none"
    if tile.splits_k and (given.alpha, given.beta) != (1, 0):
        yield f"alpha={given.alpha} and beta={given.beta}"
    # The kernels bound each access by its stride, so a short one does more than overlap rows.
    for name, stride, row, step in (
        ("stride_A0", given.a_stride, k, 8),
        ("stride_B0", given.b_stride, k, 8),
        ("stride_ScaleA0", given.a_scale_stride, k // mxfp4.GROUP, 4),
        ("stride_ScaleB0", given.b_scale_stride, k // mxfp4.GROUP, 4),
        ("stride_C0", given.out_stride, n, 2),
    ):
        if stride < row or stride % step:
            yield f"{name}={stride} for rows of {row} values"


def _gap(tile: Tile, difference: str) -> str:
    return f"aiter's {tile} assembly GEMM is launched with {difference}, whose effect is not known."
