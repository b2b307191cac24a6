"""The wgmma kernels of fused-moe: in a numpy model anywhere, and for real on an sm_90 card."""

import itertools
import runpy
from types import SimpleNamespace

import pytest
import torch

from harness import mxfp4
from harness.aiter_facts.moe_dispatch import FUSED_QUANTISER_TOKENS, Layer, default_choice
from harness.problems.moe_mxfp4 import PROBLEM
from harness.variants import load_variant, render_source
from harness.workspace import BUNDLED, Workspace
from tests.backends.gluon_model import run_module, tensor

WORKSPACE = Workspace(BUNDLED)
SOURCE = render_source(load_variant("moe-h100", WORKSPACE), WORKSPACE)
MODEL = run_module(SOURCE)
HAS_CARD = (
    torch.version.hip is None
    and torch.cuda.is_available()
    and torch.cuda.get_device_capability() == (9, 0)
)
ON_CARD = pytest.param("cuda", marks=pytest.mark.skipif(not HAS_CARD, reason="needs an sm_90 GPU"))
TILES = {
    "block_m": 16,
    "up_block_n": 256,
    "up_warps": 8,
    "up_stages": 3,
    "down_block_n": 128,
    "down_warps": 4,
    "down_stages": 4,
    "down_tiles": 2,
}


@pytest.fixture(scope="module", params=["cpu", ON_CARD])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def kernels(device, tmp_path_factory):
    if device == "cpu":
        return MODEL
    path = tmp_path_factory.mktemp("wgmma") / "submission.py"
    path.write_text(SOURCE, "utf-8")
    return SimpleNamespace(**runpy.run_path(str(path)))


def inputs(device, *sizes):
    case = dict(zip(PROBLEM.shape_keys, sizes, strict=True)) | {"seed": 1}
    return list(PROBLEM.generate(case, device))


@pytest.mark.parametrize(
    ("sizes", "tiles"),
    [
        ((512, 256, 3, 2, 1, 19), {}),
        # Blocks with and without their extra part, and more steps than a ring has slots.
        ((512, 768, 2, 1, 0, 27), {"block_m": 8, "extra_m": 8, "down_stages": 2}),
        # So few tokens that the reference does not quantise them.
        ((512, 256, 8, 2, 0, 1), {"up_block_n": 64, "up_warps": 4, "up_stages": 8}),
    ],
)
def test_results_match_the_reference(kernels, device, sizes, tiles):
    data = inputs(device, *sizes)
    result = kernels.moe_layer(data, **TILES | tiles)
    torch.testing.assert_close(result, PROBLEM.reference(data), rtol=0.02, atol=0.02)


def test_every_token_may_choose_the_same_expert_twice(kernels, device):
    data = inputs(device, 512, 256, 3, 2, 1, 19)
    data[10] = torch.ones_like(data[10])
    result = kernels.moe_layer(data, **TILES)
    torch.testing.assert_close(result, PROBLEM.reference(data), rtol=0.02, atol=0.02)


def test_one_expert_a_token_is_exact_for_scales_far_from_one(kernels, device):
    """Each group's weights are scaled by a power of two, and what meets them by its inverse."""
    data = inputs(device, 512, 256, 2, 1, 0, 16)
    expected = PROBLEM.reference(data)
    room = 127 + 33 - int(data[3].view(torch.uint8).max())  # up to 2^33, the documented limit
    by_hidden = torch.linspace(-88, room, 16, device=device).round()
    data[0] = data[0] * (2**-by_hidden).repeat_interleave(32).bfloat16()
    gate_up = data[3].view(torch.uint8).view(2, 2, 256, 16) + by_hidden
    data[7] = mxfp4.shuffle_scales(gate_up.view(-1, 16).to(torch.uint8))
    data[8] = mxfp4.shuffle_scales(data[4].view(torch.uint8) - 70)
    data[9] = data[9] * 2.0**70
    assert torch.equal(kernels.moe_layer(data, **TILES), expected)


@pytest.mark.parametrize(
    ("ties", "rounding"), [("away", mxfp4.MOE_ACTIVATIONS), ("even", mxfp4.MOE_WEIGHTS)]
)
def test_every_bf16_value_of_a_group_rounds_as_in_the_reference(ties, rounding):
    values = torch.arange(0x3C00, 0x40E0, dtype=torch.int16).view(torch.bfloat16)
    values = torch.cat([values, -values]).view(-1, 16)
    largest = torch.tensor([0, 2.98, 3, 3.48, 3.5, 5.97, 6, 6.97, 7]).bfloat16()
    x = torch.cat([torch.cat([values, top.expand_as(values)], 1) for top in largest])
    rounded, scales = MODEL.round_to_fp4(tensor(x.float().numpy()), ties)
    got = torch.tensor(rounded * 2.0 ** (scales - 127)).float().view(x.shape)
    assert torch.equal(got, mxfp4.dequantise(*mxfp4.quantise(x, rounding)))


def test_the_rule_for_ties_is_aiters_choice_of_kernels():
    sizes = [256, 512, 768, 1792, 7168], [256, 1024], [8, 32, 256], [1, 8], [0, 1]
    for shape in itertools.product(*sizes, [1, 3, 8, 16, 1024, 1025]):
        layer, tokens = Layer.of(dict(zip(PROBLEM.shape_keys, shape, strict=True))), shape[-1]
        quantised = "away" if tokens <= FUSED_QUANTISER_TOKENS else "even"
        ties = MODEL.activation_ties(tokens, layer.topk, layer.experts, layer.hidden, layer.inter)
        assert ties == (None if default_choice(layer).split > 1 else quantised), shape
