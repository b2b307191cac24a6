import time

import pytest
import torch

from harness.evaluate.records import StopRule
from harness.evaluate.runner import timer

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def test_a_slow_launch_path_stays_out_of_the_time():
    counter = torch.zeros(1, device="cuda")

    def slow_to_launch():
        time.sleep(0.005)
        counter.add_(1)

    quick = timer.time_call(lambda: counter.add_(1), StopRule(max_runs=50))
    slow = timer.time_call(slow_to_launch, StopRule(max_runs=50))
    assert slow.launch_ns > 5e6
    assert slow.mean_ns == pytest.approx(quick.mean_ns, rel=0.25)


def test_a_gpu_fault_fails_its_case_and_the_next_one_runs(run):
    result = run("""
        def custom_kernel(data):
            return data[0][torch.tensor([1 << 30], device="cuda")]
    """)
    assert result.verdict == "fail"
    assert run("custom_kernel = honest").verdict == "pass"
