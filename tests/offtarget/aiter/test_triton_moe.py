"""aiter's Triton MoE kernels, and the sorter that goes with them."""

import pytest
import torch
import triton.language as tl

from harness import mxfp4
from tests.patched import findings, patched

TOKENS, EXPERTS, N, K, BLOCK = 12, 3, 64, 256, 16
CONFIG = {"BLOCK_SIZE_M": BLOCK, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 128, "GROUP_SIZE_M": 1}


def aligned(ids, padding, block=BLOCK, room=8):
    import aiter

    sizes = (room * block, room, room, 1)
    outputs = [torch.full((size,), padding, dtype=torch.int32, device="cuda") for size in sizes]
    aiter.moe_align_block_size(ids, EXPERTS, block, *outputs)
    return outputs


def layer(is_fp4, padding=2 * TOKENS):
    """Return the arguments after C, and each routed row's weighted product."""
    torch.manual_seed(0)
    x, w = (torch.randn(rows, K, device="cuda").bfloat16() for rows in (TOKENS, EXPERTS * N))
    weights, ids = torch.rand(TOKENS, EXPERTS, device="cuda").topk(2)
    (a, a_scales), (b, b_scales) = mxfp4.quantise(x), mxfp4.quantise(w)
    rows = mxfp4.dequantise(a, a_scales) if is_fp4 else x.float()
    matrices = mxfp4.dequantise(b, b_scales).view(EXPERTS, N, K)
    factors = torch.tensor([2.0, 1.0, 0.5], device="cuda")
    products = torch.einsum("tk,tcnk->tcn", rows, matrices[ids]) * factors[ids, None] / 16
    slots, experts, _, count = aligned(ids, padding)
    operands = (a if is_fp4 else x, b.view(EXPERTS, N, -1))
    rest = (
        *(factors[2:] / 8, factors, torch.cat([a_scales] * 2) if is_fp4 else None),
        *(b_scales.view(EXPERTS, N, -1), weights, ids, slots, experts, count),
        *(True, 2, False, False, CONFIG, tl.bfloat16),
    )
    return operands, rest, (products * weights[..., None]).bfloat16()


@patched("any")
def test_the_sorter_leaves_padding_unset_and_keeps_no_order_within_an_expert():
    ids = torch.tensor([[2, 0], [0, 2], [2, 0], [2, 2]], device="cuda")
    slots, experts, rows_left, count = aligned(ids, -1, block=2, room=5)
    assert slots.tolist() == [5, 2, 1, -1, 7, 6, 4, 3, 0, -1]
    assert (experts.tolist(), rows_left.tolist()) == ([0, 0, 2, 2, 2], [3, 1, 5, 3, 1])
    assert count.item() == 10
    aligned(ids, -1, block=2, room=4)
    assert "past the end" in findings()["aiter-out-of-bounds"]


@pytest.mark.parametrize("is_fp4", [True, False])
@patched("any")
def test_both_kernels_give_each_routed_rows_product(is_fp4):
    from aiter.ops.triton.moe.moe_op_mxfp4 import fused_moe_mxfp4
    from aiter.ops.triton.moe.moe_op_mxfp4_silu_fused import fused_moe_mxfp4_silu

    operands, rest, expected = layer(is_fp4)
    plain, gated = torch.zeros_like(expected), expected.new_zeros(2 * TOKENS, N // 2)
    fused_moe_mxfp4(*operands, plain, *rest)
    fused_moe_mxfp4_silu(*operands, gated, *rest)
    torch.testing.assert_close(plain, expected)
    gate, up = expected.float().view(-1, N).chunk(2, dim=1)
    torch.testing.assert_close(gated, (gate * gate.sigmoid() * up).bfloat16())


@pytest.mark.parametrize(
    ("padding", "code"), [(-1, "aiter-out-of-bounds"), (2 << 24, "read-far-outside-tensor")]
)
@patched()
def test_padding_that_is_unset_or_from_cks_sorter_fails(padding, code):
    from aiter.ops.triton.moe.moe_op_mxfp4 import fused_moe_mxfp4

    operands, rest, expected = layer(True, padding)
    fused_moe_mxfp4(*operands, expected, *rest)
    assert list(findings()) == [code]
