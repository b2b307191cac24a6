"""FlyDSL's stage 2, for fp4 activations and a bf16 result."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from harness import trace
from harness.aiter_facts.moe_kernels import FLYDSL_STAGE2
from harness.findings import Code, Severity
from harness.offtarget.aiter.calls import launch, uncovered
from harness.offtarget.aiter.moe_slots import BLOCK_MISMATCH, SHARED_BLOCK_MISMATCH
from harness.offtarget.aiter.moe_stages import Stage

EMPTY_KERNEL = Code(
    "moe-empty-kernel",
    Severity.ALTERS_REFERENCE,
    "A FlyDSL tile is too small for its kernel to multiply anything, so the output is all zeros. "
    "The board passes that only if its reference is given the same tile.",
    "Use a tile_m of 32 or 64 and a tile_k of 256.",
)

_STEP_M, _STEP_K = 32, 256
"""The kernel's loops make tile_m // 32 and tile_k // 256 trips."""

_KERNEL_PARAMS: dict[str, dict[str, Any]] = {
    f"flydsl_moe2_a{a}_wfp4_{out}_t{m}x{n}x256_{mode}": {
        **{"stage": 2, "a_dtype": a, "b_dtype": "fp4", "out_dtype": out, "mode": mode},
        **{"tile_m": m, "tile_n": n, "tile_k": 256, "MPerBlock": m},
    }
    for a, out, m, n, mode in product(
        ("fp8", "fp4", "fp16"), ("bf16", "f16"), (32, 64), (128, 256), ("atomic", "reduce")
    )
}


def get_flydsl_kernel_params(name: str) -> dict[str, Any] | None:
    return _KERNEL_PARAMS.get(name)


def flydsl_moe_stage2(
    inter_states: Tensor,
    w2: Tensor,
    sorted_token_ids: Tensor,
    sorted_expert_ids: Tensor,
    num_valid_ids: Tensor,
    out: Tensor | None = None,
    topk: int = 1,
    *,
    tile_m: int = 32,
    tile_n: int = 128,
    tile_k: int = 256,
    a_dtype: str = "fp8",
    b_dtype: str = "fp4",
    out_dtype: str = "bf16",
    mode: str = "atomic",
    w2_scale: Tensor | None = None,
    a2_scale: Tensor | None = None,
    sorted_weights: Tensor | None = None,
) -> Tensor:
    name, kernel = "flydsl_moe_stage2", f"flydsl-{tile_m}x{tile_n}-{mode}"
    form = (a_dtype, b_dtype, out_dtype)
    is_empty = tile_m < _STEP_M or tile_k < _STEP_K
    is_shipped = kernel in FLYDSL_STAGE2 and tile_k == _STEP_K
    if form != ("fp4", "fp4", "bf16") or not (is_empty or is_shipped):
        uncovered(f"the FlyDSL kernel {kernel} for {form} with tile_k {tile_k}")
    if out is None:
        out = w2.new_empty((len(inter_states), w2.shape[1]), dtype=torch.bfloat16)
    if is_empty:
        for code in (BLOCK_MISMATCH, SHARED_BLOCK_MISMATCH):
            trace.withdraw(code)  # Nothing of stage 1 reaches the output.
        tile = f"{tile_m}x{tile_n}x{tile_k}"
        trace.report(EMPTY_KERNEL(f"FlyDSL's stage 2 with the tile {tile} computes only zeros."))
        launch(name, {"kernel": f"flydsl-{tile}-{mode}", "block_m": tile_m})
        return out.zero_()
    if sorted_weights is None or a2_scale is None:
        uncovered(f"{name} without routing weights or scales")
    routing = (sorted_token_ids, sorted_expert_ids, num_valid_ids)
    stage = Stage(name, tile_m, inter_states, a2_scale, w2, w2_scale, True, *routing)
    if stage.launch(out, kernel=kernel):
        out.copy_(stage.weighted_sum(sorted_weights, topk))
    return out
