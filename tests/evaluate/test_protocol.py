import os
import subprocess
import sys

import pytest

from harness.evaluate.protocol import read_cases
from harness.evaluate.records import StopRule
from tests.paths import ROOT

EVAL = ROOT / "eval.py"
CASES = "m: 1; n: 16; k: 64; seed: 1\nm: 2; n: 16; k: 64; seed: 2\n"
WRONG_ON_ONE_ROW = "def custom_kernel(data): return honest(data) + (len(data[0]) == 1)"


@pytest.fixture
def stage(tmp_path, gemm_source):
    def run(mode, body="custom_kernel = honest", cases=CASES):
        (tmp_path / "submission.py").write_text(gemm_source(body))
        (tmp_path / "cases.txt").write_text(cases)
        reader, writer = os.pipe()
        env = {**os.environ, "POPCORN_FD": str(writer), "CUDA_VISIBLE_DEVICES": ""}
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
