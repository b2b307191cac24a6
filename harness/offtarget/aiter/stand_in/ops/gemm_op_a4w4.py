"""The fp4 by fp4 GEMM: the tuned table, the assembly kernels and CK's blockscale kernels."""

import os
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from harness import mxfp4
from harness.aiter_facts import asm_gemm, asm_tuning
from harness.offtarget.aiter import gemm_tables
from harness.offtarget.aiter.builds import note_build
from harness.offtarget.aiter.calls import report_uncovered, report_unknown_row, uncovered
from harness.offtarget.aiter.fp4_gemm import Product, multiply
from harness.offtarget.launch import runs_kernels

from ..jit.core import AITER_CONFIGS
from ..jit.utils.chip_info import get_cu_num
from ..utility import dtypes
from .gemm_op_common import get_padded_m

_TABLE_OVERRIDE = "AITER_CONFIG_GEMM_A4W4"
_TILE_BY_NAME = {tile.kernel_name: tile for tile in asm_gemm.TILES}


@lru_cache(maxsize=1024)
def get_GEMM_config(M: int, N: int, K: int) -> dict[str, Any] | None:
    # Submissions add rows through this attribute.
    state = vars(get_GEMM_config)
    if "gemm_dict" not in state:
        state["gemm_dict"] = gemm_tables.rows_by_key(AITER_CONFIGS.AITER_CONFIG_GEMM_A4W4_FILE)
    for level in (None, 0, 1):
        rows = M if level is None else get_padded_m(M, N, K, level)
        if row := state["gemm_dict"].get((get_cu_num(), rows, N, K)):
            return row
    if asm_tuning.has_rows_not_carried(N, K) and not os.environ.get(_TABLE_OVERRIDE):
        report_unknown_row("tuned a4w4", N, K)
    return None


def gemm_a4w4(
    A: Tensor,
    B: Tensor,
    A_scale: Tensor,
    B_scale: Tensor,
    bias: Tensor | None = None,
    dtype: torch.dtype = dtypes.bf16,
    alpha: float | None = 1.0,
    beta: float | None = 0.0,
    bpreshuffle: bool | None = True,
) -> Tensor:
    rows = A.view(-1, A.shape[-1])
    m, n = rows.shape[0], B.shape[0]
    out = torch.empty((mxfp4.round_up(m, 32), n), dtype=dtype, device=A.device)
    row = get_GEMM_config(m, n, 2 * rows.shape[1])
    name, split = (row["kernelName"], row.get("splitK")) if row else ("", 0)
    if row and "_ZN" not in name:
        return gemm_a4w4_blockscale(rows, B, A_scale, B_scale, out, splitK=split or 0)[:m]
    gemm_a4w4_asm(rows, B, A_scale, B_scale, out, name, bias, alpha, beta, bpreshuffle, split)
    return out[:m].view(*A.shape[:-1], n)


def gemm_a4w4_asm(
    A: Tensor,
    B: Tensor,
    A_scale: Tensor,
    B_scale: Tensor,
    out: Tensor,
    kernelName: str,
    bias: Tensor | None = None,
    alpha: float | None = 1.0,
    beta: float | None = 0.0,
    bpreshuffle: bool | None = True,
    log2_k_split: int | None = None,
) -> Tensor:
    note_build("module_gemm_a4w4_asm", 20)
    if out.dtype != dtypes.bf16 or A.dtype != dtypes.fp4x2:
        raise RuntimeError(
            f"gemm_a4w4_asm needs A as {dtypes.fp4x2} and out as {dtypes.bf16}, "
            f"not {A.dtype} and {out.dtype}"
        )
    if alpha is None or beta is None:
        raise RuntimeError("gemm_a4w4_asm needs numbers for alpha and beta")
    m, n, k = A.shape[0], B.shape[0], 2 * A.shape[1]
    tile, split = _choose_kernel(kernelName, m, n, log2_k_split)
    if k % (1 << split):
        raise RuntimeError(f"gemm_a4w4_asm cannot split K={k} into {1 << split} equal parts")
    if tile.splits_k and (alpha, beta) != (1, 0):
        uncovered(f"alpha and beta on the {tile} tile")
    if split and runs_kernels():
        out.zero_()
    product = Product.of(A, B, A_scale, B_scale, out, log2_split=split)
    multiply("gemm_a4w4_asm", product, tile.grid(m, n, k, split), kernel=str(tile))
    return out


def _choose_kernel(name: str, m: int, n: int, split: int | None) -> tuple[asm_gemm.Tile, int]:
    if name == "":
        return asm_gemm.heuristic_kernel(m, n, split)
    if name == asm_gemm.UNSHUFFLED_KERNEL:
        uncovered("the noBpreShuffle kernel of gemm_a4w4_asm")
    if name not in _TILE_BY_NAME:
        raise RuntimeError(f"gemm_a4w4_asm has no kernel named {name!r}")
    tile = _TILE_BY_NAME[name]
    if not tile.suits(n):
        report_uncovered(f"the {tile} tile on n={n}, which aiter itself avoids")
    return tile, (split or 0) if tile.splits_k else 0


def gemm_a4w4_blockscale(
    XQ: Tensor, WQ: Tensor, x_scale: Tensor, w_scale: Tensor, Out: Tensor, splitK: int = 0
) -> Tensor:
    note_build("module_gemm_a4w4_blockscale")
    if XQ.dtype != WQ.dtype or x_scale.dtype != w_scale.dtype:
        raise RuntimeError("gemm_a4w4_blockscale needs one dtype for codes and one for scales")
    if Out.dtype not in (dtypes.bf16, dtypes.fp16):
        raise RuntimeError(f"gemm_a4w4_blockscale cannot write {Out.dtype}")
    if splitK:
        raise RuntimeError("This GEMM is not supported! gemm_a4w4_blockscale cannot split K")
    multiply("gemm_a4w4_blockscale", Product.of(XQ, WQ, x_scale, w_scale, Out), None)
    return Out
