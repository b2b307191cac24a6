"""aiter's two Triton MoE kernels on plain MXFP4 weights: a product, and a gated product.

A slot here is a flat index into the routing, and any slot past the routing's end is padding.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton.language as tl
from torch import Tensor

from harness import mxfp4, trace
from harness.moe.arithmetic import gated
from harness.offtarget.aiter.calls import report_uncovered, uncovered
from harness.offtarget.aiter.memory import OUT_OF_BOUNDS
from harness.offtarget.aiter.triton_kernel import (
    GPU,
    Arguments,
    StandInKernel,
    require_powers_of_two,
)
from harness.offtarget.launch import runs_kernels

_TILE = ("BLOCK_SIZE_M", "BLOCK_SIZE_N", "BLOCK_SIZE_K")
_PARAMETERS = (
    *("a", "b", "c", "a_scale", "b_scale", "a_mx_scale", "b_mx_scale", "weights", "slots"),
    *("experts", "slot_count", "routed", "stride_cm", "stride_cn", "top_k", *_TILE, "GROUP_SIZE_M"),
)
_LEAST_TILE = (16, 32, 64)
"""Smaller tiles were not compared with the real kernels."""


def wrapper(name: str, is_gated: bool) -> Callable[..., None]:
    """Return the function that launches the kernel of this name."""
    kernel = StandInKernel(name, _PARAMETERS, partial(_multiply, is_gated=is_gated))

    def launch(
        A: Tensor,
        B: Tensor,
        C: Tensor,
        A_scale: Tensor,
        B_scale: Tensor,
        A_mx_scale: Tensor | None,
        B_mx_scale: Tensor,
        topk_weights: Tensor,
        topk_ids: Tensor,
        sorted_token_ids: Tensor,
        expert_ids: Tensor,
        num_tokens_post_padded: Tensor,
        mul_routed_weight: bool,
        top_k: int,
        swizzle_mx_a: bool,
        swizzle_mx_b: bool,
        config: dict[str, Any],
        compute_type: tl.dtype,
    ) -> None:
        assert topk_weights.stride(1) == sorted_token_ids.stride(0) == 1, "the routing is strided"
        assert all(map(torch.is_tensor, (A_scale, B_scale, B_mx_scale))), "a scale is missing"
        is_fp4 = A.dtype == torch.uint8
        assert is_fp4 == (A_mx_scale is not None), "A_mx_scale goes with a uint8 A, and only then"
        if torch.float4_e2m1fn_x2 in (A.dtype, B.dtype):
            raise KeyError("aiter takes fp4 operands here only as .view(torch.uint8)")
        c_strides = (C.stride(0), C.stride(1)) if is_gated else (C.stride(1), C.stride(2))
        is_usual = B.stride(2) == B_mx_scale.stride(2) == 1 and A.ndim == 2
        is_usual &= is_fp4 or A.dtype == torch.bfloat16
        if swizzle_mx_a or swizzle_mx_b or compute_type != tl.bfloat16 or not is_usual:
            uncovered(f"{name} with swizzled scales, transposed weights or other types")
        slots, block_m = len(sorted_token_ids), config["BLOCK_SIZE_M"]
        if len(A) < block_m:
            slots = min(slots, len(A) * top_k * block_m)
        kernel[(-(-slots // block_m) * -(-B.shape[1] // config["BLOCK_SIZE_N"]),)](
            *(A, B, C, A_scale, B_scale, A_mx_scale, B_mx_scale),
            topk_weights if mul_routed_weight else None,
            *(sorted_token_ids, expert_ids, num_tokens_post_padded, topk_ids.numel()),
            *(*c_strides, top_k),
            **config,
        )

    return launch


def _multiply(given: Arguments, is_gated: bool) -> None:
    _check_config(given)
    if not runs_kernels():
        return
    slots, owners = _read_slots(given)
    if given["a_mx_scale"]:  # The kernel loads the scales of padding slots too.
        scales = given["a_mx_scale"].tensor
        rows = int(slots.max()) // given["top_k"] + 1
        given["a_mx_scale"].touch((rows, scales.shape[1]), scales.stride())
    is_real = slots < given["routed"]
    slots, owners = slots[is_real], owners[is_real]
    if not len(slots):
        return
    a = _read_a(given, slots // given["top_k"])
    n, count = given["b"].tensor.shape[1], int(owners.max()) + 1
    codes, scales = (
        given[key].read((count, n, a.shape[1] // values), given[key].tensor.stride())
        for key, values in (("b", 2), ("b_mx_scale", mxfp4.GROUP))
    )
    factors = given["a_scale"].read((1,), (1,)) * given["b_scale"].read((count,), (1,))
    products = a.new_empty((len(slots), n))
    for expert in owners.unique().tolist():
        weights, mine = mxfp4.dequantise(codes[expert], scales[expert]), owners == expert
        products[mine] = a[mine] @ weights.T * factors[expert]
    if given["weights"]:
        products *= given["weights"].read((given["routed"],), (1,))[slots, None]
    result = (gated(products.bfloat16().float()) if is_gated else products).bfloat16()
    shape = (int(slots.max()) + 1, result.shape[1])
    target = given["c"].target(shape, (given["stride_cm"], given["stride_cn"]))
    target[slots] = result.to(target.dtype)


def _check_config(given: Arguments) -> None:
    require_powers_of_two(given, *_TILE)
    m, n, k = tile = [given[key] for key in _TILE]
    _, rows, width = given["b"].tensor.shape
    a_bytes = 0.5 if given["a_mx_scale"] else 2
    is_whole = rows % n == 2 * width % k == 0 and given["a"].tensor[0].nbytes == 2 * width * a_bytes
    if not is_whole or any(size < least for size, least in zip(tile, _LEAST_TILE, strict=True)):
        uncovered(f"{given['kernel']} on tiny tiles, or on operands that are not whole tiles")
    for key in ("b", "b_mx_scale", "a_mx_scale"):
        if given[key] and given[key].tensor.dtype != torch.uint8:
            uncovered(f"{given['kernel']} with {key} as {given[key].tensor.dtype}")
    # An upper bound: each stage holds both tiles in A's format, and the result changes its layout.
    operands = given["options"].num_stages * (m + n) * k * (a_bytes + 1 / mxfp4.GROUP)
    if max(operands, 4 * m * n) > GPU.shared_bytes:
        report_uncovered(f"whether these tiles of {given['kernel']} fit in LDS")


def _read_slots(given: Arguments) -> tuple[Tensor, Tensor]:
    """Return the slots of all blocks in use, and the expert of each."""
    block = given["BLOCK_SIZE_M"]
    blocks = -(-int(given["slot_count"].read((1,), (1,))) // block)
    tiles = blocks * given["b"].tensor.shape[1] // given["BLOCK_SIZE_N"]
    if not 0 < tiles <= given["grid"][0]:
        uncovered(f"{given['kernel']} with no slots, or with more than its grid reaches")
    slots = given["slots"].read((blocks * block,), (1,)).long()
    owners = given["experts"].read((blocks,), (1,)).long().repeat_interleave(block)
    if slots.min() < 0:
        cause = "Padding slots must be set to the size of the routing."
        trace.report(OUT_OF_BOUNDS(f"aiter's {given['kernel']} writes before C. {cause}"))
    if owners.min() < 0:
        uncovered(f"{given['kernel']} on blocks that have no expert")
    return slots.where(slots >= 0, given["routed"]), owners


def _read_a(given: Arguments, rows: Tensor) -> Tensor:
    def gathered(key: str, width: int) -> Tensor:
        return given[key].read((int(rows.max()) + 1, width), given[key].tensor.stride())[rows]

    values = gathered("a", given["a"].tensor.shape[1])
    if not given["a_mx_scale"]:
        return values.float()
    return mxfp4.dequantise(values, gathered("a_mx_scale", 2 * values.shape[1] // mxfp4.GROUP))
