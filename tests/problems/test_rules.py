"""Each rule of a board's evaluator, on a small folder of our own."""

import json

import pytest
import torch

from harness import api
from harness.evaluate.session import Session
from harness.problems import find_problem, rules
from tests.boards import BENCHMARK, TEST, codes, make_board, sample, snapshot, verify

RIGHT = "def custom_kernel(x): return 2 * x"
IN_PLACE = "def custom_kernel(x): return x.mul_(2)"
KEPT_BUFFERS = """
    buffers = []

    def custom_kernel(x):
        if len(buffers) < {count} or buffers[0].shape != x.shape:
            buffers.append(torch.empty_like(x))
        else:
            buffers.append(buffers.pop(0))
        return torch.mul(x, 2, out=buffers[-1])
"""


def test_a_batched_board_needs_an_output_a_call_and_unchanged_inputs(tmp_path):
    with Session(make_board(tmp_path, rules={"batch": 4}), "H100") as session:
        for count, found in ((1, ["reused-output"]), (3, ["reused-output"]), (4, [])):
            assert codes(verify(session, KEPT_BUFFERS.format(count=count))) == found
        assert "the same tensors again" in verify(session, IN_PLACE).findings[0].message
        for body in (KEPT_BUFFERS.format(count=1), IN_PLACE):
            assert verify(session, body, TEST).findings == []


def test_a_batch_of_large_inputs_is_a_single_call(tmp_path):
    board = make_board(tmp_path, rules={"batch": 4, "batch_bytes": 1500})
    with Session(board, "H100") as session:
        assert verify(session, KEPT_BUFFERS.format(count=1)).findings == []


@pytest.mark.parametrize(("clones", "found"), [(True, []), (False, ["breaks-reference"])])
def test_a_changed_input_fails_only_where_the_board_does_not_clone(tmp_path, clones, found):
    with Session(make_board(tmp_path, rules={"clones_inputs": clones}), "H100") as session:
        assert codes(verify(session, IN_PLACE)) == found


def test_a_captured_call_may_not_wait_for_the_gpu(tmp_path):
    waits = ["x.sum().item()", "x[x > 0]", "torch.cuda.synchronize()", "torch.ones(9).cuda()"]
    if not torch.cuda.is_available():  # a real capture that fails costs a runner each
        waits += ["x[[0, 1]]", "torch.linalg.inv(x)", "x.clone()[x > 99] = x[0, :0]"]
    with Session(make_board(tmp_path, rules={"captures_graph": True}), "H100") as session:
        for line in waits:
            result = verify(session, f"def custom_kernel(x): {line}; return 2 * x")
            assert result.verdict == "fail", line
        warms_up = """
            import functools

            @functools.cache
            def two():
                return torch.tensor([2.0]).cuda()

            def custom_kernel(x):
                return x * two()[torch.zeros(1, dtype=torch.long, device="cuda")]
        """
        assert verify(session, warms_up).findings == []
        counts = """
            calls = []

            def custom_kernel(x):
                calls.append(None)
                return 2 * x + torch.zeros(len(calls), device="cuda").sum()
        """
        assert codes(verify(session, counts)) == ["not-as-captured"]


def test_booleans_and_lists_arrive_as_from_a_text_file(tmp_path):
    reference = """
        def generate_input(nomask, sizes):
            assert (nomask, sizes) == ("False", (2, 3))
            return torch.ones(sizes, device="cuda")

        def ref_kernel(data):
            return 2 * data
    """
    board = make_board(
        tmp_path, reference, tests=[], benchmarks=[{"nomask": False, "sizes": [2, 3]}]
    )
    [case] = board.chosen_cases(["nomask: false; sizes: [2, 3]"])
    with Session(board, "H100") as session:
        assert verify(session, RIGHT, case).findings == []
    with pytest.raises(api.UsageError, match="sizes takes values such as"):
        board.chosen_cases(["nomask: false; sizes: 4.5"])


def test_any_output_that_the_check_takes_is_fine_and_a_wrong_one_is_located(tmp_path):
    reference = """
        def generate_input(size, seed):
            return torch.arange(size, 0.0, -1, device="cuda")

        def ref_kernel(data):
            return data.sort()

        def check_implementation(data, output):
            try:
                torch.testing.assert_close(output.values, ref_kernel(data).values, rtol=0, atol=0)
            except AssertionError:
                return "wrong"
            return ""
    """
    with Session(make_board(tmp_path, reference), "H100") as session:
        results = [
            verify(session, f"def custom_kernel(x): return {x}.sort()")
            for x in ("x", "x.clamp(max=14)", "x[1:]")
        ]
    right, wrong, short = ([found.message for found in one.findings] for one in results)
    assert (right, results[0].total) == ([], 16)
    assert "2 of 16 outputs (12.5%) are wrong, in elements 14 to 15" in wrong[0]
    assert short == ["expected float32[16], but got float32[15]."]


CHOLESKY = """
    def generate_input(size, seed):
        a = torch.randn(4, size, size, device="cuda")
        return a @ a.mT / size + torch.eye(size, device="cuda")

    def ref_kernel(data):
        return torch.linalg.cholesky(data)
"""


