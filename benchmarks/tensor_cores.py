"""How many multiply-adds a second the CPU's tensor cores do: alone, and in a kernel with checks on.

Run it as `python -m benchmarks.tensor_cores`. All rates are of one core, by its CPU time.
"""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch

from harness import offtarget, trace
from harness.emulate.threads.products import Element, Factor, TensorCore, add_product

SIZES = (128, 512)
INSTRUCTIONS = {"A100": "mma.sync", "H100": "wgmma", "B200": "tcgen05"}


def rate_of(work: Callable[[], object], multiply_adds: int, repeats: int) -> str:
    """Return the best rate. The first run may compile."""
    seconds = []
    for _ in range(repeats):
        started = time.process_time()
        work()
        seconds.append(time.process_time() - started)
    return f"{multiply_adds / min(seconds) / 1e9:6.1f} billion a second"


def arithmetic_alone() -> None:
    chance, rows, k = np.random.default_rng(1), 128, 4096
    normal = torch.from_numpy(chance.normal(size=(rows, k)))
    pairs = chance.integers(0, 256, (rows, k // 2), np.uint8)
    near, apart = (chance.integers(*x, (rows, k // 16), np.uint8) for x in ((0, 0x39), (0, 0x7F)))
    factors = {
        "fp16": Factor(Element.F16, normal.half().numpy()),
        "fp8": Factor(Element.E4M3, normal.to(torch.float8_e4m3fn).view(torch.uint8).numpy()),
        "nvfp4, scales up to 1": Factor(Element.E2M1_PAIRS, pairs, near),
        "nvfp4, any scales": Factor(Element.E2M1_PAIRS, pairs, apart),
    }
    for name, factor in factors.items():

        def work(factor: Factor = factor) -> None:
            sums = np.zeros((rows, rows), np.float32)
            add_product(TensorCore.BLACKWELL, factor, factor, sums, Element.UE4M3)

        print(f"{name:32}{rate_of(work, rows * rows * k, 20)}", flush=True)


def in_a_kernel(gpu: str) -> None:
    trace.mode = trace.HookSettings("cpu", gpu, needs_exact_bits=True)
    offtarget.install()
    from benchmarks.yardsticks.tiled_product import multiply

    for size in SIZES:
        a, b, out = torch.rand(3, size, size, device="cuda").half()
        rate = rate_of(partial(multiply, a, b, out), size**3, 3)
        assert not trace.current.findings, trace.current.findings
        torch.testing.assert_close(out, a @ b)
        print(f"{f'fp16 by {INSTRUCTIONS[gpu]}, size {size}':32}{rate}", flush=True)


def main() -> None:
    arithmetic_alone()
    for gpu in INSTRUCTIONS:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(in_a_kernel, gpu).result()


if __name__ == "__main__":
    main()
