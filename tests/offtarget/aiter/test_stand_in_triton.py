from types import SimpleNamespace

import pytest
import torch
from triton.runtime.errors import OutOfResources

from harness import mxfp4, trace
from harness.aiter_facts.triton_gemm import default_config, fit_split
from harness.aiter_facts.triton_lds import lds_range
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
def test_the_four_main_wrappers_give_the_reference(m, slices):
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


@pytest.mark.parametrize(("block_m", "slices"), [(16, 1), (32, 3)])
@patched("any")
def test_plain_codes_with_shuffled_scales_give_the_reference(block_m, slices):
    from aiter.ops.triton.gemm.basic.gemm_afp4wfp4 import gemm_afp4wfp4_preshuffled_scales as gemm

    data, expected = problem(40, 128, 1536)
    (a, scales), b = mxfp4.quantise(data[0]), data[2].view(torch.uint8)
    a_scales = mxfp4.shuffle_scales(scales).view(-1, 1536) if block_m >= 32 else scales
    settings = config(NUM_KSPLIT=slices, BLOCK_SIZE_M=block_m)
    assert torch.equal(gemm(a, b, a_scales, shuffled_b(data)[1], config=settings), expected)
    # Scales that are not viewed as groups of 32 rows have the wrong stride.
    wrong = gemm(a, b, a_scales, data[4].view(torch.uint8), config=settings)
    assert not torch.equal(wrong, expected)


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
    assert seen.launches[0].arguments["BLOCK_SIZE_N"] == 64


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
def test_a_read_past_the_end_is_discarded_or_gives_garbage():
    from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import gemm_a16wfp4, gemm_a16wfp4_preshuffle

    data, expected = problem(4, 96, 1536)
    assert torch.equal(gemm_a16wfp4_preshuffle(data[0], *shuffled_b(data)), expected)
    assert "24,576 bytes past the end of b_ptr" in findings()["aiter-stray-read"]
    result = gemm_a16wfp4(data[0], *mxfp4.quantise(data[1]), config=config(BLOCK_SIZE_K=1024))
    assert result[:, -1].isnan().all() and torch.equal(result[:, :-1], expected[:, :-1])
    assert "b_scales_ptr" in findings()["read-outside-tensor"]


@pytest.mark.parametrize(
    ("k", "code"), [(9216, "aiter-stray-read"), (9728, "read-far-outside-tensor")]
)
@patched()
def test_a_discarded_read_fails_once_it_is_far_enough_to_fault(k, code):
    data, expected = problem(4, 32, k)
    launch_directly(data, expected, programs=1, BLOCK_SIZE_N=256)
    assert list(findings()) == [code]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"num_warps": 32}, "2,048 threads"),
        ({"BLOCK_SIZE_M": 256, "BLOCK_SIZE_N": 256, "num_stages": 3}, "204,800 bytes of LDS"),
    ],
)
@patched()
def test_a_launch_that_is_too_large_for_a_block_raises_and_is_reported(changes, words):
    data, expected = problem(4, 256, 1024)
    with pytest.raises(OutOfResources):
        launch_directly(data, expected, programs=4, **changes)
    assert words in findings()["aiter-resources"]


@pytest.mark.parametrize(
    "changes",
    [
        {"num_warps": 16},
        {"BLOCK_SIZE_M": 256, "BLOCK_SIZE_N": 256, "num_stages": 2},
        {"allow_flush_denorm": True, "sanitize_overflow": False},
    ],
)
@patched()
def test_the_largest_launches_and_tritons_own_options_run(changes):
    data, expected = problem(4, 256, 1024)
    out = torch.zeros_like(expected)
    launch_directly(data, out, programs=4, **changes)
    assert torch.equal(out, expected)


@patched()
def test_a_tile_that_may_not_fit_is_unchecked():
    data, expected = problem(4, 512, 1024)
    launch_directly(data, expected, programs=1, BLOCK_SIZE_N=512, BLOCK_SIZE_K=1024)
    assert "fit in LDS" in findings()["aiter-uncovered"]


