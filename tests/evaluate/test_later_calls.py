"""Submissions whose calls depend on the calls before them."""

import pytest

from harness.evaluate.later_calls import LaterCalls
from harness.evaluate.records import Call, Rehearsal, State
from harness.evaluate.session import Session
from harness.problems import find_problem
from harness.trace import Trace
from tests.boards import BENCHMARK, codes, make_board, sample, snapshot, verify
from tests.paths import ROW_NORM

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


def test_what_needs_a_gpu_only_after_a_warm_up_is_unchecked(run, session):
    if not session.on_cpu:
        pytest.skip("it runs on a GPU")
    result = run("""
        calls = []

        def custom_kernel(data):
            calls.append(None)
            if len(calls) > 3:
                torch.cuda.cudart()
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


@pytest.fixture(scope="module")
def doubling(tmp_path_factory):
    with Session(make_board(tmp_path_factory.mktemp("board")), "H100") as session:
        yield session


LATE_FAULTS = {
    "a counter": """
        calls = 0
        def custom_kernel(x):
            global calls
            calls += 1
            return [2 * x, 3 * x][calls == {at}]
    """,
    "an iterator": """
        import itertools
        def custom_kernel(x, count=itertools.count(1)):
            return [2 * x, 3 * x][next(count) == {at}]
    """,
    "a counter on the GPU": """
        class Kernel:
            calls = torch.zeros((), device="cuda")
            def __call__(self, x):
                self.calls += 1
                return x * (2 + (self.calls == {at}))
        custom_kernel = Kernel()
    """,
}


@pytest.mark.parametrize("state", LATE_FAULTS)
def test_a_fault_in_any_of_the_boards_calls_is_found(doubling, state):
    assert codes(verify(doubling, LATE_FAULTS[state].format(at=100))) == ["mismatch"]
    assert verify(doubling, LATE_FAULTS[state].format(at=-1)).findings == []


@pytest.mark.parametrize(("name", "found"), [("ok", []), ("zeroed_once_bad", ["mismatch"])])
def test_a_ring_of_buffers_is_followed_round(name, found):
    with Session(find_problem(str(ROW_NORM)), "H100") as session:
        case = {"rows": 2, "columns": 300, "seed": 2}
        assert codes(session.verify(sample(session, f"rn_ring_of_4_{name}"), case)) == found


def test_a_stale_value_behind_a_counter_on_the_gpu_is_found(doubling):
    body = """
        slots = torch.zeros(8, 16, 16, device="cuda")
        turn = torch.zeros(1, dtype=int, device="cuda")
        def custom_kernel(x):
            turn.add_(1).remainder_(8)
            slot = slots[turn]
            slots[turn] = slot = torch.where(slot == 0, 2 * x, slot)
            return slot[0]
    """
    assert codes(verify(doubling, body)) == ["mismatch"]


def test_a_rehearsal_sees_a_late_switch_between_kept_buffers(doubling):
    body = """
        import triton, triton.language as tl
        pool, calls = torch.zeros(2, 16, 16, device="cuda"), 0

        @triton.jit
        def double(x, out):
            at = tl.arange(0, 256)
            tl.store(out + at, 2 * tl.load(x + at))

        def custom_kernel(x):
            global calls
            calls += 1
            double[(1,)](x, pool[int(calls >= 11)])
            return pool[0]
    """
    path = snapshot(doubling, body)
    assert doubling.verify(path, BENCHMARK, calls=1).findings == []
    rehearsal = doubling.submission().rehearse(path, 20, 20)
    assert len(set(rehearsal.signatures)) == 1
    assert rehearsal.last_new_buffers() == 11


def scripted(call_s, signatures, covered=(), buffers=()):
    """Later calls of a file with a counter, of which each takes `call_s` to judge."""
    made = []

    def call():
        made.append(None)
        return Call(Trace(), state=State({"calls": len(made)}))

    first, second = call(), call()
    rehearsal = Rehearsal([signatures.get(index, second.signature) for index in range(126)])
    rehearsal.buffers = list(buffers)
    later = LaterCalls(call, call, lambda limit_s: rehearsal, True, set(covered))
    later.check(first, second, call_s, must_repeat=False)
    return len(made), codes(later)


def test_slow_calls_are_judged_as_far_as_their_work_changes_or_are_unchecked():
    assert scripted(0.01, {}) == (128 + 1, [])
    assert scripted(3, {}) == (2 + 1, [])
    assert scripted(3, {9: "other work"}) == (2 + 11 + 1, [])
    assert scripted(3, {}, buffers=[0, 1, 2] * 42) == (2 + 6 + 1, [])
    assert scripted(3, {}, buffers=[0] * 99 + [1] * 27) == (2, ["late-calls"])
    assert scripted(3, {99: "other work"}) == (2, ["late-calls"])
    assert scripted(3, {99: "other work"}, covered=[(("calls",), ())]) == (2, [])


def test_on_a_gpu_kept_memory_is_followed_before_any_rehearsal():
    steps = []

    def call():
        steps.append("judged")
        return Call(Trace(), state=State({}, {"counter": len(steps)}))

    def rehearse(limit_s):
        steps.append("rehearsed")
        return Rehearsal([])

    LaterCalls(call, call, rehearse, False, set()).check(call(), call(), 0.01, must_repeat=False)
    assert steps.index("rehearsed") >= 128


def test_state_out_of_sight_shows_in_the_work_of_later_calls(doubling):
    body = """
        torch.calls = 0
        def custom_kernel(x):
            torch.calls += 1
            return x * (2 + (torch.calls >= 6))
    """
    assert codes(verify(doubling, body)) == ["mismatch"]
