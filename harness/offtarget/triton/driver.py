"""What Triton and submissions ask of a driver, answered for a GPU that is not here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from harness.gpus import Gpu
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

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_properties(self, device: int) -> dict[str, Any]:
        return _Properties(
            arch=self.gpu.arch,
            max_shared_mem=self.gpu.shared_bytes,
            multiprocessor_count=self.gpu.compute_units,
            warpSize=self.gpu.wave_size,
        )


@contextmanager
def pretending(gpu: Gpu) -> Iterator[None]:
    """Make `gpu` Triton's target for a while, since a kernel may ask `tl.target_info`."""
    present = driver.active
    driver.set_active(AbsentGpu(gpu))
    try:
        yield
    finally:
        driver.set_active(present)
