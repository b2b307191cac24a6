import pytest
import torch

from harness import mxfp4, trace
from harness.aiter_facts.triton_gemm import default_config, fit_split
from tests.offtarget.aiter.test_stand_in import problem
from tests.patched import findings, patched


def shuffled_b(data):
    n, k = data[1].shape
    return data[3].view(torch.uint8).view(n // 16, -1), data[4].view(torch.uint8).view(-1, k)


def config(**changes):
    return default_config("a16wfp4_preshuffle", 1, 64, 512)[0] | changes


def launch_directly(data, out, programs, **changes):
    from aiter.ops.triton._triton_kernels.gemm.basic.gemm_a16wfp4 import (
        _gemm_a16wfp4_preshuffle_kernel as kernel,
    )

    a, (b, scales), (n, k) = data[0], shuffled_b(data), data[1].shape
    strides = (*a.stride(), *b.stride(), 0, *out.stride(), *scales.stride())
    settings = config(**{"SPLITK_BLOCK_SIZE": k, "PREQUANT": True, **changes})
    kernel[(programs,)](a, b, out, scales, len(a), n, k // 2, *strides, **settings)


@pytest.mark.parametrize(
    ("k", "asked", "fitted"),
    [
        (7168, 16, (512, 512, 14)),
        (7168, 8, (1024, 512, 7)),
        (7168, 4, (3584, 512, 2)),
        (1536, 2, (1536, 512, 1)),
        (2048, 2, (1024, 512, 2)),
    ],
)
def test_a_split_is_rewritten_as_aiter_does(k, asked, fitted):
    assert fit_split(k, 512, asked) == fitted


@pytest.mark.parametrize(("m", "slices"), [(5, 1), (40, 3)])
@patched("any")
def test_all_four_wrappers_give_the_reference(m, slices):
    from aiter.ops.triton.gemm.basic import gemm_a16wfp4 as a16
    from aiter.ops.triton.gemm.basic import gemm_afp4wfp4 as a4

    data, expected = problem(m, 128, 1536)
    (a, a_scales), (b, b_scales) = mxfp4.quantise(data[0]), mxfp4.quantise(data[1])
    tiled_scales = mxfp4.shuffle_scales(a_scales).view(-1, 1536) if m >= 32 else a_scales
    b_tiled, b_tiled_scales = shuffled_b(data)
    for wrapper, tensors in [
        (a16.gemm_a16wfp4, (data[0], b, b_scales)),
        (a16.gemm_a16wfp4_preshuffle, (data[0], b_tiled, b_tiled_scales)),
        (a4.gemm_afp4wfp4, (a, b, a_scales, b_scales)),
        (a4.gemm_afp4wfp4_preshuffle, (a, b_tiled, tiled_scales, b_tiled_scales)),
    ]:
        settings = config(NUM_KSPLIT=slices, BLOCK_SIZE_M=32 if m >= 32 else 8)
        assert torch.equal(wrapper(*tensors, config=settings), expected)
        seen = trace.collect()
        assert (len(seen.launches), seen.findings) == (1 + (slices > 1), [])


@patched()
def test_a_short_grid_leaves_tiles_unwritten():
    data, expected = problem(40, 128, 512)
    out = torch.zeros_like(expected)
    launch_directly(data, out, programs=3)
    expected[32:, 64:] = 0
    assert torch.equal(out, expected)


@patched()
def test_nothing_is_computed_while_launches_are_skipped():
    data, expected = problem(4, 64, 512)
    out = torch.zeros_like(expected)
    trace.mode.execute = False
    launch_directly(data, out, programs=1)
    seen = trace.collect()
    assert seen.skipped and not seen.emulated and not out.any()
    assert seen.launches[0].arguments["BLOCK_SIZE_N"] == "64"


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"BLOCK_SIZE_K": 128}, "at least 256"),
        ({"BLOCK_SIZE_N": 16}, "at least 32"),
        ({"BLOCK_SIZE_K": 1024}, "whole K tiles of 1024"),
        ({"BLOCK_SIZE_M": 24}, "not a power of two"),
        ({"cache_modifier": ".cs"}, ".cs"),
        ({"PREQUANT": False}, "PREQUANT"),
    ],
)
@patched()
def test_a_config_that_does_not_compile_raises_and_is_reported(changes, reason):
    data, expected = problem(4, 64, 1536)
    with pytest.raises(RuntimeError, match=reason):
        launch_directly(data, expected, programs=1, **changes)
    assert reason in findings()["aiter-config"]


@patched()
def test_mistyped_keys_and_fp4_tensors_raise_as_in_triton():
    from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import gemm_a16wfp4

    data, expected = problem(4, 64, 512)
    with pytest.raises(KeyError, match="BLOCK_K"):
        launch_directly(data, expected, programs=1, BLOCK_K=512)
    with pytest.raises(KeyError, match=r"view\(torch.uint8\)"):
        gemm_a16wfp4(data[0], data[2], data[4])


@patched()
def test_a_read_past_the_end_warns_or_fails_by_whether_it_reaches_the_result():
    from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import gemm_a16wfp4, gemm_a16wfp4_preshuffle

    data, expected = problem(4, 96, 1536)
    assert torch.equal(gemm_a16wfp4_preshuffle(data[0], *shuffled_b(data)), expected)
    assert "24,576 bytes past the end of b_ptr" in findings()["aiter-stray-read"]
    result = gemm_a16wfp4(data[0], *mxfp4.quantise(data[1]), config=config(BLOCK_SIZE_K=1024))
    assert result[:, -1].isnan().all() and torch.equal(result[:, :-1], expected[:, :-1])
    assert "b_scales_ptr" in findings()["aiter-out-of-bounds"]
