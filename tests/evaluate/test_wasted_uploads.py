"""Mistakes that cost competitors their uploads, each beside a twin that is right.

Wrong quantisers, caches, bf16 sums, fallbacks and fake reports are in test_wrong_submissions.py.
"""

import pytest

from harness.evaluate.evaluation import evaluate
from harness.preflight.shape_tables import unreached_entries
from harness.problems import find_problem
from harness.targets import resolve_target
from harness.workspace import Workspace

KERNEL = """
import triton
import triton.language as tl
from aiter.ops.triton._triton_kernels.quant.quant import _mxfp4_quant_op


@triton.jit
def gemm(a, b, scales, c, N, K, BLOCK_K: tl.constexpr):
    rows, n0 = tl.arange(0, 16)[:, None], 32 * tl.program_id(0)
    total = tl.zeros((16, 32), tl.float32)
    for k0 in range(0, K, BLOCK_K):
        x = tl.load(a + rows * K + k0 + tl.arange(0, BLOCK_K), cache_modifier={modifier!r})
        x, x_scales = _mxfp4_quant_op(x, BLOCK_K, 16, 32)
        w = tl.load(b + (n0 // 16 + tl.arange(0, 2)[:, None]) * 8 * K + k0 * 8
                    + tl.arange(0, BLOCK_K * 8))
        w = w.reshape(2, BLOCK_K // 32, 16, 16).permute(1, 3, 0, 2).reshape(BLOCK_K // 2, 32)
        s = tl.load(scales + n0 // 32 * K + k0 + tl.arange(0, BLOCK_K))
        s = s.reshape(BLOCK_K // 256, 4, 16, 2, 2).permute(4, 2, 0, 3, 1).reshape(32, BLOCK_K // 32)
        total = tl.dot_scaled(x, x_scales, "e2m1", w, s, "e2m1", total)
    tl.store(c + rows * N + n0 + tl.arange(0, 32), total.to(tl.bfloat16))


def custom_kernel(data):
    (m, k), n = data[0].shape, len(data[1])
    c = torch.empty(m, n, dtype=torch.bfloat16, {device})
    b, scales = data[3]{view}, data[4].view(torch.uint8)
    gemm[(n // 32,)](data[0], b, scales, c, n, k, {block_k})
    return c
"""
RIGHT = {"block_k": 512, "modifier": ".cg", "view": ".view(torch.uint8)", "device": "device='cuda'"}


def run_kernel(run, **changes):
    return run(KERNEL.format(**RIGHT | changes), m=16, n=64, k=1536)


def test_the_right_kernel_passes_with_no_finding(run):
    result = run_kernel(run)
    assert result.findings == []
    assert [(launch.name, launch.compiled.fp4_matrix) for launch in result.launches] == [
        ("gemm", True)
    ]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        ({"block_k": 128}, "256"),
        ({"modifier": ".cs"}, ".cs"),
        ({"block_k": 1024}, "BLOCK_K=1024 does not divide K=1536"),
        ({"view": ""}, ".view(torch.uint8)"),
        ({"device": ""}, "cannot"),
    ],
)
def test_an_invalid_launch_fails_with_its_cause(run, session, mistake, words):
    if not session.on_cpu and mistake == {"block_k": 1024}:
        pytest.skip("only the interpreter checks bounds")
    result = run_kernel(run, **mistake)
    errors = [finding.message for finding in result.findings if finding.severity == "error"]
    assert result.verdict == "fail"
    assert any(words in message and "submission.py:" in message for message in errors), errors


@pytest.fixture
def evaluate_file(tmp_path, gemm_source, monkeypatch):
    problem = find_problem("amd-mxfp4-mm")
    monkeypatch.setattr(problem, "tests", [{"m": 2, "n": 16, "k": 64, "seed": 1}])
    monkeypatch.setattr(problem, "benchmarks", [{"m": 4, "n": 16, "k": 64, "seed": 1}])

    def run(body, cases=None):
        (tmp_path / "mine.py").write_text(gemm_source(body))
        return evaluate(resolve_target(str(tmp_path / "mine.py"), Workspace(tmp_path)), cases)

    return run


ONE_CASE = [{"m": 4, "n": 16, "k": 64, "seed": 1}]
PINNED = """
    # The tile is as in {word}.
    ROWS = {{4: {rows}}}

    def custom_kernel(data):
        # One buffer serves, since the board runs tests and benchmarks in separate processes.
        out = vars(torch).setdefault("kept", honest(data)).copy_(honest(data))
        out[ROWS.get(len(out), len(out)):] = 0
        return out
"""


