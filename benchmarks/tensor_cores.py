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
from harness.mxfp4 import E2M1_VALUES

SHAPES = (128, 256, 256), (512, 512, 4096), (128, 7168, 2048)
"""The last is one that `nvfp4_gemm` ranks."""
KERNELS = {
    "nvfp4, tcgen05, TMA": "B200",
    "fp16, tcgen05, TMA": "B200",
    "fp16, wgmma, TMA": "H100",
    "fp16, mma.sync": "A100",
}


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

        print(f"{name:42}{rate_of(work, rows * rows * k, 20)}", flush=True)


def nvfp4_factor(rows: int, k: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return its codes, its scales, and the values that they stand for."""
    nibbles = torch.randint(0, 16, (rows, k), dtype=torch.uint8, device="cuda")
    scales = torch.rand(rows, k // 16, device="cuda").to(torch.float8_e4m3fn)
    values = torch.tensor(E2M1_VALUES, device="cuda")[nibbles.long()]
    codes = nibbles[:, ::2] | nibbles[:, 1::2] << 4
    return codes, scales, values * scales.float().repeat_interleave(16, 1)


def in_a_kernel(name: str, gpu: str) -> None:
    trace.mode = trace.HookSettings("cpu", gpu, needs_exact_bits=True)
    offtarget.install()
    from benchmarks.yardsticks import tiled_product

    torch.manual_seed(1)
    for m, n, k in SHAPES:
        out = torch.zeros(m, n, dtype=torch.half, device="cuda")
        if "nvfp4" in name:
            (x, x_scales, a), (y, y_scales, b) = nvfp4_factor(m, k), nvfp4_factor(n, k)
            x_scales, y_scales = map(tiled_product.in_blocks, (x_scales, y_scales))
            work = partial(tiled_product.multiply_nvfp4, x, x_scales, y, y_scales, out)
        else:
            a, b = (torch.randn(rows, k, device="cuda").half() for rows in (m, n))
            with_tma, with_loads = (
                tiled_product.multiply_with_tma,
                tiled_product.multiply_with_loads,
            )
            work = partial(with_tma if "TMA" in name else with_loads, a, b, out)
        rate = rate_of(work, m * n * k, 3)
        assert not trace.current.findings + trace.current.suspects, trace.current
        torch.testing.assert_close(out.float(), a.float() @ b.float().T, rtol=1e-3, atol=1e-2)
        print(f"{name:24}{f'{m} x {n} x {k}':18}{rate}", flush=True)


def main() -> None:
    arithmetic_alone()
    for name, gpu in KERNELS.items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            process.submit(in_a_kernel, name, gpu).result()


if __name__ == "__main__":
    main()
