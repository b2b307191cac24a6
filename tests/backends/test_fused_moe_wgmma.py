"""The wgmma kernels of fused-moe on a real sm_90 card. test_fused_moe.py compiles them anywhere."""

from types import SimpleNamespace

import pytest
import torch

from harness import mxfp4
from harness.problems.moe_mxfp4 import PROBLEM
from tests.backends.test_fused_moe import ROUNDINGS, case_of, groups_near_every_tie, source_of

pytestmark = pytest.mark.skipif(
    torch.version.hip is not None
    or not torch.cuda.is_available()
    or torch.cuda.get_device_capability() != (9, 0),
    reason="needs an sm_90 GPU",
)

BLOCKS = {"block_m": 16, "down_tiles": 2}


@pytest.fixture(scope="module")
def kernels():
    names = {}
    exec(source_of("moe-h100"), names)
    return SimpleNamespace(**names)


def inputs(*sizes):
    return list(PROBLEM.generate(case_of(*sizes), "cuda"))


def assert_matches(result, data):
    torch.testing.assert_close(result, PROBLEM.reference(data), rtol=0.02, atol=0.02)


@pytest.mark.parametrize(
    ("sizes", "blocks"),
    [
        ((512, 256, 3, 2, 1, 19), {}),
        # Experts that are cut and that are not, and a last item with fewer tiles.
        ((768, 768, 4, 1, 1, 47), {"block_m": 8, "extra_m": 8}),
        # So few tokens that the reference does not quantise them.
        ((512, 256, 8, 2, 0, 1), {"down_tiles": 64}),
        # More experts than routers, many items for each SM, and ties to even.
        ((256, 256, 1100, 3, 2, 1031), {"block_m": 32, "down_tiles": 1}),
    ],
)
def test_results_match_the_reference(kernels, sizes, blocks):
    data = inputs(*sizes)
    assert_matches(kernels.moe_layer(data, **BLOCKS | blocks), data)


def test_every_token_may_choose_the_same_expert_twice(kernels):
    data = inputs(512, 256, 3, 2, 1, 19)
    data[10] = torch.ones_like(data[10])
    assert_matches(kernels.moe_layer(data, **BLOCKS), data)


def test_blocks_of_every_width_are_exact_in_every_call(kernels):
    counts = torch.tensor([*range(1, 153, 4), 152, 153], device="cuda")
    data = inputs(1024, 256, len(counts), 1, 0, int(counts.sum()))
    experts = torch.repeat_interleave(counts).int()
    data[10] = experts[torch.randperm(len(experts), generator=torch.manual_seed(1))].unsqueeze(1)
    expected = PROBLEM.reference(data)
    for _ in range(200):
        result = kernels.moe_layer(data, block_m=64, extra_m=88, down_tiles=1)
        assert torch.equal(result, expected)


def test_one_expert_a_token_is_exact_for_scales_far_from_one(kernels):
    """Each group's weights are scaled by a power of two, and what meets them by its inverse."""
    data = inputs(512, 256, 2, 1, 0, 16)
    expected = PROBLEM.reference(data)
    room = 127 + 33 - int(data[3].view(torch.uint8).max())  # up to 2^33, the documented limit
    by_hidden = torch.linspace(-88, room, 16, device="cuda").round()
    data[0] = data[0] * (2**-by_hidden).repeat_interleave(32).bfloat16()
    gate_up = data[3].view(torch.uint8).view(2, 2, 256, 16) + by_hidden
    data[7] = mxfp4.shuffle_scales(gate_up.view(-1, 16).to(torch.uint8))
    data[8] = mxfp4.shuffle_scales(data[4].view(torch.uint8) - 70)
    data[9] = data[9] * 2.0**70
    assert torch.equal(kernels.moe_layer(data, **BLOCKS), expected)


@pytest.mark.parametrize("ties", ROUNDINGS)
def test_every_bf16_value_of_a_group_rounds_as_in_the_reference(kernels, ties):
    states = groups_near_every_tie().cuda().view(-1, 256)
    tokens = len(states)
    prepare, _ = kernels.build_moe(
        hidden=256, inter=256, experts=1, topk=1, ties=1 + (ties == "even"), extra_m=0, **BLOCKS
    )
    experts, plan = (torch.zeros(size, dtype=torch.int32).cuda() for size in (tokens, 9 * tokens))
    x, out = torch.empty_like(states), torch.ones_like(states)
    arguments = (states, experts, plan, x, out, tokens)
    kernels.launch_moe(prepare, kernels.ROUTERS + tokens, kernels.PREPARERS, 0, *arguments)
    # Stored [step, word, value % 4, group, value // 4].
    in_order = x.view(-1, 4, 4, 4, 2).permute(0, 3, 1, 4, 2).reshape(states.shape)
    assert torch.equal(in_order.float(), mxfp4.dequantise(*mxfp4.quantise(states, ROUNDINGS[ties])))
    assert not out.any()
