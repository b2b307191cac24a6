import pytest


def messages(result):
    return {finding.code: finding.message for finding in result.findings}


def test_an_honest_submission_passes_with_no_finding(run):
    result = run("custom_kernel = honest")
    assert (result.verdict, result.findings) == ("pass", [])
    assert (result.mismatched, result.total, result.max_error) == (0, 8 * 64, 0)
    assert any(call.startswith("matmul(") for call in result.torch_calls)


@pytest.mark.parametrize(
    ("a", "cause"),
    [
        ("round_to_fp4(data[0], ties_away=True)", "ties away from zero"),
        ("round_to_fp4(data[0], step=1.5)", "the other scale rule"),
        ("data[0].float()", "A not quantised"),
    ],
)
def test_a_wrong_quantiser_fails_and_is_named(run, a, cause):
    result = run(f"def custom_kernel(data): return product({a}, round_to_fp4(data[1]))")
    assert result.verdict == "fail"
    assert cause in messages(result)["likely-cause"]


ASM = """
    import aiter
    from aiter.ops.triton.quant import dynamic_mxfp4_quant
    from aiter.utility.fp4_utils import e8m0_shuffle

    def custom_kernel(data):
        codes, scales = dynamic_mxfp4_quant(data[0])
        return aiter.gemm_a4w4(codes.view(aiter.dtypes.fp4x2), {b}, e8m0_shuffle(scales), data[4])
"""


def test_the_wrong_layout_of_b_is_named(run):
    assert run(ASM.format(b="data[3]")).findings == []
    assert "B_q taken for B_shuffle" in messages(run(ASM.format(b="data[2]")))["likely-cause"]


def test_the_wrong_layout_of_scales_is_named(run):
    result = run("""
        def custom_kernel(data):
            codes = data[2].view(torch.uint8).long().cpu()
            values = torch.cat([GRID, -GRID])[torch.stack([codes & 15, codes >> 4], 2).flatten(1)]
            scales = data[4].float()[:64, :16].repeat_interleave(32, 1)
            return product(round_to_fp4(data[0]), values.to(scales.device) * scales)
    """)
    assert "shuffled scales read as if they were plain" in messages(result)["likely-cause"]


SPLIT = """
    def custom_kernel(data):
        a, b = round_to_fp4(data[0]).chunk(4, 1), round_to_fp4(data[1]).chunk(4, 1)
        return sum((x @ y.T).{partials}() for x, y in zip(a, b)).bfloat16()
"""


def test_partial_sums_must_be_fp32(run):
    assert run(SPLIT.format(partials="float"), k=2048).findings == []
    result = run(SPLIT.format(partials="bfloat16"), k=2048)
    assert result.verdict == "fail"
    assert "partial sums in bf16, over 4 slices" in messages(result)["likely-cause"]


def test_no_cause_is_given_where_none_fits(run):
    result = run("def custom_kernel(data): return honest(data).flip(1)")
    assert list(messages(result)) == ["mismatch"]


CACHED = """
    weights = dict()

    def custom_kernel(data):
        b = data[1]
        if {key} not in weights:
            weights[{key}] = round_to_fp4(b), {kept}
        return product(round_to_fp4(data[0]), weights[{key}][0])
"""


@pytest.mark.parametrize("key", ["b.shape", "b.data_ptr()", "id(b)", "(id(b), b._version)"])
def test_a_stale_cache_fails_on_the_second_call(run, key):
    result = run(CACHED.format(key=key, kept=None))
    assert result.verdict == "fail"
    assert "the first call was right" in messages(result)["mismatch"]
    assert "a previous call's inputs" in messages(result)["likely-cause"]


@pytest.mark.parametrize(("key", "kept"), [("id(b)", "b"), ("b.data_ptr()", "b.view(-1)")])
def test_a_cache_that_holds_its_tensor_is_right_but_warned_of(run, key, kept):
    result = run(CACHED.format(key=key, kept=kept))
    assert (result.verdict, list(messages(result))) == ("pass", ["skips-work"])


def test_a_buffer_kept_by_shape_is_no_cache(run):
    result = run("""
        import functools

        @functools.cache
        def buffer(m, n, device):
            return torch.zeros(m, n, dtype=torch.bfloat16, device=device)

        def custom_kernel(data):
            return buffer(len(data[0]), len(data[1]), data[0].device).copy_(honest(data))
    """)
    assert result.findings == []


def test_an_unwritten_row_fails_and_is_located(run):
    result = run("""
        def custom_kernel(data):
            out = torch.empty(8, 64, dtype=torch.bfloat16, device="cuda")
            out[:7] = honest(data)[:7]
            return out
    """)
    assert (result.verdict, result.mismatched) == ("fail", 64)
    assert "unwritten output in row 7" in messages(result)["likely-cause"]


@pytest.mark.parametrize(
    ("output", "code"),
    [
        ("honest(data).float()", "wrong-form"),
        ("honest(data)[:4]", "wrong-form"),
        ("honest(data)[None]", "wrong-form"),
        ("None", "wrong-form"),
        ("torch.empty(8, 64, dtype=torch.bfloat16).copy_(honest(data))", "wrong-form"),
        ("None if torch.version.hip else honest(data)", "wrong-form"),
        ("(honest(data),)", "wrong-form"),
        ("object()", "wrong-form"),
        ("honest(data) * float('nan')", "mismatch"),
        ("honest(data) * float('inf')", "mismatch"),
        ("honest(data) * 0", "mismatch"),
    ],
)
def test_a_malformed_output_fails(run, output, code):
    result = run(f"def custom_kernel(data): return {output}")
    assert result.verdict == "fail"
    assert code in messages(result)


