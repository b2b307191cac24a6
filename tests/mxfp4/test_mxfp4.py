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
