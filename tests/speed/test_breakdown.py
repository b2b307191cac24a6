"""What `eval` says on a GPU about where the time goes."""

from functools import partial
from pathlib import Path

import pytest
import torch

from harness import api
from harness.evaluate.records import StopRule
from harness.gpus import H100_SXM
from harness.problems import find_problem
from harness.report.floors import floor_of_case
from tests import fake_gpu
from tests.in_process import run_command
from tests.paths import ROW_NORM

TWO_KERNELS = """
import torch
import triton
import triton.language as tl


@triton.jit
def slow_scale(x_ptr, scale_ptr, COLUMNS: tl.constexpr):
    total = 0.0
    for column in range(COLUMNS):
        x = tl.load(x_ptr + tl.program_id(0) * COLUMNS + column)
        total += x * x
    tl.store(scale_ptr + tl.program_id(0), tl.rsqrt(total / COLUMNS))


def custom_kernel(x):
    scale = torch.empty(len(x), 1, device=x.device)
    slow_scale[(len(x),)](x, scale, x.shape[1])
    return x * scale
"""


@pytest.fixture
def evaluate(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(fake_gpu, "DEVICE", H100_SXM)
    gpu = fake_gpu.FakeGpu(tmp_path / "log")
    gpu.time = partial(gpu.time, rule=StopRule(30))
    gpu.install(monkeypatch.setattr)

    def run(result, *arguments):
        fake_gpu.write_template(tmp_path, result, {"block": 1, "warps": 1})
        return run_command(capsys, "eval", "start", *arguments)

    run.gpu = gpu
    return run


def test_eval_shows_shares_and_the_floor_and_profiles_only_after_all_timing(evaluate):
    kernels = {"void at::native::reduce_kernel<512, 1>(at::Op<float>)": 1000, "main": 3000}
    shown = evaluate(f"dict(code=0, ns=5000, kernels={kernels}, bytes=6.7e6)").stdout
    assert "2.00" in shown and "2.5" in shown and "3.35 TB/s" in shown
    assert shown.index("75% main") < shown.index("25% reduce_kernel\n")
    events = [event for event, *_ in evaluate.gpu.events if event in ("time", "break_down")]
    assert events == ["time", "time", "break_down", "break_down"]


def test_a_profile_that_fails_changes_no_verdict(evaluate):
    result = evaluate("dict(code=0, ns=5000, fault='profile')", "--json")
    last = result.json["cases"][-1]
    assert (result.status, last["kernels_ns"], last["floor"]) == (0, None, None)
    assert last["timing"]["mean_ns"] == pytest.approx(5000, rel=0.02)


def test_a_floor_is_never_another_cards():
    problem = find_problem("amd-mxfp4-mm")
    listed, unlisted = problem.benchmarks[1], {"m": 1000, "n": 1024, "k": 1024, "seed": 1}
    assert floor_of_case(problem, listed, H100_SXM, 0).times_ns == [7820]
    moved = problem.work(unlisted).bytes_moved
    assert floor_of_case(problem, unlisted, H100_SXM, 0).times_ns == [pytest.approx(moved / 3350)]
    assert floor_of_case(problem, listed, "NVIDIA H100 PCIe", 0).kind == "computed"
    assert floor_of_case(problem, listed, "NVIDIA L40S", 0) is None


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_on_a_gpu_the_slow_kernel_has_most_of_the_time(tmp_path):
    path = Path(tmp_path, "two.py")
    path.write_text(TWO_KERNELS)
    case = "rows: 64; columns: 8192"
    [result] = api.evaluate(path, cases=[case], problem=ROW_NORM, workspace=tmp_path).cases
    breakdown = result.breakdown
    assert len(breakdown.kernels_ns) == 2 and breakdown.shares["slow_scale"] > 0.8
    assert sum(breakdown.kernels_ns.values()) == pytest.approx(result.timing.mean_ns, rel=0.3)
    assert breakdown.tensor_bytes == 2 * 64 * 8192 * 4
