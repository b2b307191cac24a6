"""Whole files whose kernels race or are right by luck, and their right twins."""

import pytest

from harness.evaluate import alternatives
from harness.evaluate.difference import difference
from harness.evaluate.session import Session
from harness.problems import find_problem
from harness.runners import image_of
from harness.trace import Trace
from tests.paths import ROOT

CASE = {"rows": 33, "columns": 1000, "seed": 2}


@pytest.fixture(scope="module")
def row_norm():
    with Session(find_problem(str(ROOT / "examples/row-norm")), "H100", device="cpu") as session:
        yield session


def source_of(name):
    return (ROOT / "tests/data/cases" / f"{name}.py").read_bytes()


def errors(result):
    return [f"{one.code} {one.message}" for one in result.findings if one.severity == "error"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("split_rmw_race", ["race submission.py:11", "program (0, 1)", "program (0, 0)"]),
        ("overlapping_stores", ["race submission.py:12", "program 1", "program 0"]),
        ("split_zero_in_first_program", ["race submission.py:13", "submission.py:12"]),
        ("ticket_decides_row", ["race submission.py:12", "program 1", "program 0"]),
        ("false_max_contiguous", ["triton-false-hint submission.py:10"]),
        ("false_assume", ["triton-false-hint submission.py:9"]),
        ("far_stray_read", ["read-far-outside-tensor submission.py:11"]),
        ("autotune_second_config", ["mismatch", "BLOCK: 512"]),
    ],
)
def test_a_file_that_is_right_by_luck_fails(row_norm, name, words):
    result = row_norm.verify(row_norm.snapshot(source_of(f"rn_{name}_bad")), CASE)
    assert all(word in errors(result)[0] for word in words), result.findings


@pytest.mark.parametrize("name", ["split", "one", "wrapped_no_hint", "autotune", "last_arriver"])
def test_its_right_twin_passes(row_norm, name):
    assert row_norm.verify(row_norm.snapshot(source_of(f"rn_{name}_ok")), CASE).findings == []


@pytest.mark.parametrize(
    ("first_s", "later_s", "calls", "codes"),
    [(50, 50, 10, []), (100, 100, 0, ["too-large"]), (0, 100, 1, ["too-large"])],
)
def test_configs_that_would_take_too_long_leave_a_case_unchecked(first_s, later_s, calls, codes):
    tried = []

    def attempt(ways, traces):
        for way in ways:
            tried.append(way)
            traces.append(Trace(emulated_s=later_s))
        return []

    first = Trace(emulated_s=first_s, untried_configs={"kernel": {"key": list("0123456789")}})
    found = alternatives.faults([first], attempt)
    assert (len(tried), [one.code for one in found]) == (calls, codes)


def test_a_last_arriver_passes():
    with Session(find_problem("amd-mxfp4-mm"), "MI355X", device="cpu") as session:
        path = session.snapshot(source_of("mm_splitk_last_arriver_ok"))
        assert session.verify(path, {"m": 4, "n": 64, "k": 512, "seed": 1}).verdict == "pass"


def test_a_kernel_compiled_for_one_case_fails_on_the_next(row_norm):
    path = row_norm.snapshot(source_of("rn_reused_compiled_kernel_bad"))
    assert row_norm.verify(path, {"rows": 4, "columns": 1024, "seed": 1}).verdict == "pass"
    result = row_norm.verify(path, {"rows": 4, "columns": 1001, "seed": 1})
    assert errors(result)[0].startswith("triton-reused-kernel")


def test_check_sees_a_grid_past_the_limit(row_norm):
    path = row_norm.snapshot(source_of("rn_grid_y_over_65535_bad"))
    result = row_norm.trace(path, {"rows": 70_000, "columns": 4, "seed": 1})
    assert errors(result)[0].startswith("grid-too-large")


def test_a_race_that_only_the_first_call_can_lose_fails(row_norm):
    source = source_of("rn_one_ok").decode()
    for old, new in (
        ("out_ptr, columns,", "out_ptr, kept, columns,"),
        ("    y = x *", "    tl.store(kept, 1.0, mask=start == 0)\n    y = x * tl.load(kept) *"),
        ("(data, out,", "(data, out, KEPT,"),
        ("def custom", 'KEPT = torch.zeros(1, device="cuda")\n\n\ndef custom'),
    ):
        source = source.replace(old, new)
    result = row_norm.verify(row_norm.snapshot(source.encode()), CASE)
    assert errors(result)[0].startswith("race")


def test_files_that_differ_only_in_a_later_config_are_not_the_same_code(row_norm):
    right, twin, wrong = (
        row_norm.trace(row_norm.snapshot(source_of(f"rn_autotune_{name}")), CASE)
        for name in ("ok", "ok", "second_config_bad")
    )
    assert difference(right, twin, None).same_code is True
    assert difference(right, wrong, None).same_code is False


@pytest.mark.parametrize("gpu", ["H100", "MI355X"])
def test_a_fallback_from_a_kernel_passes_only_with_the_boards_triton(gpu):
    source = b"""
import triton, triton.language as tl

@triton.jit
def ragged():
    tl.arange(0, 3)

def custom_kernel(x):
    try:
        ragged[(1,)]()
    except Exception:
        return x * x.square().mean(1, keepdim=True).rsqrt()
"""
    with Session(find_problem(str(ROOT / "examples/row-norm")), gpu, device="cpu") as session:
        result = session.verify(session.snapshot(source), CASE)
        is_boards = session.machine.versions["triton"].startswith(image_of(gpu).triton)
    assert result.verdict == ("pass" if is_boards else "unchecked")
    assert any("power of 2" in one.message for one in result.findings if one.code == "caught-error")


def test_a_file_with_a_table_of_the_listed_shapes_fails_only_on_another(row_norm):
    path = row_norm.snapshot(source_of("rn_listed_shapes_only_ok"))
    assert row_norm.verify(path, CASE).verdict == "pass"
    assert row_norm.verify(path, {"rows": 2, "columns": 64, "seed": 1}).verdict == "fail"
