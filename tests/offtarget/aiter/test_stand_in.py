import numpy as np
import pytest
import torch

from harness import mxfp4, trace
from harness.aiter_facts import asm_gemm
from harness.offtarget.aiter import builds
from harness.problems.mxfp4_mm import PROBLEM
from tests.patched import findings, patched
from tests.paths import DATA

GOLDEN = np.load(DATA / "mxfp4.npz")
SAMPLES = [key.removesuffix(".x") for key in GOLDEN if key.endswith(".x")]


def golden(key):
    tensor = torch.from_numpy(GOLDEN[key])
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.uint16 else tensor


def problem(m=40, n=192, k=1536):
    data = PROBLEM.generate({"m": m, "n": n, "k": k, "seed": 1}, trace.mode.device)
    return data, PROBLEM.reference(data)


def operands(data):
    codes, scales = mxfp4.quantise(data[0])
    scales = mxfp4.shuffle_scales(scales).view(torch.float8_e8m0fnu)
    return [codes.view(torch.float4_e2m1fn_x2), data[3], scales, data[4]]


def share_wrong(result, expected):
    return 1 - torch.isclose(result, expected, rtol=1e-2, atol=1e-2).float().mean().item()


def name_of(tile):
    return asm_gemm.Tile.parse(tile).kernel_name


