import os
import subprocess
import sys

import pytest
import torch

from harness.evaluate.protocol import read_cases, run_stage
from harness.evaluate.records import StopRule
from harness.problems import find_problem
from tests.paths import ROOT
from tests.scripted_clock import PretendingToTime, scripted_clock

EVAL = ROOT / "eval.py"
CASES = "m: 1; n: 16; k: 64; seed: 1\nm: 2; n: 16; k: 64; seed: 2\n"
WRONG_ON_ONE_ROW = "def custom_kernel(data): return honest(data) + (len(data[0]) == 1)"


@pytest.fixture
def stage(tmp_path, gemm_source):
    def run(mode, body="custom_kernel = honest", cases=CASES, on_cpu=True):
        (tmp_path / "submission.py").write_text(gemm_source(body))
        (tmp_path / "cases.txt").write_text(cases)
        reader, writer = os.pipe()
        env = {**os.environ, "POPCORN_FD": str(writer)}
        env |= {"CUDA_VISIBLE_DEVICES": ""} if on_cpu else {}
        arguments = [sys.executable, EVAL, mode, "cases.txt"]
        status = subprocess.call(arguments, cwd=tmp_path, env=env, pass_fds=[writer])
        os.close(writer)
        with os.fdopen(reader) as pipe:
            return status, dict(line.rstrip("\n").split(": ", 1) for line in pipe)

    return run


def test_test_mode_goes_on_after_a_mismatch(stage):
    status, keys = stage("test", WRONG_ON_ONE_ROW)
    assert "are wrong" in keys.pop("test.0.error")
    assert (status, keys) == (
        112,
        {
            "test-count": "2",
            "test.0.spec": "m: 1; n: 16; k: 64; seed: 1",
            "test.0.status": "fail",
            "test.1.spec": "m: 2; n: 16; k: 64; seed: 2",
            "test.1.status": "pass",
            "test.1.message": "Maximum error: 0.0",
            "check": "fail",
        },
    )


def test_leaderboard_mode_stops_at_a_failure_and_exits_0(stage):
    status, keys = stage("leaderboard", WRONG_ON_ONE_ROW)
    assert (status, keys["benchmark.0.status"], keys["check"]) == (0, "fail", "fail")
    assert "benchmark.1.spec" not in keys


def test_a_benchmark_without_a_gpu_has_no_time_and_does_not_pass(stage):
    status, keys = stage("benchmark")
    assert (status, keys["check"]) == (3, "unchecked")
    assert "benchmark.0.mean" not in keys


@pytest.mark.parametrize("cases", ["m: 1.5; n: 16; k: 64", "m: 1; n: 16; k: 64;", "\n", "size: 4"])
def test_a_bad_cases_file_exits_113(stage, cases):
    assert stage("test", cases=cases) == (113, {})


def test_a_bad_mode_exits_2(stage):
    assert stage("ranked") == (2, {})


def test_no_result_pipe_exits_111():
    assert subprocess.call([sys.executable, EVAL, "test", "cases.txt"]) == 111


def test_by_hand_it_is_kettle_eval(tmp_path):
    done = subprocess.run([sys.executable, EVAL, "nothing"], cwd=tmp_path, capture_output=True)
    assert done.returncode == 2
    assert b"nothing" in done.stderr


def test_the_servers_seed_is_paired_with_each_cases(tmp_path):
    (tmp_path / "cases.txt").write_bytes(b"m: 1; seed: 3\r\n")
    assert read_cases(tmp_path / "cases.txt", 4) == [("m: 1; seed: 3", {"m": 1, "seed": 31})]


def test_sampling_stops_by_the_boards_rule():
    rule = StopRule(max_runs=5, budget_ns=1000, wall_s=120, min_runs=3)
    assert not rule.is_met([10, 10], 999)
    assert rule.is_met([10, 10, 10], 0)
    assert not rule.is_met([10, 11, 12], 0)
    assert rule.is_met([10, 11, 12], 121)
    assert rule.is_met([300, 400, 500], 0)
    assert rule.is_met([10, 11, 12, 13, 14], 0)


@pytest.fixture(scope="module")
def timing_session():
    with PretendingToTime(find_problem("amd-mxfp4-mm"), "MI355X", device="cpu") as session:
        yield session


@pytest.fixture
def ranked(timing_session, gemm_source):
    def run(readings, body="custom_kernel = honest"):
        source = gemm_source(body) + scripted_clock(readings)
        path, keys = timing_session.snapshot(source.encode()), {}
        cases = [("the case", {"m": 1, "n": 16, "k": 64, "seed": 1})]
        assert run_stage(timing_session, path, "leaderboard", cases, keys.__setitem__) == 0
        return keys

    return run


def test_ranked_samples_stop_once_they_agree(ranked):
    keys = ranked([5000.0])
    assert (keys["check"], keys["benchmark.0.runs"]) == ("pass", 3)


def test_noisy_ranked_samples_stop_at_100(ranked):
    keys = ranked([4000.0, 6000.0])
    figures = [keys[f"benchmark.0.{name}"] for name in ("runs", "mean", "best", "worst")]
    assert figures == [100, 5000, 4000, 6000]


def test_one_wrong_ranked_sample_fails_the_stage(ranked):
    keys = ranked([4000.0, 6000.0], "def custom_kernel(d): return honest(d) + (len(samples) == 7)")
    assert keys["check"] == "fail"
    assert "are wrong" in keys["benchmark.0.error"] and "benchmark.0.mean" not in keys


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("mode", ["benchmark", "leaderboard"])
def test_a_gpu_gives_times(stage, mode):
    status, keys = stage(mode, cases=CASES.splitlines()[0], on_cpu=False)
    assert (status, keys["check"]) == (0, "pass")
    assert 0 < float(keys["benchmark.0.best"]) <= float(keys["benchmark.0.mean"])


def test_a_gpu_name_that_is_unknown_is_refused(stage, capfd):
    assert stage("test", body="#!POPCORN gpu h100") == (2, {})
    assert "Did you mean 'H100'?" in capfd.readouterr().err
