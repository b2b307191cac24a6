"""Conversions, the scale shuffle, and the quantiser that rounds ties away from zero."""

import torch
from torch import Tensor

from harness import mxfp4
from harness.offtarget.aiter.calls import launch, uncovered
from harness.offtarget.aiter.moe_slots import sorted_scales
from harness.offtarget.aiter.quantise import run_quantiser

from . import dtypes

_UNIT_SCALE = 127


def mxfp4_to_f32(x: Tensor) -> Tensor:
    return mxfp4.decode_codes(x)


def e8m0_to_f32(scale_e8m0_biased: Tensor) -> Tensor:
    return mxfp4.decode_scales(scale_e8m0_biased.view(torch.uint8))


def e8m0_shuffle(scale: Tensor | None) -> Tensor | None:
    if scale is None or scale.dtype == torch.float32:
        return scale
    assert scale.ndim == 2, "the scales must have two dimensions"
    if scale.element_size() != 1:
        uncovered(f"e8m0_shuffle on {scale.dtype}")
    launch("e8m0_shuffle", {"scale": scale})
    return mxfp4.shuffle_scales(scale.view(torch.uint8)).view(scale.dtype)


def dynamic_mxfp4_quant(
    x: Tensor, scaling_mode: str = "even", shuffle: bool = False
) -> tuple[Tensor, Tensor]:
    m, n = x.shape
    assert n // 2 % 2 == 0
    if shuffle and n % 256 and m > 32:
        uncovered("fp4_utils.dynamic_mxfp4_quant's faulty shuffle of rows not a multiple of 256")
    codes, scales = run_quantiser(
        "fp4_utils.dynamic_mxfp4_quant", x, mxfp4.MOE_ACTIVATIONS, shuffle=shuffle
    )
    columns = scales.shape[1]
    padded = scales.new_full((mxfp4.round_up(m, 256), mxfp4.round_up(columns, 8)), mxfp4.POISON)
    if shuffle:
        padded[: mxfp4.round_up(m, 32)] = _UNIT_SCALE
    padded[:m, :columns] = scales
    stored = mxfp4.shuffle_scales(padded) if shuffle else padded
    return codes.view(dtypes.fp4x2), stored.view(dtypes.fp8_e8m0)


def moe_mxfp4_sort(
    blockscale_e8m0: Tensor,
    sorted_ids: Tensor,
    num_valid_ids: Tensor,
    token_num: int,
    block_size: int = 32,
) -> Tensor:
    assert block_size % 32 == 0, f"a block of {block_size} rows is not a multiple of 32"
    topk = blockscale_e8m0.shape[1] if blockscale_e8m0.ndim == 3 else 1
    launch("moe_mxfp4_sort", {"scales": blockscale_e8m0})
    scales = blockscale_e8m0.view(torch.uint8).flatten(end_dim=-2)
    return sorted_scales(scales, sorted_ids, num_valid_ids, token_num, topk)
