import numpy as np
import pytest
import torch

from harness import mxfp4
from harness.problems.mxfp4_mm import PROBLEM
from tests.paths import DATA

GOLDEN = np.load(DATA / "mxfp4.npz")
ROUNDINGS = {"q1": mxfp4.REFERENCE, "q3": mxfp4.MOE_WEIGHTS, "q5": mxfp4.MOE_ACTIVATIONS}


def golden(name):
    tensor = torch.from_numpy(GOLDEN[name])
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.uint16 else tensor


@pytest.mark.parametrize("key", [key for key in GOLDEN if key.endswith(".codes")])
def test_quantisers_equal_aiter_bit_for_bit(key):
    name, quantiser, _ = key.split(".")
    codes, scales = mxfp4.quantise(golden(f"{name}.x"), ROUNDINGS[quantiser])
    assert torch.equal(codes, golden(key))
    assert torch.equal(scales, golden(f"{name}.{quantiser}.scales"))


@pytest.mark.parametrize("name", ["gemm_a", "gemm_b"])
def test_gemm_inputs_and_reference_equal_aiter_bit_for_bit(name):
    data = PROBLEM.inputs_from(golden(f"{name}.A"), golden(f"{name}.B"))
    codes, shuffled, scales = (tensor.view(torch.uint8) for tensor in data[2:])
    assert torch.equal(codes, golden(f"{name}.B_q"))
    assert torch.equal(shuffled, golden(f"{name}.B_shuffle"))
    assert torch.equal(scales * (scales != mxfp4.POISON), golden(f"{name}.B_scale_sh"))
    assert torch.equal(PROBLEM.reference(data), golden(f"{name}.C"))


def test_scale_padding_is_poison():
    scales = PROBLEM.generate({"m": 1, "n": 16, "k": 64, "seed": 0}, "cpu")[4]
    assert scales.shape == (256, 8)
    assert scales.float().isnan().sum() == 256 * 8 - 16 * 2


def test_layouts_can_be_undone():
    generator = torch.Generator().manual_seed(0)
    codes = torch.randint(256, (3, 48, 96), dtype=torch.uint8, generator=generator)
    assert torch.equal(mxfp4.unshuffle_weight(mxfp4.shuffle_weight(codes)), codes)
    scales = codes[0, :, :10]
    assert torch.equal(mxfp4.unshuffle_scales(mxfp4.shuffle_scales(scales), 48, 10), scales)


def test_scale_bytes_at_both_ends():
    values = mxfp4.decode_scales(torch.tensor([0, 127, 254, 255], dtype=torch.uint8))
    assert values[:3].tolist() == [2.0**-127, 1.0, 2.0**127]
    assert values[3].isnan()


def test_an_outline_has_the_layout_of_real_inputs():
    case = {"m": 3, "n": 48, "k": 320, "seed": 0}
    real, outline = PROBLEM.generate(case, "cpu"), PROBLEM.outline(case, "cpu")
    assert [(t.dtype, t.shape, t.stride()) for t in outline] == [
        (t.dtype, t.shape, t.stride()) for t in real
    ]


@pytest.mark.parametrize("ties", ["even", "away"])
def test_values_at_and_beside_each_tie_get_the_nearest_code(ties):
    steps = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
    middles, below = (steps[:-1] + steps[1:]) / 2, torch.arange(7)
    x = torch.cat([middles.nextafter(steps[:-1]), middles, middles.nextafter(steps[1:])])
    at_tie = below + (below % 2 if ties == "even" else 1)
    group = torch.cat([x, torch.full((11,), 6.0)])
    values = mxfp4.dequantise(*mxfp4.quantise(-group, mxfp4.Rounding(1.75, ties)))
    assert torch.equal(values[:21], -steps[torch.cat([below, at_tie, below + 1])])


def test_working_in_pieces_changes_nothing(monkeypatch):
    x = mxfp4.draw_normal((64, 600), torch.Generator().manual_seed(0)).T
    whole = mxfp4.quantise(x)
    monkeypatch.setattr("harness.mxfp4.quantisers._PIECE", 7 * mxfp4.GROUP)
    assert all(map(torch.equal, mxfp4.quantise(x), whole))
    a = torch.arange(128.0).view(2, 64)
    assert torch.equal(mxfp4.multiply(a, *whole), a @ mxfp4.dequantise(*whole).T)


def test_inputs_have_the_tails_that_they_have_on_a_gpu():
    b = PROBLEM.generate({"m": 1, "n": 1024, "k": 1024, "seed": 0}, "cpu")[1].float()
    assert b.abs().max() > 4
    assert b.std().item() == pytest.approx(1, abs=0.01)
    assert (b == 0).sum() < 10


def test_a_submissions_default_dtype_leaves_the_inputs_alone():
    case = {"m": 1, "n": 16, "k": 64, "seed": 0}
    usual = PROBLEM.generate(case, "cpu")[1]
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert torch.equal(PROBLEM.generate(case, "cpu")[1], usual)
    finally:
        torch.set_default_dtype(torch.float32)
