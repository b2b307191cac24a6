"""How fast the engine runs a CUDA kernel's threads.

Run it as `python -m benchmarks.native_on_cpu`.
"""

import os
import re
import statistics
from pathlib import Path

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
    if (i < size) out[i] = x[i] * factors[i / columns];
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
    rate = threads_a_second(SUBMISSION.encode())
    print(f"elementwise kernel: {rate / 1e6:.1f} million threads a second")


if __name__ == "__main__":
    main()
