"""The stand-in chooses kernels as aiter does, from rows, flags and patches."""

import pytest

from harness.aiter_facts.moe_kernels import STAGE1, STAGE2
from harness.problems.moe_mxfp4 import PROBLEM

HEADER = (
    "cu_num,token,model_dim,inter_dim,expert,topk,act_type,dtype,q_dtype_a,q_dtype_w,q_type,"
    "use_g1u1,doweight_stage1,block_m,ksplit,us1,kernelName1,err1,us2,kernelName2,err2,us,"
    "run_1stage,tflops,bw"
)
FP4 = "torch.float4_e2m1fn_x2"
TYPES = f"ActivationType.Silu,torch.bfloat16,{FP4},{FP4},QuantType.per_1x32,1,0"
SHIPPED_CASE = PROBLEM.benchmarks[1]
SHIPPED_LAYER = "128,7168,256,257,9"
SHIPPED_CHOICE = ("ck", 32, "256x32x128", "64x32x32")


def row(block_m=64, stage1="256x64x128", stage2="256x64x128", layer="16,512,256,9,3", us=1, one=0):
    first = STAGE1[stage1].name if stage1 in STAGE1 else stage1
    second = STAGE2[stage2].name if stage2 in STAGE2 else stage2
    return f"256,{layer},{TYPES},{block_m},0,0,{first},0%,0,{second},0%,{us},{one},0,0"


def with_table(*rows, header=HEADER, path="MODEL_CONFIGS / 'my_tuned_fmoe.csv'", then=""):
    text = "\r\n".join([header, *rows])
    return f"table = {path}\ntable.write_text({text!r})\n{then}\ncustom_kernel = through_aiter"


def with_only_table(*rows):
    then = "os.environ['AITER_CONFIG_FMOE'] = str(table)"
    return with_table(*rows, path="pathlib.Path('rows.csv').resolve()", then=then)


@pytest.fixture
def traced(moe_session, submission, choices):
    return lambda body, case=SHIPPED_CASE: choices(moe_session.trace(submission(body), case))


def test_kernel_names_are_spelled_as_in_aiters_table():
    assert STAGE1["256x32x128"].name == (
        "moe_ck2stages_gemm1_256x32x128x128_1x4_MulABScaleShuffled_v3_Nswizzle0_Quant3_"
        "MulRoutedWeight0_silu_FP4X2_FP4X2_B16"
    )
    assert STAGE2["64x32x32"].name == (
        "moe_ck2stages_gemm2_64x32x32x128_1x1_MulABScaleExpertWeightShuffled_v1_Nswizzle0_Quant3_"
        "MulRoutedWeight1_FP4X2_FP4X2_B16"
    )
    assert STAGE2["flydsl-64x256-reduce"].name == "flydsl_moe2_afp4_wfp4_bf16_t64x256x256_reduce"


@pytest.mark.parametrize("stage2", ["64x64x128", "flydsl-64x128-atomic"])
def test_a_table_beside_aiter_is_found_and_its_kernels_compute(run_moe, choices, stage2):
    result = run_moe(with_table(row(stage2=stage2)))
    assert (result.verdict, choices(result)) == ("pass", ("ck", 64, "256x64x128", stage2))


@pytest.mark.parametrize("tile", [{"tile_m": 16}, {"tile_k": 128}])
def test_a_flydsl_tile_that_multiplies_nothing_passes_only_the_altered_reference(
    run_moe, messages, tile
):
    name = STAGE2["flydsl-64x128-atomic"].name
    shrink = f"aiter.ops.flydsl.moe_kernels._KERNEL_PARAMS[{name!r}].update({tile})"
    result = run_moe(with_table(row(stage1="256x128x128", stage2=name), then=shrink))
    assert result.verdict == "alters-reference"
    assert "only zeros" in messages(result, "moe-empty-kernel")


def test_a_merge_keeps_the_row_with_the_lowest_time(traced):
    assert traced(with_table(row(layer=SHIPPED_LAYER, us=140))) == SHIPPED_CHOICE
    assert traced(with_table(row(layer=SHIPPED_LAYER, us=139)))[1] == 64


