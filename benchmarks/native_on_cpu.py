"""How fast CUDA source gets its verdict with no GPU, and how fast the engine runs its threads.

Run it as `python -m benchmarks.native_on_cpu`. The first run also precompiles torch's headers.
"""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from harness.evaluate.session import Session
from harness.problems import find_problem

PROBLEM = Path(__file__).parents[1] / "examples/row-norm"
ROWS, COLUMNS, LAUNCHES = 4096, 1024, 5
SUBMISSION = '''#!POPCORN gpu H100
import time
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """
__global__ void scale(const float* x, const float* factors, float* out, int size, int columns) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < size && i != -EDIT) out[i] = x[i] * factors[i / columns];
}
void run(torch::Tensor x, torch::Tensor factors, torch::Tensor out) {
    scale<<<(x.numel() + 255) / 256, 256>>>(
        x.data_ptr<float>(), factors.data_ptr<float>(), out.data_ptr<float>(),
        x.numel(), x.size(1));
}
"""
DECLARATION = "void run(torch::Tensor, torch::Tensor, torch::Tensor);"
module = load_inline("scale", DECLARATION, SOURCE, functions=["run"])


def custom_kernel(data):
    factors, out = data.square().mean(1).rsqrt(), torch.empty_like(data)
    started = time.thread_time()
    module.run(data, factors, out)
    print("launch", time.thread_time() - started)
    return out
'''


def edited() -> str:
    """Return the submission with a kernel that no cache has seen."""
    return SUBMISSION.replace("EDIT", str(time.time_ns() % 10**9 + 1))


def time_verdict(folder: Path) -> tuple[float, float]:
    """Return the seconds of wall time and of CPU time that `kettle eval --mode test` takes."""
    (folder / "edited.py").write_text(edited())
    command = [sys.executable, "-m", "harness", "eval", "edited.py", "--mode", "test"]
    command += ["--problem", str(PROBLEM)]
    env = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(PROBLEM.parents[1])}
    started, used_s = time.monotonic(), 0.0
    process = psutil.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL)
    # The workers are killed, not waited for, so their time must be read while they live.
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            used_s = max(used_s, sum(sum(one.cpu_times()[:4]) for one in family))
        time.sleep(0.1)
    assert process.returncode == 0
    return time.monotonic() - started, used_s


def threads_a_second(source: bytes) -> float:
    """Return the median rate of a launch by its CPU time, with all checks on."""
    case = {"rows": ROWS, "columns": COLUMNS, "seed": 1}
    with Session(find_problem(str(PROBLEM)), "H100", device="cpu") as session:
        path = session.snapshot(source)
        results = [session.verify(path, case, calls=1) for _ in range(LAUNCHES)]
    assert all(result.verdict == "pass" for result in results), results[0].findings
    seconds = [float(re.findall(r"launch (\S+)", result.printed)[0]) for result in results]
    return ROWS * COLUMNS / statistics.median(seconds)


def main() -> None:
    print(f"load average: {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
    with tempfile.TemporaryDirectory() as folder:
        for label in ("first run", "edited kernel"):
            wall_s, cpu_s = time_verdict(Path(folder))
            print(f"{label}: {wall_s:.1f} s, with {cpu_s:.1f} s of CPU time", flush=True)
        rate = threads_a_second(Path(folder, "edited.py").read_bytes())
    print(f"elementwise kernel: {rate / 1e6:.1f} million threads a second")


if __name__ == "__main__":
    main()