@pytest.mark.parametrize("name", ["cholesky_tf32_bad", "cholesky_second_call_bad"])
def test_the_wrong_factorisations_fail(tmp_path, name):
    case = {"size": 128, "seed": 1}
    with Session(make_board(tmp_path, CHOLESKY, {"batch": 50}), "B200") as session:
        assert verify(session, "custom_kernel = torch.linalg.cholesky", case).findings == []
        assert session.verify(sample(session, name), case).verdict == "fail"


PRODUCT = """
    def generate_input(size, seed):
        return torch.rand(size, size, device="cuda", dtype=torch.{dtype})

    def ref_kernel(data):
        return data @ data
"""


def test_a_flag_that_changes_the_reference_too_is_seen(tmp_path):
    board = make_board(tmp_path, PRODUCT.format(dtype="float"), rtol=1e-6)
    flag = "torch.backends.cuda.matmul.allow_tf32 = True\ndef custom_kernel(x): return "
    with Session(board, "H100") as session:
        case = {"size": 128, "seed": 1}
        assert codes(verify(session, flag + "x @ x", case)) == ["alters-reference"]
        exact = "(x.double() @ x.double()).float()"
        assert codes(verify(session, flag + exact, case)) == ["breaks-reference"]


def test_a_cpu_cannot_settle_a_board_that_wants_cublas_bits(tmp_path):
    board = make_board(tmp_path / "matmul_v2", PRODUCT.format(dtype="half"), atol=1e-8)
    found = {
        "x @ x": [],
        "(x.float() @ x.float()).half()": ["cannot-settle"],
        "x[:, :8] @ x[:8] + x[:, 8:] @ x[8:]": ["cannot-settle"],
        "x.T @ x + 0": ["mismatch"],
    }
    with Session(board, "H100", device="cpu") as session:
        for output, expected in found.items():
            assert codes(verify(session, f"def custom_kernel(x): return {output}")) == expected
    assert "cuBLAS" in board.limits[0]


LAUNCHES = """
    import triton

    @triton.jit
    def nothing(x):
        pass

    def custom_kernel(x):
        out = (2 * x).{finish}
        nothing[1,](out)
        return out
"""


def test_a_case_too_large_is_found_before_it_allocates_and_is_still_checked(tmp_path):
    reference = PRODUCT.format(dtype="half")
    with Session(make_board(tmp_path, reference), "H100", device="cpu") as session:
        large = {"size": 20_000, "seed": 1}
        right, wrong = (
            verify(session, LAUNCHES.format(finish=finish), large)
            for finish in ("contiguous()", "flatten()")
        )
    assert codes(right) in (["too-large"], ["out-of-memory"])
    assert right.launches[0].compiled.target == "sm_90"
    assert wrong.verdict == "fail" and "got float16[400000000]" in wrong.findings[-1].message


def test_check_sees_an_outputs_form(tmp_path):
    with Session(make_board(tmp_path), "H100") as session:
        assert session.trace(snapshot(session, RIGHT), TEST).findings == []
        result = session.trace(sample(session, "rn_returns_none_bad"), TEST)
    assert result.findings[0].message == "expected float32[8, 8], but got NoneType."


def test_each_mode_runs_its_own_cases_and_last_means_only_the_last(tmp_path):
    make_board(tmp_path / "board", benchmarks=[{"size": 99, "seed": 1}, BENCHMARK])
    (file := tmp_path / "mine.py").write_text(RIGHT)
    for mode, cases in (("test", [TEST]), ("benchmark", [BENCHMARK]), (None, [TEST, BENCHMARK])):
        result = api.evaluate(file, mode=mode, problem=tmp_path / "board", workspace=tmp_path)
        assert (result.verdict, [one.case for one in result.cases]) == ("pass", cases)


def test_an_evaluator_is_known_by_its_text(tmp_path, monkeypatch):
    (tmp_path / "eval.py").write_bytes(b"import os\r\nmain()\r\n")
    board = make_board(tmp_path)
    assert board.has_unknown_evaluator and "eval.py" in board.limits[0]
    known = rules.Rules(batch=7)
    monkeypatch.setitem(rules.EVALUATORS, rules.fingerprint(b"import os\nmain()\n"), known)
    assert (find_problem(str(tmp_path)).rules, find_problem(str(tmp_path)).limits) == (known, [])


def test_several_gpus_are_unchecked_and_an_unknown_evaluator_is_named(tmp_path, kettle):
    (tmp_path / "board").mkdir()
    (tmp_path / "board" / "eval.py").touch()
    make_board(tmp_path / "board", multi_gpu=True)
    (tmp_path / "mine.py").write_text(RIGHT)
    report = json.loads(kettle("eval", "mine.py", "--problem", "board", "--json").stdout)
    found = [finding["code"] for finding in report["findings"]]
    assert (report["verdict"], found) == ("unchecked", ["unknown-evaluator", "cannot-run"])
