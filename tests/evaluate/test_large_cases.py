"""Cases too large to run whole, or to try in every order. Lowered limits keep them small here."""

import ctypes
import itertools
import os
import subprocess
import sys
import time

import pytest
import torch

from harness import overtime
from harness.emulate.checks.sampling import blocks_of
from harness.evaluate import file_run, records
from harness.evaluate.judge import seeds
from harness.evaluate.runner.inputs import Inputs
from harness.evaluate.session import Session
from harness.evaluate.stages import plan
from harness.findings import fail_kind
from harness.offtarget.torch import large_tensors
from harness.targets import Target
from tests.boards import codes, make_board, snapshot, verify

COMPARED = """
    from harness.emulate.checks import sampling

    def generate_input(size, seed, limit_s):
        sampling.TRIAL_S, sampling.CALL_S = 0, limit_s
        generator = torch.Generator(device="cuda").manual_seed(seed)
        return torch.randn(size, size, device="cuda", generator=generator)

    def ref_kernel(data):
        return 2 * data

    def verbose_allclose(received, expected, rtol=1e-5, atol=1e-5):
        assert received.numel() <= 1 << 20, "it got the whole output"
        return [] if torch.allclose(received, expected, rtol, atol) else ["it differs"]

    def check_implementation(data, output):
        reasons = verbose_allclose(output, ref_kernel(data))
        return not reasons, " ".join(reasons)
"""
KERNEL = """
    import triton
    import triton.language as tl

    @triton.jit
    def double(x, out, flags, last):
        me = tl.program_id(0)
        i = me * 32 + tl.arange(0, 32)
        y = 2 * tl.load(x + i)
        {line}
        tl.store(out + i, y)

    def custom_kernel(x):
        out, programs = torch.empty_like(x), x.numel() // 32
        flags = torch.zeros(programs + 1, dtype=torch.int32, device="cuda")
        print("a call on", len(x))
        double[programs,](x, out, flags, programs - 1)
        {after}
        return out
"""
SMALL, LARGE = ({"size": size, "seed": 2, "limit_s": 300} for size in (16, 128))
TOO_SLOW = LARGE | {"limit_s": 0}
WAITS = "while tl.load(flags + me, me > 0, 1, volatile=True) == 0: pass"
RAISES_FLAG = "tl.atomic_xchg(flags + me + 1, 1, sem='relaxed')"


def kernel(line="", after=""):
    return KERNEL.format(line=line, after=after)


@pytest.fixture(scope="module")
def session(tmp_path_factory):
    board = make_board(
        tmp_path_factory.mktemp("board"), COMPARED, tests=[SMALL], benchmarks=[LARGE]
    )
    with Session(board, "H100", device="cpu") as session:
        yield session


def test_a_sample_has_the_corners_and_is_always_the_same():
    sample = blocks_of((1000, 50, 1))
    assert sample[:2] == [49_999, 0] and {999, 49_000} <= set(sample)
    assert sample == blocks_of((1000, 50, 1)) and 64 <= len(set(sample)) == len(sample) < 80
    assert sorted(blocks_of((3, 1, 1))) == [0, 1, 2]


@pytest.mark.parametrize(
    ("line", "after", "fault"),
    [
        ("", "", None),
        ("y += me == last", "", "mismatch"),
        ("i += me == last", "", "write-outside-tensor"),
        # Each of these is right, though what the sample stores is not the answer.
        ("y /= 2", "out *= 2", None),
        ("y /= 2", "double[programs,](out, out, flags, programs - 1)", None),
        (f"{WAITS}\n        {RAISES_FLAG}", "", None),
    ],
)
def test_a_sample_can_fail_a_file_and_never_passes_it(session, line, after, fault):
    result = verify(session, kernel(line, after), TOO_SLOW)
    assert result.verdict == ("fail" if fault else "unchecked")
    assert "sampled" in codes(result) and (fault or "sampled") in codes(result)
    assert "of the 512 programs of double ran" in str(result.findings)


