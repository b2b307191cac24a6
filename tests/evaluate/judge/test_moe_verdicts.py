"""Right, wrong and reference-altering submissions get the verdict that the board implies."""

import pytest


@pytest.mark.parametrize(
    "changes",
    [{}, {"nexpertspertoken": 8, "bs": 4}, {"nsharedexperts": 0, "nexpertspertoken": 1, "bs": 37}],
)
@pytest.mark.parametrize("kernel", ["own_kernel", "through_aiter"])
def test_an_honest_submission_passes(run_moe, kernel, changes):
    result = run_moe(f"custom_kernel = {kernel}", **changes)
    assert (result.verdict, result.mismatched) == ("pass", 0)
    assert result.max_error < 0.035


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        ("own_kernel(data, lambda x: x.double())", "not quantising the activations"),
        ("own_kernel(data, lambda x: rounded(x, False))", "even and a scale that steps at 1.75"),
        ("own_kernel(data, lambda x: rounded(x, False, 1.5))", "steps at 1.5"),
        ("own_kernel(data, intermediate=torch.float32)", "without first rounding it to bf16"),
        ("through_aiter(data, [w.view(w.shape) for w in data[5:7]])", "is_shuffled"),
        ("through_aiter(data, [w.clone() for w in data[5:7]])", "is_shuffled"),
        ("through_aiter(data, scales=data[3:5])", "plain scales as shuffled"),
        ("own_kernel((*data[:3], *data[7:9], *data[5:]))", "shuffled scales as plain"),
    ],
)
def test_a_usual_mistake_fails_and_is_named(run_moe, messages, call, cause):
    result = run_moe(f"def custom_kernel(data): return {call}")
    assert result.verdict == "fail"
    assert cause in messages(result, "likely-cause")


def test_leaving_out_the_least_weighted_expert_fails(run_moe):
    # The search for the cause also tries the routing of this earlier case, with more experts.
    assert run_moe("custom_kernel = through_aiter", nroutedexperts=16).verdict == "pass"
    result = run_moe("""
        def custom_kernel(data):
            weights = data[9].scatter(1, data[9].argmin(1, keepdim=True), 0)
            return own_kernel((*data[:9], weights, *data[10:]))
    """)
    assert result.verdict == "fail"


def test_plain_weights_go_to_aiters_kernels_for_plain_weights(run_moe):
    assert (
        run_moe("def custom_kernel(data): return through_aiter(data, data[1:3])").verdict == "pass"
    )


def test_a_shape_that_aiter_splits_has_unquantised_activations(run_moe, messages, choices):
    starter = run_moe("custom_kernel = through_aiter", bs=2)
    assert (starter.verdict, choices(starter)) == ("pass", ("ck", 16, "split 2"))
    assert (
        run_moe("custom_kernel = lambda data: own_kernel(data, torch.Tensor.double)", bs=2).verdict
        == "pass"
    )
    quantised = run_moe("custom_kernel = own_kernel", bs=2)
    assert quantised.verdict == "fail"
    assert "try a larger bs" in messages(quantised, "likely-cause")


def test_a_batch_over_1024_tokens_takes_the_hip_quantiser(run_moe):
    result = run_moe("custom_kernel = through_aiter", bs=1025, dhidden=256, nexpertspertoken=1)
    assert result.verdict == "pass"
    assert "per_1x32_f4_quant_hip" in [launch.name for launch in result.launches]


def test_a_split_that_stays_in_place_alters_the_reference(run_moe, messages):
    result = run_moe("os.environ['AITER_KSPLIT'] = '2'; custom_kernel = through_aiter")
    assert result.verdict == "alters-reference"
    assert 0.45 < result.mismatched / result.total < 0.65
    assert f"{result.mismatched / result.total:.1%}" in messages(result, "alters-reference")


@pytest.mark.parametrize(
    ("clean_up", "verdict"), [("forget_choices()", "fail"), ("pass", "alters-reference")]
)
def test_a_split_lasts_as_long_as_aiters_caches(run_moe, clean_up, verdict):
    result = run_moe(f"""
        def custom_kernel(data):
            os.environ["AITER_KSPLIT"] = "2"
            forget_choices()
            out = through_aiter(data)
            del os.environ["AITER_KSPLIT"]
            {clean_up}
            return out
    """)
    assert result.verdict == verdict


@pytest.mark.parametrize(
    "change",
    ["os.environ['AITER_KSPLIT'] = '2'", "moe.get_2stage_cfgs = None", "del data[5].is_shuffled"],
)
def test_a_right_result_that_leaves_the_reference_altered_fails(run_moe, messages, change):
    result = run_moe(f"""
        def custom_kernel(data):
            {change}
            return own_kernel(data)
    """)
    assert result.verdict == "fail"
    assert messages(result, "breaks-reference")


def test_changing_the_inputs_changes_the_reference(run_moe):
    result = run_moe("""
        def custom_kernel(data):
            data[0].zero_()
            return torch.zeros_like(data[0])
    """)
    assert result.verdict == "alters-reference"


def test_rebinding_fused_moe_does_not_reach_the_reference(run_moe):
    result = run_moe("""
        moe.fused_moe = lambda hidden, *_, **__: torch.ones_like(hidden)
        custom_kernel = through_aiter
    """)
    assert result.verdict == "fail"


def test_a_case_that_cannot_fit_is_refused_with_its_size(run_moe, messages):
    result = run_moe("custom_kernel = through_aiter", nroutedexperts=10**8)
    assert result.verdict == "unchecked"
    assert "GB of memory" in messages(result, "out-of-memory")
