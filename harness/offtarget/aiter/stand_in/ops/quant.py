"""The torch, HIP and Triton quantisers that aiter hands out by quantisation type."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from harness import mxfp4
from harness.offtarget.aiter.builds import note_build
from harness.offtarget.aiter.calls import uncovered
from harness.offtarget.aiter.memory import Pointer, as_bytes
from harness.offtarget.aiter.quantise import run_quantiser

from ..utility import dtypes, fp4_utils
from . import triton as triton
from .enum import QuantType


def per_1x32_f4_quant(
    x: Tensor,
    scale: Tensor | None = None,
    quant_dtype: torch.dtype = dtypes.fp4x2,
    shuffle: bool = False,
) -> tuple[Tensor, Tensor]:
    assert quant_dtype == dtypes.fp4x2
    rows = x.view(-1, x.shape[-1])
    if rows.shape[1] % mxfp4.GROUP:
        uncovered("per_1x32_f4_quant on rows that are not a multiple of 32")
    codes, scales = run_quantiser("per_1x32_f4_quant", rows, mxfp4.MOE_WEIGHTS, shuffle=shuffle)
    return _typed(codes.view(*x.shape[:-1], -1), scales, shuffle)


def per_1x32_f4_quant_hip(
    x: Tensor,
    scale: Tensor | None = None,
    quant_dtype: torch.dtype = dtypes.fp4x2,
    shuffle: bool = False,
    num_rows: Tensor | None = None,
    num_rows_factor: int = 1,
) -> tuple[Tensor, Tensor]:
    name = "per_1x32_f4_quant_hip"
    m, n = x.shape
    assert quant_dtype == dtypes.fp4x2
    assert n % 2 == 0
    if scale is not None:
        raise ValueError(f"{name} takes no static scale")
    note_build("module_quant", 24)
    if n % mxfp4.GROUP or x.dtype not in (dtypes.bf16, dtypes.fp16):
        raise RuntimeError(f"{name} needs fp16 or bf16 rows that are a multiple of 32")
    if num_rows is not None:
        uncovered(f"{name} with num_rows")
    if shuffle and n % 256:
        uncovered(f"{name}'s faulty shuffle of rows that are not a multiple of 256")
    rows = Pointer(name, "x", x).read((m, n), (x.stride(0), 1))
    return _typed(*run_quantiser(name, rows, mxfp4.MOE_WEIGHTS, shuffle=shuffle), shuffle)


def dynamic_per_group_scaled_quant_fp4(
    out: Tensor,
    input: Tensor,
    scales: Tensor,
    group_size: int = 32,
    shuffle_scale: bool = True,
    num_rows: Tensor | None = None,
    num_rows_factor: int = 1,
) -> None:
    name = "dynamic_per_group_scaled_quant_fp4"
    if group_size != mxfp4.GROUP or out.dtype != dtypes.fp4x2 or not input.is_contiguous():
        uncovered(f"{name} other than from contiguous rows to fp4x2 in groups of 32")
    rows = input.flatten(end_dim=-2)
    codes, stored = per_1x32_f4_quant_hip(rows, shuffle=shuffle_scale, num_rows=num_rows)
    written = stored[: mxfp4.round_up(len(rows), 32)]
    for key, tensor, result in (("out", out, codes), ("scales", scales, written)):
        target = Pointer(name, key, as_bytes(tensor)).target((result.numel(),), (1,))
        target.copy_(result.view(torch.uint8).flatten())


def per_1x32_f4_quant_triton(
    x: Tensor,
    scale: Tensor | None = None,
    quant_dtype: torch.dtype = dtypes.fp4x2,
    shuffle: bool = False,
) -> tuple[Tensor, Tensor]:
    assert quant_dtype == dtypes.fp4x2
    return fp4_utils.dynamic_mxfp4_quant(x, shuffle=shuffle)


def get_torch_quant(qType: QuantType) -> Callable[..., Any]:
    return _quantiser(qType, per_1x32_f4_quant)


def get_hip_quant(qType: QuantType) -> Callable[..., Any]:
    return _quantiser(qType, per_1x32_f4_quant_hip)


def get_triton_quant(qType: QuantType) -> Callable[..., Any]:
    return _quantiser(qType, per_1x32_f4_quant_triton)


def _quantiser(kind: QuantType, for_mxfp4: Callable[..., Any]) -> Callable[..., Any]:
    if kind == QuantType.per_1x32:
        return for_mxfp4
    if kind == QuantType.No:
        return lambda x, *_, **__: (x, None)
    return lambda *_, **__: uncovered(f"the quantisers for {kind}")


def _typed(codes: Tensor, scales: Tensor, shuffle: bool) -> tuple[Tensor, Tensor]:
    stored = mxfp4.shuffle_scales(scales) if shuffle else scales
    return codes.view(dtypes.fp4x2), stored.view(dtypes.fp8_e8m0)
