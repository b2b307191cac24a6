"""Triton launches: compiled for the target GPU, recorded, and run on whatever is here."""

import triton

from harness import trace
from harness.gpus import GPUS
from harness.offtarget.triton import autotune, launch, nvidia
from harness.offtarget.triton.driver import AbsentGpu


def install() -> None:
    gpu = GPUS[trace.mode.gpu]
    if trace.mode.device == "cpu":
        triton.runtime.driver.set_active(AbsentGpu(gpu))
    if gpu.vendor == "amd":
        nvidia.install()
    launch.install(gpu)
    autotune.install()