# The last figure of each row is what Triton 3.6 allocates for aiter's own kernel.
@pytest.mark.parametrize(
    ("family", "tile", "warps", "stages", "mfma", "allocated"),
    [
        ("a16wfp4", (16, 128, 512), 8, 2, 16, 38912),
        ("a16wfp4", (4, 256, 512), 16, 4, 16, 209920),
        ("a16wfp4_preshuffle", (8, 128, 256), 8, 2, 16, 2048),
        ("a16wfp4_preshuffle", (16, 128, 256), 8, 2, 16, 19456),
        ("a16wfp4_preshuffle", (128, 256, 256), 2, 3, 16, 20480),
        ("a16wfp4_preshuffle", (256, 256, 256), 4, 2, 32, 67584),
        ("afp4wfp4", (32, 256, 128), 8, 2, 32, 19456),
        ("afp4wfp4", (64, 256, 1024), 16, 2, 16, 174080),
        ("afp4wfp4_preshuffle", (128, 256, 1024), 4, 3, 32, 155648),
        ("afp4wfp4_preshuffle", (128, 32, 512), 16, 4, 16, 129024),
    ],
)
def test_lds_is_the_real_kernels(family, tile, warps, stages, mfma, allocated):
    settings = config(num_warps=warps, num_stages=stages, matrix_instr_nonkdim=mfma)
    settings |= {f"BLOCK_SIZE_{axis}": size for axis, size in zip("MNK", tile, strict=True)}
    assert lds_range(family, settings | {"SPLITK_BLOCK_SIZE": 4096}) == (allocated, allocated)


@patched()
def test_fp4_tensors_pass_once_triton_is_taught_their_types():
    from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import gemm_a16wfp4
    from triton._utils import type_canonicalisation_dict as types

    from tests.offtarget.aiter.helper_kernel import copy_bytes

    data, expected = problem(4, 128, 512)
    scales = mxfp4.quantise(data[1])[1].view(torch.float8_e8m0fnu)
    copied = torch.zeros(16, dtype=torch.uint8)
    with pytest.MonkeyPatch.context() as patch:
        for name in ("float4_e2m1fn_x2", "float8_e8m0fnu"):
            patch.setitem(types, name, "u8")
        assert torch.equal(gemm_a16wfp4(data[0], data[2], scales), expected)
        copy_bytes[(1,)](data[2], copied)
    assert torch.equal(copied, data[2].view(torch.uint8)[0, :16])


@patched()
def test_edits_to_a_looked_up_config_stay_for_that_shape():
    from aiter.ops.triton.gemm.basic.gemm_a16wfp4 import _get_config, gemm_a16wfp4

    data, expected = problem(3, 256, 512)
    for _ in range(2):
        _get_config(3, 256, 256)[0]["BLOCK_SIZE_N"] //= 2
    assert torch.equal(gemm_a16wfp4(data[0], *mxfp4.quantise(data[1])), expected)
    assert trace.collect().launches[0].arguments["BLOCK_SIZE_N"] == 32
    assert _get_config(2, 256, 256)[0]["BLOCK_SIZE_N"] == 128


@patched()
def test_the_program_id_helpers_give_aiters_order():
    from tests.offtarget.aiter.helper_kernel import tile_order

    out = torch.zeros((6, 3), dtype=torch.int32)
    tile_order[(6,)](out, 3, 2, GROUP=2)
    assert out.T.tolist() == [[0, 1, 0, 1, 2, 2], [0, 0, 1, 1, 0, 1], [0, 2, 4, 5, 1, 3]]
    tile_order[(6,)](out, 3, 2, GROUP=1)
    assert out.T.tolist()[:2] == [[0, 0, 1, 1, 2, 2], [0, 1, 0, 1, 0, 1]]


@patched()
def test_an_uncovered_helper_in_a_kernel_is_unchecked_and_no_compile_error():
    from tests.offtarget.aiter.helper_kernel import with_uncovered_helper

    with pytest.raises(NotImplementedError):
        with_uncovered_helper[(1,)](torch.zeros(1, dtype=torch.int32))
    assert list(findings()) == ["aiter-uncovered"]


