"""The sorted slots through which aiter's MoE kernels find their tokens and experts.

Rows are grouped by expert, and each group is padded to whole blocks. A slot holds
token | choice << 24; a padding slot holds the number of tokens.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from harness import mxfp4, trace
from harness.findings import Code, Severity
from harness.offtarget.aiter.builds import note_build
from harness.offtarget.aiter.calls import launch, uncovered
from harness.offtarget.aiter.memory import Pointer
from harness.offtarget.launch import runs_kernels

BLOCK_MISMATCH = Code(
    "moe-block-mismatch",
    Severity.ERROR,
    "A stage kernel's tile has another number of rows than the blocks that the tokens were "
    "sorted into. aiter does not check this, and the kernel then takes the wrong experts.",
    "Make the second number of each CK tile, or FlyDSL's tile_m, equal to block_m.",
)
SHARED_BLOCK_MISMATCH = Code(
    "moe-shared-block-mismatch",
    Severity.ALTERS_REFERENCE,
    "As `moe-block-mismatch`, through settings of `fused_moe` that the board's reference gets too. "
    "Both then take the wrong experts, so the board may pass it.",
    "Make the second number of each CK tile, or FlyDSL's tile_m, equal to block_m.",
)

_CHOICE_SHIFT = 24
_TOKEN_MASK = (1 << _CHOICE_SHIFT) - 1
_SORTED_BLOCK = "sorted_in_blocks_of"
"""An attribute that the sorter leaves on its expert ids, for `check_block`."""
_SHARED = "sorted_as_for_the_reference"


@dataclass(frozen=True)
class Slots:
    """The slots that are not padding."""

    positions: Tensor
    tokens: Tensor
    choices: Tensor

    @classmethod
    def read(cls, sorted_ids: Tensor, num_valid_ids: Tensor, token_count: int) -> "Slots":
        ids = sorted_ids[: int(num_valid_ids[0])].long()
        positions = ((ids & _TOKEN_MASK) < token_count).nonzero().flatten()
        return cls(positions, ids[positions] & _TOKEN_MASK, ids[positions] >> _CHOICE_SHIFT)

    def rows(self, topk: int) -> Tensor:
        """Indices into a tensor with `topk` rows a token."""
        return self.tokens if topk == 1 else self.tokens * topk + self.choices


def sort_tokens(
    name: str,
    topk_ids: Tensor,
    topk_weights: Tensor,
    outputs: tuple[Tensor, ...],
    experts: int,
    block: int,
    expert_parallel: bool,
) -> None:
    """Both sorters give the same result, and zero the layer's output."""
    sorted_ids, sorted_weights, sorted_experts, num_valid_ids, moe_buf = outputs
    if expert_parallel:
        uncovered(f"{name} with an expert mask or a count of local tokens")
    if topk_weights.dtype != torch.float32:
        raise RuntimeError(f"{name} needs float32 routing weights, not {topk_weights.dtype}")
    if topk_ids.dtype != torch.int32:
        uncovered(f"{name} on expert ids as {topk_ids.dtype}")
    note_build(f"module_{name.removesuffix('_fwd')}")
    setattr(sorted_experts, _SORTED_BLOCK, block)
    if not launch(name, {"topk_ids": topk_ids, "experts": experts, "block_m": block}):
        return
    tokens, topk = topk_ids.shape
    # The sorters get only addresses, so they read a slice of the routing as if it were contiguous.
    ids = Pointer(name, "topk_ids", topk_ids).read((tokens * topk,), (1,))
    weights = Pointer(name, "topk_weights", topk_weights).read((tokens * topk,), (1,))
    order, positions, owners = grouped(name, ids, experts, block)
    used = len(owners) * block
    sorted_ids[:used] = tokens | topk << _CHOICE_SHIFT
    sorted_ids[positions] = (order // topk | order % topk << _CHOICE_SHIFT).int()
    sorted_weights[:used] = 0
    sorted_weights[positions] = weights[order]
    sorted_experts[: len(owners)] = owners
    num_valid_ids[0], num_valid_ids[1:] = used, tokens
    moe_buf.zero_()


def grouped(name: str, ids: Tensor, experts: int, block: int) -> tuple[Tensor, Tensor, Tensor]:
    """Return the indices of `ids` by expert, the slot of each, and the expert of each block."""
    chosen, order = ids.long().sort(stable=True)
    if chosen[0] < 0 or chosen[-1] >= experts:
        uncovered(f"{name} on expert ids outside 0 to {experts - 1}")
    counts = chosen.bincount(minlength=experts)
    blocks = -(-counts // block)
    padding = blocks * block - counts
    positions = torch.arange(len(order), device=order.device)
    positions += (padding.cumsum(0) - padding)[chosen]
    return order, positions, torch.repeat_interleave(blocks)


def check_block(kernel: str, tile_m: int, sorted_experts: Tensor) -> None:
    block = getattr(sorted_experts, _SORTED_BLOCK, tile_m)
    if block != tile_m:
        code = SHARED_BLOCK_MISMATCH if hasattr(sorted_experts, _SHARED) else BLOCK_MISMATCH
        trace.report(code(f"{kernel} takes {tile_m} rows at a time, but block_m is {block}."))


def note_shared_settings(sorted_experts: Tensor) -> None:
    """Note that the block and the kernels come from where the reference's call takes them."""
    setattr(sorted_experts, _SHARED, True)


def blocks_in_use(sorted_experts: Tensor, num_valid_ids: Tensor, tile_m: int) -> int:
    """Return how many of the expert ids the sorter has written."""
    block = getattr(sorted_experts, _SORTED_BLOCK, tile_m)
    return min(-(-int(num_valid_ids[0]) // block), len(sorted_experts))


def sorted_scales(
    scales: Tensor, sorted_ids: Tensor, num_valid_ids: Tensor, token_count: int, topk: int
) -> Tensor:
    """One row of scales a slot, in the shuffled layout."""
    columns = scales.shape[1]
    if columns % 8:
        uncovered("sorting the scales of rows that are not a multiple of 256")
    by_slot = scales.new_full((mxfp4.round_up(len(sorted_ids), 32), columns), mxfp4.POISON)
    if runs_kernels():
        slots = Slots.read(sorted_ids, num_valid_ids, token_count)
        by_slot[: int(num_valid_ids[0])] = 0
        by_slot[slots.positions] = scales[slots.rows(topk)]
    return mxfp4.shuffle_scales(by_slot)[: len(by_slot)].view(torch.float8_e8m0fnu)