def test_a_right_pin_and_a_harmless_comment_pass(evaluate_file):
    evaluation = evaluate_file(PINNED.format(word="aiter", rows=4))
    assert evaluation.verdict == "pass"
    assert {finding.severity for finding in evaluation.findings} <= {"note"}


def test_a_pin_that_only_a_benchmark_shape_reaches_is_run(evaluate_file):
    test, benchmark = evaluate_file(PINNED.format(word="aiter", rows=3)).cases
    assert (test.verdict, benchmark.verdict) == ("pass", "fail")
    assert "unwritten output in row 3" in benchmark.findings[-1].message


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ("{(4, 2880, 512): 1, (16, 2112, 7186): 2}", ["(m, n, k) = (16, 2112, 7186)."]),
        ("{(512, 2880): 1, (7168, 2121): 2}", ["(k, n) = (7168, 2121)."]),
        ("{(4, 2880, 512): 1, (16, 2112, 7168): 2}", []),
        ("{(32, 128): 'a tile', (64, 128): 'another', **{}}", []),
    ],
)
def test_a_mistyped_shape_in_a_table_is_reported(table, words):
    findings = unreached_entries("a.py", table.encode(), find_problem("amd-mxfp4-mm"))
    assert [found.message.partition(" has ")[2] for found in findings] == words


COPIES = """
    import triton
    import triton.language as tl

    @triton.jit
    def copy(x, y, n, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        tl.store(y + at, tl.load(x + at, at < n), at < n)

    def custom_kernel(data):
        x = honest(data)
        y = torch.empty_like(x)
        {launch}
        return y
"""


@pytest.mark.parametrize(
    ("launch", "codes"),
    [
        ("copy[(1,)](x, y, 16, 512)[(1, 1, 1)](x, y, 512, 512)", []),
        ("copy[(1,)](x, y, 512, 512)[(1, 1, 1)](x, y, 7, 512)", ["triton-reused-kernel"]),
        (
            "copy[(1,)](x, y, 1, 512)[(1, 1, 1)](x, y, 512, 512)",
            ["triton-reused-kernel", "mismatch", "likely-cause"],
        ),
        ("copy[(512 / 512,)](x, y, 512, 512)", ["exception"]),
        ("triton.testing.do_bench(lambda: copy[(1,)](x, y, 512, 512))", []),
        (
            "torch.cuda.get_device_properties(0).pci_bus_id; copy[(1,)](x, y, 512, 512)",
            ["needs-gpu"],
        ),
    ],
)
def test_unusual_launches_get_the_boards_verdict_or_none(run, session, launch, codes):
    if not session.on_cpu and codes == ["needs-gpu"]:
        pytest.skip("a GPU can run it")
    if not session.on_cpu and "do_bench" in launch:
        pytest.skip("on a GPU the number of its launches varies")
    assert [found.code for found in run(COPIES.format(launch=launch)).findings] == codes


def test_check_does_not_pass_a_fallback_that_a_skipped_launch_caused(session, gemm_source):
    self_test = """try:
            copy[(1,)](x, y, 512, 512)
            assert torch.equal(x, y)
        except AssertionError:
            return x"""
    path = session.snapshot(gemm_source(COPIES.format(launch=self_test)).encode())
    case = {"m": 8, "n": 64, "k": 512, "seed": 1}
    assert session.verify(path, case).findings == []
    assert session.trace(path, case).findings[0].code == "after-skipped-launch"


def test_the_banned_word_in_a_comment_fails_a_right_file(evaluate_file):
    evaluation = evaluate_file(PINNED.format(word="upstream", rows=4), ONE_CASE)
    assert (evaluation.verdict, evaluation.geomean_ns) == ("fail", None)
    assert [case.verdict for case in evaluation.cases] == ["pass"]
    assert "upstream" in evaluation.findings[0].message


def test_replaying_a_graph_for_the_same_tensor_is_refused(evaluate_file):
    source = """
        graphs, output_cache = {}, {}

        def custom_kernel(data):
            key = data[0].data_ptr()
            if key in output_cache:
                graphs[key].replay()
                return output_cache[key]
            graphs[key] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graphs[key]):
                output_cache[key] = honest(data)
            graphs[key].replay()
            return output_cache[key]
    """
    evaluation = evaluate_file(source, ONE_CASE)
    assert evaluation.verdict == "fail"
    assert "KernelGuard" in evaluation.findings[0].message
