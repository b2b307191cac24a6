import pytest
import torch

from harness.evaluate.records import StopRule, Timing
from harness.evaluate.session import CallFailed, Session
from harness.problems.timers import Clock, Flush, Timer
from tests.boards import BENCHMARK, make_board, snapshot
from tests.scripted_clock import PretendingToTime, scripted_clock

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

SEED_AS_INPUT = """
    def generate_input(size, seed):
        return torch.full((size,), float(seed), device="cuda")

    def ref_kernel(data):
        return 2 * data
"""
PRINTS_ITS_SEED = """
def custom_kernel(data):
    print(int(data[0]))
    return 2 * data
"""
SLOW_TO_LAUNCH = """
    import time

    def custom_kernel(data):
        until = time.perf_counter() + 0.002
        while time.perf_counter() < until:
            pass
        return 2 * data
"""
THREE = StopRule(max_runs=3)


def timed_with(tmp_path, body, rules=None, ranked=True, host_gib=0, reference=SEED_AS_INPUT):
    """Return the timing of three samples, and the numbers that the file printed."""
    board = make_board(tmp_path, reference, {"timer": Timer(warm_up_s=0)} | (rules or {}))
    with PretendingToTime(board, "H100", device="cpu") as session:
        path = snapshot(session, body + scripted_clock([1000.0], host_gib))
        timing = session.time(path, BENCHMARK, THREE, ranked)
        return timing, list(map(int, session.take_printed().split()))


@pytest.mark.parametrize(
    ("rules", "ranked", "seeds"),
    [
        ({}, True, [15, 28, 41, 54]),
        ({}, False, [2, 2, 2, 2]),
        ({"batch": 2}, True, [2, 44] * 4),
        ({"batch": 50, "batch_bytes": 200}, True, [2, 44, 86] * 4),
    ],
)
def test_samples_get_the_inputs_that_the_board_gives_them(tmp_path, rules, ranked, seeds):
    timing, printed = timed_with(tmp_path, PRINTS_ITS_SEED, rules, ranked)
    assert printed == seeds
    assert timing.timer == f"{'ranked' if ranked else 'benchmark'}, events, 256 MiB fill"


def test_a_slow_generator_serves_several_samples_in_new_tensors(tmp_path):
    slow = SEED_AS_INPUT.replace("return torch", "__import__('time').sleep(0.3); return torch")
    spoils_its_input = PRINTS_ITS_SEED.replace("2 * data", "data.mul_(2)")
    assert timed_with(tmp_path, spoils_its_input, reference=slow)[1] == [15] * 4


def test_a_hasty_board_warms_up_and_stops_early(tmp_path):
    board = make_board(tmp_path, SEED_AS_INPUT, {"timer": Timer(warm_up_s=0.2, enough_error=0.01)})
    with PretendingToTime(board, "H100", device="cpu") as session:
        path = snapshot(session, PRINTS_ITS_SEED + scripted_clock([1000.0, 1020.0]))
        assert len(session.time(path, BENCHMARK).samples_ns) == 10
        assert session.take_printed().split().count("15") > 3


def test_a_wrong_sample_names_its_seed(tmp_path):
    with pytest.raises(CallFailed, match="in the ranked run, on size: 16; seed: 41"):
        timed_with(tmp_path, "def custom_kernel(data): return 2 * data + (data[0] == 41)")


@pytest.mark.parametrize(("flush", "longest"), [(Flush.RANDOM, 4), (Flush.LONG_RANDOM, 16)])
def test_a_flush_grows_until_it_hides_the_host_or_is_the_boards(tmp_path, flush, longest):
    body = PRINTS_ITS_SEED.replace("int(data[0])", "samples[-1]")
    _, flushes = timed_with(tmp_path, body, {"timer": Timer(flush=flush, warm_up_s=0)}, host_gib=9)
    assert flushes[:3] == [1, 2, 4]
    assert max(flushes) == longest


@pytest.mark.parametrize(
    ("mean_us", "gpu_us", "is_bound"), [(263, 11, True), (105, 100, False), (6, 5, False)]
)
def test_the_host_is_blamed_only_for_a_real_share(mean_us, gpu_us, is_bound):
    assert Timing("H100", [mean_us * 1e3], 0, gpu_ns=gpu_us * 1e3).is_host_bound == is_bound


@needs_gpu
@pytest.mark.parametrize(
    ("timer", "counts_the_host"),
    [
        (Timer(), True),
        (Timer(Clock.HOST, Flush.NONE), True),
        (Timer(flush=Flush.LONG_RANDOM), False),
        (Timer(Clock.GRAPH), False),
    ],
)
def test_the_hosts_time_counts_where_the_board_counts_it(tmp_path, timer, counts_the_host):
    with Session(make_board(tmp_path, rules={"timer": timer}), "H100") as session:
        path = snapshot(session, SLOW_TO_LAUNCH)
        timing = session.time(path, BENCHMARK, StopRule(max_runs=10, wall_s=0.2))
        assert (timing.mean_ns > 1e6) == counts_the_host
        assert session.time_gpu_alone(path, BENCHMARK) < 50e3


@needs_gpu
def test_no_code_of_kettles_runs_inside_a_timed_call(tmp_path):
    body = """
        import sys, triton, triton.language as tl

        @triton.jit
        def double(x, out):
            tl.store(out + tl.arange(0, 256), 2 * tl.load(x + tl.arange(0, 256)))

        def custom_kernel(data):
            files = set()
            sys.setprofile(lambda frame, *_: files.add(frame.f_code.co_filename))
            double[(1,)](data, out := torch.empty_like(data))
            sys.setprofile(None)
            print(any("/harness/" in file for file in files))
            return out
    """
    with Session(make_board(tmp_path), "H100") as session:
        path = snapshot(session, body)
        assert "True" in session.verify(path, BENCHMARK).printed
        session.submission().time(path, BENCHMARK, Timer(), THREE)
        assert set(session.take_printed().split()) == {"False"}
        assert session.verify(path, BENCHMARK).launches


@needs_gpu
def test_a_gpu_fault_fails_its_case_and_the_next_one_runs(run):
    result = run("""
        def custom_kernel(data):
            return data[0][torch.tensor([1 << 30], device="cuda")]
    """)
    assert result.verdict == "fail"
    assert run("custom_kernel = honest").verdict == "pass"
