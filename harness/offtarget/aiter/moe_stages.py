"""The two products that aiter's CK, CKTile and FlyDSL MoE kernels all compute."""

from dataclasses import dataclass

import torch
from torch import Tensor

from harness import mxfp4
from harness.aiter_facts.moe_dispatch import K_TILE
from harness.moe.arithmetic import Experts, expert_products, reduced
from harness.offtarget.aiter.calls import launch, uncovered
from harness.offtarget.aiter.memory import Pointer, as_bytes
from harness.offtarget.aiter.moe_slots import Slots, blocks_in_use, check_block
from harness.offtarget.compat import DisableTorchFunction


@dataclass(frozen=True)
class Stage:
    """One launch. `x` has a row a token in stage 1, and is [tokens, topk, k] in stage 2."""

    name: str
    tile_m: int
    x: Tensor
    x_scale: Tensor | None
    """None where `x` is bf16."""
    weights: Tensor
    weight_scale: Tensor | None
    shuffled: bool
    """Whether the kernel reads shuffled weights. It always reads shuffled scales."""
    sorted_ids: Tensor
    sorted_experts: Tensor
    num_valid_ids: Tensor

    def launch(self, out: Tensor, **choices: object) -> bool:
        """Record the launch with its resolved choices, and say whether to compute it."""
        x_type = torch.bfloat16 if self.x_scale is None else torch.float4_e2m1fn_x2
        types = (self.x.dtype, self.weights.dtype, out.dtype)
        if types != (x_type, torch.float4_e2m1fn_x2, torch.bfloat16) or self.weight_scale is None:
            uncovered(f"{self.name} on these types or without its scales: {types}")
        n, k = self.weights.shape[1], 2 * self.weights.shape[2]
        if n % K_TILE or k % K_TILE or not out.is_contiguous():
            uncovered(f"{self.name} on sizes that are not multiples of 256, or a strided output")
        check_block(str(choices.get("kernel", self.name)), self.tile_m, self.sorted_experts)
        tensors = {"x": self.x, "weights": self.weights}
        return launch(self.name, {**choices, "block_m": self.tile_m, **tensors})

    def products(self, split: int = 1) -> tuple[Slots, Tensor]:
        """The slots in use, and for each its row times its expert's matrix, in fp32."""
        slots = Slots.read(self.sorted_ids, self.num_valid_ids, len(self.x))
        # Only a tile that disagrees with the sorter can leave the ids that the sorter wrote.
        written = blocks_in_use(self.sorted_experts, self.num_valid_ids, self.tile_m)
        blocks = (slots.positions // self.tile_m).clamp(max=written - 1)
        experts = self.sorted_experts[blocks].clamp(0, len(self.weights) - 1)
        count, n, width = self.weights.shape
        matrices = Experts(
            self._bytes("weights", self.weights, count * n, width).view(count, n, width),
            self._bytes("weight scales", self.weight_scale, count * n, 2 * width // mxfp4.GROUP),
            shuffled_codes=self.shuffled,
            shuffled_scales=True,
        )
        # The runner watches every torch call, which would slow these many small ones down.
        with DisableTorchFunction():
            return slots, expert_products(self._rows(slots, 2 * width), experts, matrices, split)

    def weighted_products(self, sorted_weights: Tensor | None) -> tuple[Slots, Tensor]:
        """The products, each times its routing weight if this stage is given those."""
        slots, terms = self.products()
        if sorted_weights is not None:
            terms *= sorted_weights[slots.positions, None]
        return slots, terms

    def weighted_sum(self, sorted_weights: Tensor | None, topk: int) -> Tensor:
        slots, terms = self.weighted_products(sorted_weights)
        return reduced(terms, slots.rows(topk), len(self.x), topk)

    def _rows(self, slots: Slots, k: int) -> Tensor:
        per_token = self.x.shape[1] if self.x.ndim == 3 else 1
        count, rows = len(self.x) * per_token, slots.rows(per_token)
        if self.x_scale is None:
            return Pointer(self.name, "x", self.x).read((count, k), (k, 1))[rows].float()
        shape = (mxfp4.round_up(int(self.num_valid_ids[0]), 32), k // mxfp4.GROUP)
        scales = mxfp4.unshuffle_scales(self._bytes("x's scales", self.x_scale, *shape), *shape)
        codes = self._bytes("x", self.x, count, k // 2)
        return mxfp4.dequantise(codes[rows], scales[slots.positions])

    def _bytes(self, name: str, tensor: Tensor | None, rows: int, width: int) -> Tensor:
        assert tensor is not None
        return Pointer(self.name, name, as_bytes(tensor)).read((rows, width), (width, 1))
