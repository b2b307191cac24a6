"""The steps that aiter's Triton GEMM wrappers share."""

from typing import Any

import torch
from torch import Tensor
from triton import cdiv, next_power_of_2

from harness.aiter_facts import triton_gemm
from harness.offtarget.aiter.triton_kernel import StandInKernel

Config = dict[str, Any]
_REDUCE_TILE = (16, 64)


def fit_split(config: Config, k: int) -> None:
    """Rewrite the config's split in place, silently, as the wrappers do."""
    width, block_k, slices = k, config["BLOCK_SIZE_K"], config["NUM_KSPLIT"]
    if slices > 1:
        width, block_k, slices = triton_gemm.fit_split(k, block_k, slices)
    if block_k >= k:
        block_k, slices = next_power_of_2(k), 1
    config.update(
        SPLITK_BLOCK_SIZE=width if slices > 1 else k, BLOCK_SIZE_K=block_k, NUM_KSPLIT=slices
    )


def run_gemm(
    kernels: tuple[StandInKernel, StandInKernel],
    operands: tuple[Tensor, ...],
    shape: tuple[int, int, int],
    y: Tensor | None,
    dtype: torch.dtype,
    config: Config,
    skip_reduce: bool = False,
    partials: torch.dtype = torch.float32,
) -> Tensor:
    """Launch a GEMM kernel on (x, w, scales...), then the reduction if K is split."""
    gemm, reduce = kernels
    x, w, *scales = operands
    m, n, packed_k = shape
    slices = config["NUM_KSPLIT"]
    y = x.new_empty((m, n), dtype=dtype) if y is None else y
    split = slices > 1 and not config.get("ATOMIC_ADD")
    target = x.new_empty((slices, m, n), dtype=partials) if split else y
    programs = slices * cdiv(m, config["BLOCK_SIZE_M"]) * cdiv(n, config["BLOCK_SIZE_N"])
    gemm[(programs,)](
        *(x, w, target, *scales, m, n, packed_k, *x.stride(), *w.stride()),
        *(target.stride() if split else (0, *y.stride())),
        *(stride for tensor in scales for stride in (tensor.stride(0), tensor.stride(1))),
        **config,
    )
    if not split or skip_reduce:
        return target
    reduce[cdiv(m, _REDUCE_TILE[0]), cdiv(n, _REDUCE_TILE[1])](
        *(target, y, m, n, *target.stride(), *y.stride(), *_REDUCE_TILE),
        *(slices, next_power_of_2(slices)),
    )
    return y
