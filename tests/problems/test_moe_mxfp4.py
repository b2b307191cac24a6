import math

import pytest
import torch

from harness import mxfp4
from harness.errors import UsageError
from harness.problems.moe_mxfp4 import PROBLEM

DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


def raw(tensor):
    return tensor.view(torch.uint8)


@pytest.mark.parametrize("make", [PROBLEM.generate, PROBLEM.outline])
def test_inputs_have_the_boards_shapes_and_types(small, make):
    *tensors, config = make(small, "cpu")
    fp4, e8m0 = torch.float4_e2m1fn_x2, torch.float8_e8m0fnu
    weights = [((9, 512, 256), fp4), ((9, 512, 128), fp4), ((4608, 16), e8m0), ((4608, 8), e8m0)]
    routing = [((16, 3), torch.float32), ((16, 3), torch.int32)]
    expected = [((16, 512), torch.bfloat16), *weights, *weights, *routing]
    assert [(tensor.shape, tensor.dtype) for tensor in tensors] == expected
    assert [i for i, tensor in enumerate(tensors) if hasattr(tensor, "is_shuffled")] == [5, 6]
    assert (config["total_top_k"], config["d_expert_pad"], config["bs"]) == (3, 256, 16)


@pytest.mark.parametrize("device", DEVICES)
def test_shuffled_inputs_hold_the_plain_ones_across_chunks(small, device):
    data = PROBLEM.generate(small | {"dhidden": 1280}, device)
    for plain in (1, 2):
        assert torch.equal(raw(data[plain + 4]), mxfp4.shuffle_weight(raw(data[plain])))
        assert torch.equal(raw(data[plain + 6]), mxfp4.shuffle_scales(raw(data[plain + 2])))


@pytest.mark.parametrize("device", DEVICES)
def test_a_seed_decides_every_input(small, device):
    first, again, other = (PROBLEM.generate(small | {"seed": s}, device)[:-1] for s in (1, 1, 2))
    assert all(torch.equal(raw(a), raw(b)) for a, b in zip(first, again, strict=True))
    assert not any(torch.equal(raw(a), raw(b)) for a, b in zip(first, other, strict=True))


def test_routing_is_an_unnormalised_top_k_followed_by_the_shared_experts(small):
    *_, weights, ids, _ = PROBLEM.generate(small | {"nsharedexperts": 2}, "cpu")
    assert (ids[:, 2:] == torch.tensor([8, 9])).all() and (weights[:, 2:] == 1).all()
    assert (ids[:, :2] < 8).all() and (ids[:, 0] != ids[:, 1]).all()
    routed = weights[:, :2].sum(1)
    assert (routed > 2 / 8).all() and (routed < 1).all()


@pytest.mark.parametrize("device", DEVICES)
def test_weights_have_the_spread_of_quantised_normal_ones(small, device):
    data = PROBLEM.generate(small, device)
    normal = torch.randn(4608, 512, generator=torch.Generator().manual_seed(0)).bfloat16()
    real = mxfp4.quantise(normal / math.sqrt(512), mxfp4.MOE_WEIGHTS)
    for drawn, expected in zip((data[1], data[3]), real, strict=True):
        shares = [
            raw(t).cpu().flatten().bincount(minlength=256) / t.numel() for t in (drawn, expected)
        ]
        assert (shares[0] - shares[1]).abs().sum() < 0.04
    # A kernel that reads the wrong row or the wrong expert must get other values.
    assert len(raw(data[1]).flatten(end_dim=1).unique(dim=0)) > 0.9 * 4608


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"dhidden": 320}, "multiples of 256"),
        ({"dexpert": 128}, "multiples of 256"),
        ({"nexpertspertoken": 9}, "cannot exceed"),
        ({"nsharedexperts": -1}, "0 or more"),
        ({"nsharedexperts": 126}, "at most 127"),
        ({"bs": 0}, "bs must be"),
    ],
)
def test_an_impossible_case_is_refused_with_its_reason(small, changes, reason):
    with pytest.raises(UsageError, match=reason):
        PROBLEM.checked_case(small | changes)


def test_the_memory_estimate_covers_two_sets_of_inputs_and_stays_under_12_gb():
    for case in PROBLEM.cases:
        inputs = sum(tensor.nbytes for tensor in PROBLEM.outline(case, "cpu")[:-1])
        assert 2 * inputs < PROBLEM.memory_needed(case) < 12e9


def test_only_the_boards_sizes_are_too_large_to_interpret(small):
    assert PROBLEM.smaller_case(small) is None
    assert all(PROBLEM.smaller_case(case | {"seed": 1}) == small for case in PROBLEM.cases)


def test_tokens_have_the_tails_that_they_have_on_a_gpu():
    case = dict(zip(PROBLEM.shape_keys, (1024, 256, 1, 1, 0, 1024), strict=True)) | {"seed": 0}
    assert PROBLEM.generate(case, "cpu")[0].abs().max() > 4