def test_many_short_launches_are_cut_off_too(session):
    again = "for _ in range(999): double[1,](x, out.clone(), flags, 0)"
    result = verify(session, kernel(after=again), SMALL | {"limit_s": 0})
    assert codes(result) == ["sampled"] and "the first 1 launches" in result.findings[0].message


def test_a_large_output_is_compared_in_pieces(session):
    large = LARGE | {"size": 1100}
    assert verify(session, "def custom_kernel(x): return 2 * x", large).findings == []
    wrong = "def custom_kernel(x): y = 2 * x; y[1090:, 7] += 3; y[1093, 7] += 4; return y"
    result = verify(session, wrong, large)
    assert (result.mismatched, result.total) == (10, 1100**2)
    told = "in rows 1090 to 1099 and column 7; the largest error is 7. At [1093, 7]"
    assert told in result.findings[0].message


@pytest.mark.parametrize(
    ("first", "verdict", "calls"),
    [
        (WAITS, "pass", 2),
        # It is right in the forward order only, and only where the smaller case does not reach.
        ("y *= tl.load(flags + me, me > 100, 1)", "fail", None),
        ("y *= tl.load(flags + me, me > 0, 1)", "fail", None),
    ],
)
def test_a_smaller_case_clears_only_its_own_suspects(session, monkeypatch, first, verdict, calls):
    monkeypatch.setattr(records, "LARGE_BYTES", 1)
    result = verify(session, kernel(f"{first}\n        {RAISES_FLAG}"), LARGE)
    assert result.verdict == verdict and ("race" in codes(result)) == (verdict == "fail")
    assert not calls or result.printed.count("a call on 128") == calls


def test_a_wrong_smaller_case_does_not_fail_the_ranked_one(session, monkeypatch):
    monkeypatch.setattr(records, "LARGE_BYTES", 1)
    body = kernel("tl.atomic_xchg(flags, me)", "assert len(x) == 128")
    assert verify(session, body, LARGE).findings == []


@pytest.mark.parametrize(
    ("line", "kind"),
    [("i += me == last", "wrong"), ("tl.store(out + i + 32, y, me == last)", "right-by-luck")],
)
def test_a_large_case_is_right_by_luck_only_if_its_output_is(session, monkeypatch, line, kind):
    monkeypatch.setattr(records, "LARGE_BYTES", 1)
    result = verify(session, kernel(line), LARGE)
    assert "write-outside-tensor" in codes(result) and fail_kind(result.findings) == kind


def test_a_file_that_has_failed_stops_before_a_large_case(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "LARGE_BYTES", 128 * 128)
    board = make_board(tmp_path / "board", COMPARED, tests=[SMALL, SMALL], benchmarks=[LARGE])
    (file := tmp_path / "wrong.py").write_text("def custom_kernel(x): return x + 0")
    result = file_run.verify(
        Target("wrong", file, file.read_bytes(), board, "H100"), plan(board, None), None
    )
    assert [case.verdict for case in result.cases] == ["fail", "fail"]
    assert codes(result) == ["stopped-early"]


def test_a_case_that_cannot_be_judged_is_still_sampled_for_faults(tmp_path):
    slow = COMPARED.replace(
        "return 2 * data",
        "wide = data.new_ones(9000, 9000); return 2 * data + 0 * (wide @ wide)[0, 0]",
    )
    with Session(make_board(tmp_path, slow), "H100", device="cpu") as session:
        right, wrong = (verify(session, kernel(x), LARGE) for x in ("", "i += me == last"))
    assert codes(right) == ["too-large", "sampled"]
    assert wrong.verdict == "fail" and "write-outside-tensor" in codes(wrong)


def test_a_large_case_that_times_out_keeps_its_faults(session, monkeypatch):
    path = snapshot(
        session, kernel("i += me == last", "len(x) > 16 and __import__('time').sleep(99)")
    )
    session.verify(path, SMALL)
    monkeypatch.setattr(records, "LARGE_BYTES", 1)
    monkeypatch.setattr(session, "timeout", 1)
    assert codes(session.verify(path, LARGE)) == ["write-outside-tensor", "too-large"]


