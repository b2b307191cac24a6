"""FlyDSL's stage 2, for fp4 activations and a bf16 result."""

from itertools import product
from typing import Any

import torch
from torch import Tensor

from harness.aiter_facts.moe_kernels import FLYDSL_STAGE2
from harness.offtarget.aiter.calls import uncovered
from harness.offtarget.aiter.moe_stages import Stage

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
    form = (a_dtype, b_dtype, out_dtype, tile_k)
    if kernel not in FLYDSL_STAGE2 or form != ("fp4", "fp4", "bf16", 256):
        uncovered(f"the FlyDSL kernel {kernel} for {form}")
    if sorted_weights is None or a2_scale is None:
        uncovered(f"{name} without routing weights or scales")
    if out is None:
        out = w2.new_empty((len(inter_states), w2.shape[1]), dtype=torch.bfloat16)
    routing = (sorted_token_ids, sorted_expert_ids, num_valid_ids)
    stage = Stage(name, tile_m, inter_states, a2_scale, w2, w2_scale, True, *routing)
    if stage.launch(out, kernel=kernel):
        out.copy_(stage.weighted_sum(sorted_weights, topk))
    return out