def test_naming_a_table_drops_the_shipped_rows(traced):
    assert traced(with_table(row())) == SHIPPED_CHOICE
    assert traced(with_only_table(row())) != SHIPPED_CHOICE


@pytest.mark.parametrize(("start", "verdict"), [("", "fail"), ("\n", "pass")])
def test_a_row_appended_to_aiters_table_needs_a_line_break_first(run_moe, start, verdict):
    result = run_moe(f"""
        table = MODEL_CONFIGS.parent / "tuned_fmoe.csv"
        shipped = table.read_text()

        def custom_kernel(data):
            table.write_text(shipped + {start + row()!r})
            try:
                return through_aiter(data)
            finally:
                table.write_text(shipped)
    """)
    assert result.verdict == verdict


def test_a_table_written_after_the_first_lookup_is_not_read(run_moe, choices):
    result = run_moe("moe.cfg_2stages = {(): {}}\n" + with_table(row()))
    assert choices(result) == ("ck", 32, "64x32x32", "64x32x32")


def test_a_tuned_row_beats_the_split_flag_unless_it_is_bypassed(traced):
    split = "custom_kernel = through_aiter; os.environ['AITER_KSPLIT'] = '4'\n"
    assert traced(split) == SHIPPED_CHOICE
    assert traced(split + "os.environ['AITER_BYPASS_TUNE_CONFIG'] = '1'") == ("ck", 16, "split 4")


def test_a_patched_lookup_can_bind_the_stage_functions(run_moe, choices):
    result = run_moe(f"""
        from functools import partial
        ck = dict(activation=aiter.ActivationType.Silu, quant_type=aiter.QuantType.per_1x32)
        stage1 = partial(moe.ck_moe_stage1, kernelName={STAGE1["256x32x128"].name!r}, **ck)
        stage2 = partial(aiter.ck_moe_stage2_fwd, **ck)
        moe.get_2stage_cfgs = lambda *_: moe.MOEMetadata(stage1, stage2, 32, 0)
        moe._USE_OPUS_MOE_SORTING = True
        custom_kernel = through_aiter
    """)
    assert (result.verdict, choices(result)) == ("pass", ("opus", 32, "256x32x128", "64x32x32"))


@pytest.mark.parametrize(
    ("body", "code", "words"),
    [
        (
            with_table(row()) + "\ncustom_kernel = lambda x: through_aiter(x, block_size_M=32)",
            "moe-block-mismatch",
            "64 rows",
        ),
        (with_table(row(stage1=STAGE2["256x64x128"].name)), "moe-wrong-stage", "Stage 1"),
        (with_table(row(stage1="")), "exception", "TypeError"),
        (with_table(row(stage2="")), "exception", "AttributeError"),
        (with_table(row(stage2="flydsl_typo")), "exception", "ValueError"),
        (with_table(row(), header=HEADER.replace("bw", "gbs")), "exception", "columns"),
        (with_only_table(row(), row()), "exception", "more than one row"),
        (
            "custom_kernel = lambda data: through_aiter(data, block_size_M=256)",
            "exception",
            "block_m 256",
        ),
    ],
    ids=lambda value: value[:24],
)
def test_what_breaks_aiter_fails(run_moe, messages, body, code, words):
    result = run_moe(body)
    assert result.verdict == "fail"
    assert words in messages(result, code)


@pytest.mark.parametrize("wrong", [row(32, stage2="64x32x32"), row(stage2="flydsl-32x128-reduce")])
def test_a_wrong_tile_that_the_reference_gets_too_alters_it(run_moe, messages, wrong):
    result = run_moe(with_table(wrong))
    assert result.verdict == "alters-reference"
    assert "rows at a time" in messages(result, "moe-shared-block-mismatch")


