"""Submissions whose calls depend on the calls before them."""

import pytest


def codes(result):
    return [finding.code for finding in result.findings]


WARMS_UP = """
    calls, weights = 0, None

    def custom_kernel(data):
        global calls, weights
        calls += 1
        if calls <= {warm_up}:
            weights = round_to_fp4(data[1])
        return product(round_to_fp4(data[0]), weights)
"""


@pytest.mark.parametrize("warm_up", [2, 4])
def test_a_cache_that_starts_after_a_warm_up_fails(run, warm_up):
    result = run(WARMS_UP.format(warm_up=warm_up), n=16, k=64)
    assert codes(result) == ["mismatch", "likely-cause"]
    assert "a stale cache" in result.findings[1].message


def test_a_graph_captured_after_a_warm_up_is_unchecked(run, session):
    if not session.on_cpu:
        pytest.skip("graphs run on a GPU")
    result = run("""
        calls = []

        def custom_kernel(data):
            calls.append(None)
            if len(calls) > 3:
                torch.cuda.CUDAGraph()
            return honest(data)
    """)
    assert (result.verdict, codes(result)[0]) == ("unchecked", "needs-gpu")


TWO_BUFFERS = """
    import triton
    import triton.language as tl

    buffers = [torch.zeros(8, 64, dtype=torch.bfloat16, device="cuda") for _ in range(2)]

    @triton.jit
    def add(result, this, other, CLEAR: tl.constexpr):
        at = tl.arange(0, 512)
        tl.store(this + at, tl.load(this + at) + tl.load(result + at))
        if CLEAR:
            tl.store(other + at, 0)

    def custom_kernel(data):
        buffers.reverse()
        add[(1,)](honest(data), *buffers, {clear})
        return buffers[0]
"""


def test_buffers_used_in_turn_must_be_cleared(run):
    result = run(TWO_BUFFERS.format(clear=False))
    assert result.verdict == "fail"
    assert "zero it first" in result.findings[-1].message


def test_calls_whose_launches_were_skipped_leave_no_state(session, gemm_source):
    path = session.snapshot(gemm_source(TWO_BUFFERS.format(clear=True)).encode())
    for seed in (1, 2):
        assert session.verify(path, {"m": 8, "n": 64, "k": 512, "seed": seed}).findings == []
