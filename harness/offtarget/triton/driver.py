"""What Triton and submissions ask of a driver, answered for a GPU that is not here."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from harness.gpus import Gpu
from harness.offtarget.torch.streams import CudaEvent, current
from harness.offtarget.triton.compiler import target_of


class _Properties(dict[str, Any]):
    def __missing__(self, name: str) -> NoReturn:
        raise RuntimeError(f"the device's {name} needs a GPU to read it from")


class AbsentGpu:
    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self.utils = self

    def get_current_target(self) -> GPUTarget:
        return target_of(self.gpu)

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int | None = None) -> int:
        return current().cuda_stream

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def unload_module(self, module: int) -> None:
        """Do nothing, as nothing was loaded."""

    def get_device_properties(self, device: int) -> dict[str, Any]:
        return _Properties(
            arch=self.gpu.arch,
            max_num_regs=self.gpu.registers_per_unit,
            max_shared_mem=self.gpu.shared_bytes,
            multiprocessor_count=self.gpu.compute_units,
            warpSize=self.gpu.wave_size,
        )


def do_bench(
    fn: Callable[[], Any],
    warmup: float = 25,
    rep: float = 100,
    grad_to_none: Any = None,
    quantiles: Sequence[float] | None = None,
    return_mode: str = "mean",
) -> float | list[float]:
    """Stand in for Triton's function of this name."""
    start, end = CudaEvent(), CudaEvent()
    start.record()
    fn()
    end.record()
    end.synchronize()
    times = [start.elapsed_time(end)] * len(quantiles or [0])
    return times if len(times) > 1 or (return_mode == "all" and not quantiles) else times[0]


@contextmanager
def pretending(gpu: Gpu) -> Iterator[None]:
    """Make `gpu` Triton's target for a while, since a kernel may ask `tl.target_info`."""
    present = driver.active
    driver.set_active(AbsentGpu(gpu))
    try:
        yield
    finally:
        driver.set_active(present)