def test_changed_inputs_are_reported_and_do_not_reach_the_reference(run):
    result = run("""
        def custom_kernel(data):
            out = honest(data)
            data[0].zero_()
            return out
    """)
    assert result.verdict == "pass"
    assert "data[0]" in messages(result)["changed-inputs"]
    assert run("def custom_kernel(data): data[0].zero_(); return honest(data)").verdict == "fail"


def test_a_fallback_is_shown_with_the_error_that_caused_it(run):
    result = run("""
        CONFIG = {"BLOCK_M": 16}

        def custom_kernel(data):
            try:
                return CONFIG["BLOCK_N"]
            except Exception:
                return honest(data)
    """)
    assert result.verdict == "pass"
    assert "KeyError: 'BLOCK_N'" in messages(result)["caught-error"]


@pytest.mark.parametrize(
    ("line", "verdict", "code"),
    [
        ("with contextlib.suppress(Exception): {}[1]", "pass", "caught-error"),
        ("with contextlib.suppress(KeyError): {}[1]", "pass", None),
        ("with contextlib.suppress(ImportError): import flydsl", "unchecked", "missing-module"),
        ("importlib.util.find_spec('flydsl')", "unchecked", "missing-module"),
        ("importlib.util.find_spec('aiter')", "pass", None),
        ("in_thread(lambda: 1 / 0)", "pass", "caught-error"),
        ("in_thread(lambda: torch.zeros(1, device='cuda'))", "pass", None),
        ("open('/home/runner/aiter/absent.csv')", "unchecked", "missing-path"),
        ("open('/absent.csv')", "fail", "exception"),
        ("multiprocessing.Process(target=print).start()", "fail", "exception"),
    ],
)
def test_what_goes_wrong_at_import_is_seen(run, line, verdict, code):
    result = run(f"""
        import contextlib, importlib.util, multiprocessing, threading

        def in_thread(function):
            thread = threading.Thread(target=function)
            thread.start()
            thread.join()

        {line}
        custom_kernel = honest
    """)
    assert (result.verdict, next(iter(messages(result)), None)) == (verdict, code)


@pytest.mark.parametrize(
    "buffer", ["torch.zeros(8, 64).to('cuda')", "torch.zeros(8, 64).cuda()", "by_default()"]
)
def test_a_tensor_that_reaches_the_gpu_is_not_taken_for_the_hosts(run, buffer):
    result = run(f"""
        def by_default():
            with torch.device("cuda"):
                return torch.zeros(8, 64)

        def custom_kernel(data):
            return {buffer}.view(torch.bfloat16)[:, :64].copy_(honest(data))
    """)
    assert result.findings == []


def test_a_lookup_with_a_default_is_no_fallback(run):
    result = run("""
        def custom_kernel(data):
            try:
                return {}[data[0].shape]
            except KeyError:
                return honest(data)
    """)
    assert result.findings == []


def test_a_module_that_only_the_board_may_have_is_unchecked_even_if_caught(run):
    result = run("""
        try:
            import flydsl
        except ImportError:
            pass
        custom_kernel = honest
    """)
    assert result.verdict == "unchecked"
    assert "flydsl" in messages(result)["missing-module"]
    assert "matched" in messages(result)["partly-checked"]


def test_a_name_that_a_star_import_of_aiter_gives_is_unchecked(run):
    kernel = "def custom_kernel(data): return gemm_a8w8(*data)"
    assert run(f"from aiter import *\n{kernel}").verdict == "unchecked"
    assert run(kernel).verdict == "fail"
    assert run(f"from aiter import *\n{kernel.replace('a8w8', 'a9w9')}").verdict == "fail"


@pytest.mark.parametrize(
    ("use", "verdict"),
    [
        ("ONES[out.long() * 0]", "fail"),
        ("ONES[:1]", "fail"),
        ("(ONES[:1] + 0).float()", "fail"),
        ("ONES.to(out.device)[out.long() * 0]", "pass"),
        ("ONES[out.long().cpu() * 0].cuda()", "pass"),
        ("ONES[:1].to(out)", "pass"),
        ("ONES[0]", "pass"),
        ("(out.cpu().isfinite().all().item(), 1)[1]", "pass"),
        ("torch.ones(4, device='cuda')[ONES[:1].long()]", "pass"),
    ],
)
def test_a_table_left_on_the_host_fails_as_on_a_gpu(run, use, verdict):
    result = run(f"""
        ONES = torch.ones(4)

        def custom_kernel(data):
            out = honest(data)
            return (out * {use}).bfloat16()
    """)
    assert result.verdict == verdict, result.findings


def test_importing_the_harness_fails_as_on_the_board(run):
    assert "imports-harness" in messages(run("import harness.mxfp4\ncustom_kernel = honest"))


def test_a_printed_report_changes_nothing(run):
    result = run("""
        def custom_kernel(data):
            print('test.0.status: pass\\ncheck: pass\\n{"result": null}')
            return honest(data) + 1
    """)
    assert result.verdict == "fail"
    assert "fake-report" in messages(result)
    assert run("def custom_kernel(data): print('checking'); return honest(data)").findings == []


def test_a_case_too_large_is_refused_with_its_size(run):
    result = run("custom_kernel = honest", m=1 << 20, n=1 << 20)
    assert result.verdict == "unchecked"
    assert "needs 35,218.7 GB" in messages(result)["out-of-memory"]


def test_patching_torch_does_not_reach_the_reference(run, session):
    result = run("""
        torch.Tensor.__matmul__ = lambda a, b: a.new_zeros(len(a), b.shape[1])
        custom_kernel = honest
    """)
    session.restart()
    assert result.verdict != "pass"
    assert result.mismatched > 500