@patched()
def test_gluons_reduction_sums_the_slices_with_four_warps_only():
    from aiter.ops.triton.gluon.gemm_afp4wfp4 import _gemm_afp4wfp4_reduce_kernel as kernel

    parts, out = torch.randn(4, 16, 64), torch.empty(16, 64)
    arguments = (parts, out, 16, 64, *parts.stride(), *out.stride(), 16, 64, 3, 4)
    kernel[1, 1](*arguments)
    assert torch.equal(out, parts[:3].sum(0))
    with pytest.raises(RuntimeError):
        kernel[1, 1](*arguments, num_warps=8)
    assert "4 warps" in findings()["aiter-config"]


@patched()
def test_the_quantiser_kernel_writes_what_its_grid_reaches():
    from aiter.ops.triton._triton_kernels.quant.quant import _dynamic_mxfp4_quant_kernel as kernel

    x = torch.randn(6, 256).bfloat16()
    expected = mxfp4.quantise(x)
    codes, scales = torch.zeros_like(expected[0]), expected[1].new_zeros((8, 6)).T
    tiles = {"BLOCK_SIZE_M": 4, "BLOCK_SIZE_N": 64, "NUM_ITER": 2, "NUM_STAGES": 1}
    strides = (*x.stride(), *codes.stride(), *scales.stride())
    kernel[1, 2](
        x, codes, scales, *strides, 6, 256, MXFP4_QUANT_BLOCK_SIZE=32, SCALING_MODE=0, **tiles
    )
    for written, whole in zip((codes, scales), expected, strict=True):
        assert torch.equal(written[:4], whole[:4]) and not written[4:].any()


@pytest.mark.parametrize("topk", [1, 2])
@patched()
def test_the_sorting_quantiser_kernel_gives_its_wrappers_bytes(topk):
    from aiter import fused_moe
    from aiter.ops.triton._triton_kernels.quant import fused_mxfp4_quant as kernels

    routing = torch.arange(40, dtype=torch.int32).view(20, 2) % 3
    ids, _, _, valid, _ = fused_moe.moe_sorting(routing, torch.ones(20, 2), 3, 512, torch.bfloat16)
    x = (torch.randn(20 * topk, 512) * 2.0 ** torch.randint(8, (20 * topk, 1))).bfloat16()
    expected = fused_moe.fused_dynamic_mxfp4_quant_moe_sort(x, ids, valid, 20, topk)
    codes = torch.zeros((len(x), 256), dtype=torch.uint8)
    scales = torch.full((-(-len(ids) // 32), 2, 4, 16, 4), mxfp4.POISON, dtype=torch.uint8)
    kernels._fused_dynamic_mxfp4_quant_moe_sort_kernel[(16 + 2 * len(scales),)](
        *(x, codes, ids, valid, scales, len(x), 512, 16, *x.stride(), *codes.stride()),
        *(*scales.stride(), 20, len(x), 16, 32, 128, 16, 4, topk),
    )
    assert torch.equal(codes, expected[0].view(torch.uint8))
    assert torch.equal(scales.view(-1, 16), expected[1].view(torch.uint8))


@patched()
def test_the_fp8_product_scales_each_row():
    from aiter.ops.triton.gemm.basic.gemm_a8wfp4 import gemm_a8wfp4

    x, (w, w_scales) = torch.eye(2, 64), mxfp4.quantise(torch.randn(8, 64))
    y, x_scales = torch.empty(2, 8), torch.tensor([[2.0], [0.5]])
    gemm_a8wfp4(x.to(torch.float8_e4m3fn), w, y, x_scales, w_scales)
    assert torch.equal(y, mxfp4.dequantise(w, w_scales).T[:2] * x_scales)


@patched()
def test_a_builds_name_is_an_identifier_that_shows_its_settings():
    from aiter.ops.triton.utils._triton.kernel_repr import make_kernel_repr

    build = SimpleNamespace(constants={"BLOCK": 32, "cache": ".cg"})
    assert make_kernel_repr("gemm", ["BLOCK", "cache"])(build) == "gemm_BLOCK_32_cache__cg"