@pytest.mark.parametrize("sample", SAMPLES)
@patched()
def test_each_quantiser_gives_aiters_own_bytes(sample):
    import aiter
    from aiter.ops.triton.quant import dynamic_mxfp4_quant

    x, kind = golden(f"{sample}.x"), aiter.QuantType.per_1x32
    quantisers = [("q1", dynamic_mxfp4_quant), ("q3", aiter.get_torch_quant(kind))]
    for rule, quantise in [*quantisers, ("q5", aiter.get_triton_quant(kind))]:
        if f"{sample}.{rule}.codes" not in GOLDEN:
            continue
        codes, scales = (tensor.view(torch.uint8) for tensor in quantise(x))
        assert torch.equal(codes, golden(f"{sample}.{rule}.codes"))
        assert torch.equal(scales[: len(x), : x.shape[1] // 32], golden(f"{sample}.{rule}.scales"))


@patched("any")
def test_the_triton_helper_gives_aiters_own_bytes():
    from tests.offtarget.aiter.helper_kernel import quantise_groups

    x = torch.cat([golden(f"{sample}.x").view(-1, 32) for sample in SAMPLES])
    codes, scales = quantise_groups(x.to(trace.mode.device))
    for part, got in (("codes", codes), ("scales", scales)):
        expected = torch.cat([golden(f"{sample}.q1.{part}").flatten() for sample in SAMPLES])
        assert torch.equal(got.cpu().flatten(), expected)


@patched()
def test_quantisers_keep_aiters_dtypes_strides_and_padding():
    import aiter
    from aiter.ops.shuffle import shuffle_weight
    from aiter.ops.triton.quant import dynamic_mxfp4_quant

    x = torch.randn(16, 256).bfloat16()
    codes, scales = dynamic_mxfp4_quant(x)
    assert (codes.dtype, scales.dtype, scales.stride()) == (torch.uint8, torch.uint8, (1, 16))
    codes, scales = aiter.fp4_utils.dynamic_mxfp4_quant(x)
    assert (codes.dtype, scales.shape) == (aiter.dtypes.fp4x2, (256, 8))
    assert aiter.fp4_utils.e8m0_to_f32(scales)[16:].isnan().all()
    assert aiter.get_hip_quant(aiter.QuantType.per_1x32)(x)[1].shape == (16, 8)
    shuffled = shuffle_weight(codes)
    assert shuffled.is_shuffled and not hasattr(shuffled.clone(), "is_shuffled")


@pytest.mark.parametrize("name", ["gemm_a", "gemm_b"])
@patched()
def test_the_boards_reference_gives_aiters_own_result(name):
    data = PROBLEM.inputs_from(golden(f"{name}.A"), golden(f"{name}.B"))
    assert torch.equal(PROBLEM.board_reference(data), golden(f"{name}.C"))
    assert trace.collect().emulated


@patched("any")
def test_operands_in_the_wrong_layout_or_rounding_come_out_wrong():
    import aiter

    data, expected = problem()
    right = operands(data)
    assert torch.equal(aiter.gemm_a4w4(*right), expected)
    away = aiter.fp4_utils.dynamic_mxfp4_quant(data[0])[0]
    plain_scales = mxfp4.unshuffle_scales(right[2].view(torch.uint8), 256, 48).contiguous()
    for index, wrong in [(0, away), (1, data[2]), (2, plain_scales)]:
        result = aiter.gemm_a4w4(*right[:index], wrong, *right[index + 1 :])
        assert share_wrong(result, expected) > 0.5


@patched()
def test_a_split_is_ignored_or_summed_in_bf16():
    import aiter

    data, expected = problem()
    out = torch.empty_like(expected)
    aiter.gemm_a4w4_asm(*operands(data), out, name_of("32x128"), log2_k_split=2)
    assert torch.equal(out, expected)
    for name, split in [(name_of("256x256"), 2), ("", None)]:
        aiter.gemm_a4w4_asm(*operands(data), out, name, log2_k_split=split)
        assert 0.01 < share_wrong(out, expected) < 0.3


@patched()
def test_the_asm_gemm_raises_where_aiter_does():
    import aiter

    data, expected = problem()
    codes, *rest = operands(data)
    for a, out, name, message in [
        (codes.view(torch.uint8), expected, "", "torch.uint8"),
        (codes, expected.float(), "", "torch.float32"),
        (codes, expected, name_of("48x128"), "no kernel named"),
    ]:
        with pytest.raises(RuntimeError, match=message):
            aiter.gemm_a4w4_asm(a, *rest, out, name)


@patched()
def test_a_short_output_and_unpadded_scales_are_reported():
    import aiter

    data, expected = problem()
    a, b, a_scales, b_scales = operands(data)
    aiter.gemm_a4w4_asm(a, b, a_scales, b_scales, expected[:39].clone(), name_of("32x128"))
    assert "writes 384 bytes past the end of out" in findings()["aiter-out-of-bounds"]
    assert aiter.gemm_a4w4(a, b, mxfp4.quantise(data[0])[1], b_scales).isnan().any()
    assert "past the end of A_scale" in findings()["read-outside-tensor"]


@patched()
def test_tuned_rows_are_found_by_padded_m_and_missing_ones_are_admitted():
    import aiter

    assert aiter.get_GEMM_config(7, 3072, 1536)["kernelName"] == name_of("32x128")
    assert aiter.get_GEMM_config(20, 3072, 1536)["kernelName"] == name_of("64x128")
    assert aiter.get_GEMM_config(4, 2880, 512) is None
    assert not findings()
    data, expected = problem(300, 3072, 1536)
    assert torch.equal(aiter.gemm_a4w4(*operands(data)), expected)
    assert trace.collect().launches[0].name == "gemm_a4w4_blockscale"
    aiter.get_GEMM_config(64, 4096, 4096)
    assert "n=4096, k=4096" in findings()["aiter-tuning-unknown"]


@patched()
def test_blockscale_refuses_a_split():
    import aiter

    data, expected = problem()
    out = torch.ops.aiter.gemm_a4w4_blockscale(*operands(data), torch.empty_like(expected))
    assert torch.equal(out, expected)
    with pytest.raises(RuntimeError, match="not supported"):
        aiter.gemm_a4w4_blockscale(*operands(data), out, splitK=1)


@pytest.mark.parametrize("shuffle", [False, True])
@patched()
def test_the_hip_quantiser_writes_into_the_callers_tensors(shuffle):
    import aiter

    x = torch.randn(40, 512).bfloat16()
    expected = aiter.get_hip_quant(aiter.QuantType.per_1x32)(x, shuffle=shuffle)
    codes, scales = (torch.full_like(one.view(torch.uint8), mxfp4.POISON) for one in expected)
    aiter.dynamic_per_group_scaled_quant_fp4(codes.view(aiter.dtypes.fp4x2), x, scales, 32, shuffle)
    assert torch.equal(codes, expected[0].view(torch.uint8))
    assert torch.equal(scales, expected[1].view(torch.uint8))


def test_the_heuristic_matches_aiter_on_the_boards_shapes():
    for case in PROBLEM.cases:
        choices = [asm_gemm.heuristic_kernel(case["m"], case["n"], split) for split in (0, None)]
        split = 3 if (case["m"], case["n"]) == (64, 7168) else 4
        assert [(str(tile), log2) for tile, log2 in choices] == [("192x128", 0), ("256x256", split)]


def test_builds_count_once_and_warn_near_the_limit(monkeypatch):
    monkeypatch.setattr(builds, "seconds_by_module", {})
    monkeypatch.setattr(trace, "current", trace.Trace())
    for _ in range(3):
        builds.note_build("ck", 113)
        builds.note_build("sorter")
    assert not findings()
    builds.note_build("cktile", 99)
    builds.note_build("activation")
    builds.note_build("second sorter")
    [warning] = trace.collect().findings
    assert warning.code == "aiter-build-time" and "about 287 s" in warning.message


@pytest.mark.parametrize(("seconds", "verdict"), [(141, "pass"), (142, "fail")])
def test_builds_fail_once_the_rest_of_a_job_may_not_fit(monkeypatch, seconds, verdict):
    monkeypatch.setattr(builds, "seconds_by_module", {})
    monkeypatch.setattr(trace, "current", trace.Trace())
    for module in ("ck", "ck for plain weights", "ck with weights first"):
        builds.note_build(module, 113)
    for _ in range(2):
        builds.note_build("others", seconds)
    [finding] = trace.collect().findings
    assert finding.severity.verdict == verdict and f"about {339 + seconds} s" in finding.message
