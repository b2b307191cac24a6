"""The device that a worker runs on."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distributions
from pathlib import Path
from typing import Literal

import psutil
import torch

from harness.evaluate.records import Machine

SET_ASIDE_BYTES = 2 << 30
"""A runner on a CPU lets go of inputs this large while the judge has its own."""
_LARGE_OUTPUT_BYTES = 64 << 20
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def local_device() -> Literal["cpu", "cuda"]:
    # Counting does not start the GPU's runtime, which must first see a submission's env flags.
    return "cuda" if torch.cuda.device_count() else "cpu"


def describe_machine(device: str) -> Machine:
    versions = {"python": platform.python_version(), "torch": str(torch.__version__)}
    for name in ("triton", "triton-rocm", "amd-aiter"):
        for found in distributions(name=name):
            versions.setdefault(name, found.version)
    if device == "cpu":
        return Machine("cpu", "CPU", 0, versions)
    kind: Literal["rocm", "nvidia"] = "rocm" if torch.version.hip else "nvidia"
    return Machine(kind, torch.cuda.get_device_name(), torch.cuda.device_count(), versions)


def memory_size(device: str) -> int:
    """Bytes that a case could have, counting what this process would give up for it."""
    if device == "cuda":
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved()
    available = psutil.virtual_memory().available
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(available, int(limit)) if limit.isdigit() else available


@contextmanager
def both_shares_of_cores(output_file: Path) -> Iterator[None]:
    """While a large output is checked the other worker waits, so use its half of the cores too."""
    own = torch.get_num_threads()
    if output_file.stat().st_size < _LARGE_OUTPUT_BYTES:
        yield
        return
    torch.set_num_threads(min(2 * own, len(psutil.Process().cpu_affinity())))
    try:
        yield
    finally:
        torch.set_num_threads(own)
