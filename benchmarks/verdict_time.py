"""The wait for a verdict on two cores with no GPU: after edits of a CUDA kernel, and of `v68`.

    python -m benchmarks.verdict_time [--against CHECKOUT] [--rounds N] [--only cuda|v68]

Each checkout is copied, with its bytecode compiled and caches of its own. They take turns.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from harness.problems.mxfp4_mm import PROBLEM

ROOT = Path(__file__).parents[1]
SHAPE_EDIT = "  - when: {{m: {m}, n: {n}, k: {k}}}\n    group_m: 8\n"
"""It makes one shape compile and run again, with as much work as before."""

KERNEL = """
__global__ void row_norm(const float* x, float* out, int columns) {
    __shared__ float sums[8];
    const float* row = x + blockIdx.x * columns;
    float sum = 0, total = 0;
    for (int i = threadIdx.x; i < columns; i += 256) sum += row[i] * row[i];
    for (int step = 16; step; step /= 2) sum += __shfl_xor_sync(~0u, sum, step);
    if (threadIdx.x % 32 == 0) sums[threadIdx.x / 32] = sum;
    __syncthreads();
    for (int warp = 0; warp < 8; ++warp) total += sums[warp];
    if (columns == KERNEL_EDIT) return;
    const float scale = rsqrtf(total / columns);
    for (int i = threadIdx.x; i < columns; i += 256) out[blockIdx.x * columns + i] = row[i] * scale;
}
void run(at::Tensor x, at::Tensor out) {
    if (x.numel() == HOST_EDIT) return;
    row_norm<<<x.size(0), 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), x.size(1));
}
"""
FILE = '''#!POPCORN gpu H100
import torch
from torch.utils.cpp_extension import load_inline

SOURCE = """{source}"""
{build}


def custom_kernel(data):
    out = torch.empty_like(data)
    module.run(data, out)
    return out
'''
DEFAULT_HEADERS = FILE.format(
    source=KERNEL,
    build='module = load_inline("norm", "void run(at::Tensor, at::Tensor);", SOURCE, '
    'functions=["run"])',
)
LEAN_HEADERS = FILE.format(
    source=f"\n#include <torch/library.h>\n#include <ATen/core/Tensor.h>{KERNEL}"
    'TORCH_LIBRARY(norm, m) { m.def("run", &run); }\n',
    build='load_inline("norm", "", SOURCE, is_python_module=False, no_implicit_headers=True)\n'
    "module = torch.ops.norm",
)
TYPOS = {"a missing semicolon": ("= sum;", "= sum"), "a wrong name": ("total /", "size /")}


class Checkout:
    def __init__(self, original: Path, copy: Path) -> None:
        self._copy, self._edits = copy, {"KERNEL_EDIT": 10**6, "HOST_EDIT": 10**6}
        for name in ("harness", "templates", "variants", "submissions", "examples"):
            shutil.copytree(original / name, copy / name)
        shutil.copy(original / "Makefile", copy)
        compileall.compile_dir(copy / "harness", quiet=1, force=True)

    def warm_up_cuda(self) -> None:
        """Precompile torch's headers, and build all else that a machine builds only once."""
        for text in (LEAN_HEADERS, DEFAULT_HEADERS):
            self._time_cuda(text)
        self._time_cuda(DEFAULT_HEADERS.replace(*TYPOS["a wrong name"]), status=1)

    def cuda(self) -> Iterator[tuple[str, float]]:
        for headers, text in (("lean", LEAN_HEADERS), ("default", DEFAULT_HEADERS)):
            self._time_cuda(text)
            yield f"an edited kernel, {headers} headers", self._time_cuda(text, "KERNEL_EDIT")
            yield f"edited host code, {headers} headers", self._time_cuda(text, "HOST_EDIT")
        for name, typo in TYPOS.items():
            yield name, self._time_cuda(DEFAULT_HEADERS.replace(*typo), "KERNEL_EDIT", status=1)

    def v68(self) -> Iterator[tuple[str, float]]:
        command = ["make", "eval", "VARIANT=v68", f"PYTHON={sys.executable}"]
        caches = Path(tempfile.mkdtemp(dir=self._copy))
        text = (variant := self._copy / "variants/v68.yaml").read_text()
        yield "v68, with empty caches", self._time(command, caches)
        yield "v68, with nothing changed", self._time(command, caches)
        for case in PROBLEM.benchmarks:
            variant.write_text(text + SHAPE_EDIT.format(**case))
            yield "v68, with one shape changed", self._time(command, caches)
        variant.write_text(text)

    def _time_cuda(self, text: str, edit: str | None = None, status: int = 0) -> float:
        for name in self._edits:
            self._edits[name] += name == edit
            text = text.replace(name, str(self._edits[name]))
        (self._copy / "mine.py").write_text(text)
        command = [sys.executable, "-m", "harness", "eval", "mine.py", "--mode", "test"]
        return self._time([*command, "--problem", "examples/row-norm"], self._copy, status)

    def _time(self, command: list[str], caches: Path, status: int = 0) -> float:
        env = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PYTHONPATH": str(self._copy)}
        folders = ("TRITON_CACHE_DIR", "XDG_CACHE_HOME", "KETTLE_CACHE_DIR")
        env |= {name: str(caches / name) for name in folders}
        started = time.monotonic()
        ended = subprocess.run(command, cwd=self._copy, env=env, capture_output=True, text=True)
        if ended.returncode != status:
            sys.exit(ended.stdout + ended.stderr)
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout, to compare with")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["cuda", "v68"])
    options = parser.parse_args()
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    parts = [options.only] if options.only else ["cuda", "v68"]
    times: dict[str, dict[Checkout, list[float]]] = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        originals = filter(None, [ROOT, options.against])
        checkouts = [Checkout(one, Path(folder, str(i))) for i, one in enumerate(originals)]
        for checkout in checkouts if "cuda" in parts else []:
            checkout.warm_up_cuda()
        for part in parts * options.rounds:
            for checkout in checkouts:
                for name, seconds in getattr(checkout, part)():
                    times[name][checkout].append(seconds)
    print(f"Medians in seconds, at a load average of {os.getloadavg()[1]:.1f}")
    for name, runs in times.items():
        ours, *others = map(statistics.median, runs.values())
        compared = "".join(f"  against {other:5.1f}  {ours / other:.2f}" for other in others)
        print(f"{name:<34} {ours:5.1f}{compared}")


if __name__ == "__main__":
    main()
