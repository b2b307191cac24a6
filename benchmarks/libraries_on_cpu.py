"""What a cuBLAS call, a graph's replay and `torch.compile` cost with no GPU, small and large.

Run it as `python -m benchmarks.libraries_on_cpu`. Times are CPU seconds, on one thread.
"""

import ctypes
import time
from collections.abc import Callable
from pathlib import Path

import torch

from harness import offtarget, trace
from harness.emulate.threads.device import DEVICE
from harness.offtarget.callers import Caller, claim

SIZES = (64, 2048)
NODES = 100


def seconds(call: Callable[[], object]) -> float:
    started = time.process_time()
    call()
    DEVICE.after_call()
    return time.process_time() - started


def product(x: torch.Tensor) -> Callable[[], object]:
    blas, handle, out = ctypes.CDLL("libcublas.so.13"), ctypes.c_void_p(), torch.empty_like(x)
    blas.cublasCreate_v2(ctypes.byref(handle))
    a, c = (ctypes.c_void_p(one.data_ptr()) for one in (x, out))
    one, zero, size = ctypes.byref(ctypes.c_float(1)), ctypes.byref(ctypes.c_float(0)), len(x)
    operands = one, a, size, a, size, zero, c, size
    return lambda: (blas.cublasSgemm_v2(handle, 0, 0, size, size, size, *operands), out)


def replay(x: torch.Tensor) -> Callable[[], object]:
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(NODES):
            x = x + 1
    return graph.replay


def compiled(x: torch.Tensor) -> Callable[[], object]:
    function = torch.compile(lambda x: x.softmax(1), dynamic=False)
    return lambda: function(x)


def main() -> None:
    trace.mode.gpu = "H100"
    claim(Path(__file__), Caller.SUBMISSION)
    offtarget.install()
    torch.set_num_threads(1)
    for prepare in (product, replay, compiled):
        for size in SIZES:
            call = prepare(x := torch.ones(size, size, device="cuda"))
            first, later = seconds(call), seconds(call)
            print(f"{prepare.__name__}, {list(x.shape)}: {first:.3f} s, then {later:.3f} s")
    assert not trace.current.skipped, trace.current.findings


if __name__ == "__main__":
    main()