def test_a_block_with_a_whole_matrix_to_itself_may_be_slow(session, monkeypatch):
    path = snapshot(session, "def custom_kernel(x): __import__('time').sleep(99)")
    monkeypatch.setattr(session, "timeout", 1)
    assert codes(session.verify(path, LARGE | {"size": 1024})) == ["too-large"]


def test_a_file_may_zero_more_than_this_machine_has(session):
    slices = """
        buffer, start = torch.zeros(15 << 30, device="cuda"), 14 << 30
        halves = torch.randn(1 << 24, device="cuda", dtype=torch.float16)
        assert halves.dtype == torch.float16 and abs(halves.float().std().item() - 1) < 0.01

        def custom_kernel(x):
            return buffer[start : start + x.numel()].view_as(x).{method}(2 * x)
    """
    assert verify(session, slices.format(method="copy_"), SMALL).findings == []
    assert codes(verify(session, slices.format(method="add_"), SMALL)) == ["mismatch"]


def test_an_unset_buffer_does_not_cost_a_call_with_the_secret_seed():
    def draw(case):
        torch.full([256], float(case["seed"]))  # The next tensor takes its place.
        return torch.empty(256), torch.ones(1)

    assert seeds.effect_of_secret_seed({"seed": 1}, draw) is records.SeedEffect.NONE


def test_the_quick_sort_of_many_floats_gives_what_torch_does(monkeypatch):
    monkeypatch.setattr(large_tensors, "_MANY_VALUES", 100)
    awkward = torch.tensor([0.0, -0.0, -1.5, 1.5, torch.inf, -torch.inf, 1e-45, -1e-45, -2.0])
    values = awkward.repeat(20)
    given, indices = large_tensors.made_by(torch.ops.aten.sort.default, (values,), {})
    expected = values.sort(stable=True)
    assert torch.equal(indices, expected.indices)
    assert torch.equal(given.view(torch.int32), expected.values.view(torch.int32))
    assert large_tensors.made_by(torch.ops.aten.sort.default, (values, 0, True), {}) is None


def test_inputs_that_are_set_aside_come_back_at_their_addresses():
    cached = torch.arange(1 << 16) + 4

    def draw():
        return *(torch.arange(1 << 16) + start for start in (1, 2, 3)), cached

    inputs = Inputs(draw())
    kept = inputs.hand_out()[2]
    addresses = [x.data_ptr() for x in inputs.hand_out()]
    inputs.set_aside({"data[0]", "data[2]", "data[3]"}, draw)
    middles = [ctypes.c_int64.from_address(at + (1 << 18)).value for at in addresses]
    assert middles == [0, 32_770, 32_771, 32_772] and kept.all()
    assert all(map(torch.equal, inputs.hand_out(), draw()))
    assert [x.data_ptr() for x in inputs.hand_out()] == addresses


def test_a_short_operator_costs_the_board_only_its_launch(monkeypatch):
    ticks = itertools.count(step=0.0005)
    monkeypatch.setattr(overtime, "clock_s", lambda: next(ticks))
    before = overtime.board_clock_s(), overtime.total_s()
    with overtime.excused(longer_than_s=0.001):
        pass
    assert overtime.board_clock_s() - before[0] == pytest.approx(2 * 0.0005 + 2e-5)
    assert overtime.total_s() == pytest.approx(before[1])


@pytest.mark.skipif(not os.access("/proc/self/schedstat", os.R_OK), reason="no account of waits")
def test_the_wait_for_a_core_is_counted():
    busy = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass\ninput()"]
    core = {min(os.sched_getaffinity(0))}
    with (
        subprocess.Popen(busy, stdin=subprocess.PIPE) as one,
        subprocess.Popen(busy, stdin=subprocess.PIPE) as other,
    ):
        for process in (one, other):
            os.sched_setaffinity(process.pid, core)
        deadline = time.monotonic() + 30
        while overtime.waited_s(one.pid) < 0.1 and time.monotonic() < deadline:
            time.sleep(0.05)
        assert overtime.waited_s(one.pid) >= 0.1
        one.kill(), other.kill()