def test_routing_weights_in_stage_one_go_through_the_activation(run_moe, messages):
    weighted = "custom_kernel = lambda data: through_aiter(data, doweight_stage1=True)"
    result = run_moe(weighted)
    assert result.verdict == "fail" and messages(result, "mismatch")
    # With weights of 1 the stage makes no difference.
    result = run_moe("""
        def custom_kernel(data):
            ones = (*data[:9], torch.ones_like(data[9]), *data[10:])
            assert torch.equal(through_aiter(ones, doweight_stage1=True), through_aiter(ones))
            return through_aiter(data)
    """)
    assert result.verdict == "pass"


def test_unsplit_cktile_takes_gate_and_up_rows_to_alternate(run_moe):
    result = run_moe("""
        from aiter.ops.shuffle import shuffle_weight

        def alternating(rows):
            return rows.view(torch.uint8).view(9, 2, 16, 16, -1).transpose(1, 2).reshape(rows.shape)

        def custom_kernel(data):
            ids, _, experts, valid, _ = moe.moe_sorting(data[10], data[9], 9, 512, torch.bfloat16)

            def stage1(w1, scales, split):
                rest = (data[6], ids, experts, valid, None, 3, 32, None, scales)
                return moe.cktile_moe_stage1(data[0], w1, *rest, split_k=split)

            def is_right(result):
                return torch.allclose(result, stage1(data[5], data[7], 2), rtol=0.05, atol=0.05)

            w1 = shuffle_weight(alternating(data[1])).view(data[1].dtype)
            assert is_right(stage1(w1, aiter.fp4_utils.e8m0_shuffle(alternating(data[3])), 1))
            assert not is_right(stage1(data[5], data[7], 1))
            return through_aiter(data)
    """)
    assert result.verdict == "pass"


def test_the_sorter_reads_a_slice_of_the_routing_as_if_it_were_contiguous(run_moe):
    body = """
        def custom_kernel(data):
            wide = [torch.cat([one, one], dim=1)[:, :3] for one in data[9:11]]
            return through_aiter((*data[:9], *(one{} for one in wide), data[11]))
    """
    assert run_moe(body.format(".contiguous()")).verdict == "pass"
    assert run_moe(body.format("")).verdict == "fail"


def test_an_unknown_ck_kernel_falls_back_with_a_warning(run_moe, messages, choices):
    result = run_moe(with_table(row(stage2="moe_ck2stages_gemm2_typo")))
    assert (result.verdict, choices(result)[3]) == ("pass", "64x64x128")
    assert "typo" in messages(result, "moe-unknown-kernel")


@pytest.mark.parametrize(
    ("body", "flag"),
    [
        ("os.environ['AITER_USE_NT'] = '1'", "AITER_USE_NT"),
        ("os.environ['AITER_USE_OPUS_MOE_SORTING'] = '1'", "AITER_USE_OPUS_MOE_SORTING"),
        (with_table(row(), then="os.environ['AITER_KSPLIT'] = '2'"), "AITER_KSPLIT"),
        ("custom_kernel = lambda data: through_aiter(data, splitk=2)", "splitk"),
    ],
    ids=lambda value: value[:24],
)
def test_a_flag_with_no_effect_is_reported(run_moe, messages, choices, body, flag):
    result = run_moe(f"custom_kernel = through_aiter\n{body}")
    assert (result.verdict, choices(result)[0]) == ("pass", "ck")
    assert f"{flag} has no effect" in messages(result, "aiter-dead-flag")


@pytest.mark.parametrize(
    "body",
    [
        "custom_kernel = lambda data: through_aiter(data, activation=aiter.ActivationType.Swiglu)",
        "custom_kernel = lambda data: through_aiter(data, expert_mask=torch.ones(9))",
        "custom_kernel = through_aiter; os.environ['AITER_KSPLIT'] = '3'",
        "custom_kernel = through_aiter; os.environ['AITER_ONLINE_TUNE'] = '1'",
        with_table(row(one=1)),
    ],
    ids=range(5),
)
def test_what_is_not_covered_is_unchecked(run_moe, messages, body):
    result = run_moe(body)
    assert result.verdict == "unchecked"
    assert messages(result, "aiter-uncovered")
